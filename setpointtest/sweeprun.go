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

type outsideResources struct {
	what string
	list func() []string
}

// A sweepRun is the state of one run of a sweep.
//
// The operators' requests reach intercept concurrently. mu guards the fields below it, and is never held during a
// request. The fields above it are written only by the test's goroutine.
type sweepRun struct {
	fault     *fault // nil in an undisturbed run, and outside a sweep
	operators []string
	outside   []outsideResources
	ignored   []string

	mu       sync.Mutex
	injected bool
	writes   map[write]int // how many have succeeded
	watched  map[string]bool
}

// A write is a class of requests. Each class is counted separately, so that a replay finds the same request however
// the operator's goroutines interleave.
type write struct{ verb, resource string }

type faultType string

const (
	crashBefore  faultType = "a crash before"
	crashAfter   faultType = "a crash after"
	lostResponse faultType = "a lost response to"
	staleCache   faultType = "a stale cache of"
)

type fault struct {
	faultType
	write
	number int           // which write of its class, counted from 1
	lag    time.Duration // how far a stale cache is behind
}

func (f fault) String() string {
	if f.faultType == staleCache {
		return fmt.Sprintf("%s %s, %v behind", f.faultType, f.resource, f.lag)
	}
	return fmt.Sprintf("%s %s %s number %d", f.faultType, f.verb, f.resource, f.number)
}

func (f fault) name() string {
	name, _, _ := strings.Cut(strings.TrimPrefix(f.String(), "a "), ",")
	return strings.NewReplacer(" number ", "-", " ", "-", "/", "-").Replace(name)
}

// faults lists the faults that an undisturbed run has shown to be possible.
func (s *sweepRun) faults(random *rand.Rand) (all []fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, resource := range slices.Sorted(maps.Keys(s.watched)) {
		// The lag is shorter than the quiet period, so that Settle waits for what the late events cause.
		all = append(all, fault{
			faultType: staleCache,
			write:     write{resource: resource},
			lag:       time.Duration(500+random.IntN(2500)) * time.Millisecond,
		})
	}
	for _, w := range slices.SortedFunc(maps.Keys(s.writes), func(a, b write) int {
		return strings.Compare(a.resource+" "+a.verb, b.resource+" "+b.verb)
	}) {
		for number := 1; number <= s.writes[w]; number++ {
			for _, m := range []faultType{crashBefore, crashAfter, lostResponse} {
				all = append(all, fault{faultType: m, write: w, number: number})
			}
		}
	}
	return all
}

// sample picks faults by a hash of each one's name, so that a replay picks the same ones even if it counts one more
// write.
func sample(faults []fault, limit int, seed uint64) []fault {
	rank := func(f fault) []byte {
		sum := sha256.Sum256(fmt.Append(nil, seed, f.name()))
		return sum[:]
	}
	slices.SortFunc(faults, func(a, b fault) int { return bytes.Compare(rank(a), rank(b)) })
	return faults[:limit]
}

func (s *sweepRun) intercept(r faults.Request) (*http.Response, error) {
	w := write{r.Verb, r.FullResource()}
	if !r.Writes() {
		if r.Verb == "watch" && !faults.IsEventOrLease(r.APIGroup, r.Resource) {
			s.mu.Lock()
			s.watched[r.Resource] = true
			s.mu.Unlock()
		}
		return r.Send()
	}
	if s.faultFor(w, false) != "" {
		return nil, errCrash
	}
	response, err := r.Send()
	if err != nil || response.StatusCode >= http.StatusMultipleChoices {
		return response, err
	}
	switch s.faultFor(w, true) {
	case crashAfter:
		return nil, errors.Join(errCrash, response.Body.Close())
	case lostResponse:
		return nil, errors.Join(faults.ErrLost, response.Body.Close())
	}
	return response, nil
}

// faultFor is called before a write and again after it has succeeded, which counts it. It returns the type of the
// run's fault if that is due now, and "" otherwise.
func (s *sweepRun) faultFor(w write, succeeded bool) faultType {
	s.mu.Lock()
	defer s.mu.Unlock()
	number := s.writes[w] + 1
	if succeeded {
		s.writes[w] = number
	}
	if f := s.fault; f == nil || s.injected || f.write != w || f.number != number || succeeded == (f.faultType == crashBefore) {
		return ""
	}
	s.injected = true
	return s.fault.faultType
}

// missed reports whether this run never made the write that its fault was meant for.
func (s *sweepRun) missed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.fault.faultType != staleCache && !s.injected
}

func (c *Cluster) latencyOf(resource string) time.Duration {
	if f := c.sweep.fault; f != nil && f.faultType == staleCache && f.resource == resource {
		return f.lag
	}
	return c.clock.latency
}

func (c *Cluster) endState() endstate.State {
	state := endstate.Of(c.tracker.Entries(), func(writer string) bool {
		return writer == testUser || writer == cluster.AdminName || slices.Contains(c.sweep.operators, writer)
	}, c.sweep.ignored)
	for _, resources := range c.sweep.outside {
		state.AddOutside(resources.what, resources.list())
	}
	return state
}
