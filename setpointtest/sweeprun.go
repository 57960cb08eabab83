package setpointtest

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/setpoint/setpoint/internal/app/cluster"
	"github.com/setpoint/setpoint/internal/testkit/endstate"
	"github.com/setpoint/setpoint/internal/testkit/faults"
)

type outsideThings struct {
	what string
	list func() []string
}

// A sweepRun is a cluster's part in a sweep.
type sweepRun struct {
	fault     *fault // nil in an undisturbed run, and outside a sweep
	operators []string
	outside   []outsideThings
	ignored   []string

	mu      sync.Mutex
	struck  bool
	writes  map[write]int // how many have succeeded
	watched map[string]bool
}

// A write is what several requests have in common. Counting them apart lets a replay find the same
// one, however the operator's goroutines interleave.
type write struct{ verb, resource string }

type mishap string

const (
	crashBefore  mishap = "a crash before"
	crashAfter   mishap = "a crash after"
	lostResponse mishap = "a lost response to"
	staleCache   mishap = "a stale cache of"
)

type fault struct {
	mishap
	write
	number int           // of the write, from 1
	lag    time.Duration // of a stale cache
}

func (f fault) String() string {
	if f.mishap == staleCache {
		return fmt.Sprintf("%s %s, %v behind", f.mishap, f.resource, f.lag)
	}
	return fmt.Sprintf("%s %s %s number %d", f.mishap, f.verb, f.resource, f.number)
}

func (f fault) name() string {
	name, _, _ := strings.Cut(strings.TrimPrefix(f.String(), "a "), ",")
	return strings.NewReplacer(" number ", "-", " ", "-", "/", "-").Replace(name)
}

// faults lists those that an undisturbed run has shown to be possible.
func (s *sweepRun) faults(random *rand.Rand) (all []fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, resource := range slices.Sorted(maps.Keys(s.watched)) {
		// Less than the quiet time, so that Settle waits for what the news sets off.
		all = append(all, fault{mishap: staleCache, write: write{resource: resource}, lag: time.Duration(500+random.IntN(2500)) * time.Millisecond})
	}
	for _, w := range slices.SortedFunc(maps.Keys(s.writes), func(a, b write) int { return strings.Compare(a.resource+" "+a.verb, b.resource+" "+b.verb) }) {
		for number := 1; number <= s.writes[w]; number++ {
			for _, m := range []mishap{crashBefore, crashAfter, lostResponse} {
				all = append(all, fault{mishap: m, write: w, number: number})
			}
		}
	}
	return all
}

// sample ranks each fault by itself, so that a replay has the same ones even if it counts a write more.
func sample(faults []fault, most int, seed uint64) []fault {
	rank := func(f fault) []byte {
		sum := sha256.Sum256(fmt.Append(nil, seed, f.name()))
		return sum[:]
	}
	slices.SortFunc(faults, func(a, b fault) int { return bytes.Compare(rank(a), rank(b)) })
	return faults[:most]
}

func (s *sweepRun) intercept(r faults.Request) (*http.Response, error) {
	w := write{r.Verb, r.FullResource()}
	if !r.Writes() {
		if r.Verb == "watch" && !faults.IsChatter(r.APIGroup, r.Resource) {
			s.mu.Lock()
			s.watched[r.Resource] = true
			s.mu.Unlock()
		}
		return r.Send()
	}
	if s.strikes(w, false) != "" {
		return nil, errCrash
	}
	response, err := r.Send()
	if err != nil || response.StatusCode >= http.StatusMultipleChoices {
		return response, err
	}
	switch s.strikes(w, true) {
	case crashAfter:
		return nil, errors.Join(errCrash, response.Body.Close())
	case lostResponse:
		return nil, errors.Join(faults.ErrLost, response.Body.Close())
	}
	return response, nil
}

// strikes counts a write that has succeeded, and returns the mishap if its moment has come.
func (s *sweepRun) strikes(w write, succeeded bool) mishap {
	s.mu.Lock()
	defer s.mu.Unlock()
	number := s.writes[w] + 1
	if succeeded {
		s.writes[w] = number
	}
	if f := s.fault; f == nil || s.struck || f.write != w || f.number != number || succeeded == (f.mishap == crashBefore) {
		return ""
	}
	s.struck = true
	return s.fault.mishap
}

// missed reports whether this run had fewer writes than the undisturbed one, and not the fault's.
func (s *sweepRun) missed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.fault.mishap != staleCache && !s.struck
}

func (c *Cluster) latencyOf(resource string) time.Duration {
	if f := c.sweep.fault; f != nil && f.mishap == staleCache && f.resource == resource {
		return f.lag
	}
	return c.clock.latency
}

func (c *Cluster) endState() endstate.State {
	state := endstate.Of(c.ledger.Entries(), func(writer string) bool {
		return writer == testUser || writer == cluster.AdminName || slices.Contains(c.sweep.operators, writer)
	}, c.sweep.ignored)
	for _, things := range c.sweep.outside {
		state.AddOutside(things.what, things.list())
	}
	return state
}
