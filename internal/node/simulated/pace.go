package simulated

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/control"
)

// A Pace is how long the Pods of a cluster take. It is the value of a flag.
type Pace struct {
	// Start is the time from a Pod's sandbox to its first container. Stop is the least time from its deletion to the end
	// of its containers, unless its grace period is shorter.
	Start, Stop time.Duration
}

// The paces that have names, beside the zero value.
var (
	// Quick keeps a deleted Pod for long enough that a client which deletes it, and then starts a watch, finds it.
	Quick = Pace{Stop: 500 * time.Millisecond}
	// Realistic is about what a kubelet takes for a small image that it has already.
	Realistic = Pace{Start: 2 * time.Second, Stop: time.Second}
)

var paceNames = map[string]Pace{"none": {}, "quick": Quick, "realistic": Realistic}

// maxLinger is a little more than a Pod lasts in upstream's etcd, between the two writes of an immediate deletion.
const maxLinger = 20 * time.Millisecond

// Linger is how long the API server shows a Pod as terminating if no node has to stop it.
func (p Pace) Linger() time.Duration { return min(p.Stop, maxLinger) }

// Set reads a name, or times as in "start=2s,stop=1s". A time that is left out is that of Quick.
func (p *Pace) Set(text string) error {
	pace, named := paceNames[strings.TrimSpace(text)]
	if named {
		*p = pace
		return nil
	}
	pace = Quick
	times := map[string]*time.Duration{"start": &pace.Start, "stop": &pace.Stop}
	for part := range strings.SplitSeq(text, ",") {
		name, value, _ := strings.Cut(strings.TrimSpace(part), "=")
		length, err := time.ParseDuration(value)
		if err != nil || length < 0 || times[name] == nil {
			return errors.New("a pace is none, quick, realistic, or times such as start=2s,stop=1s")
		}
		*times[name] = length
	}
	*p = pace
	return nil
}

func (p Pace) String() string {
	for name, pace := range paceNames {
		if p == pace {
			return name
		}
	}
	return fmt.Sprintf("start=%v,stop=%v", p.Start, p.Stop)
}

// Type implements pflag.Value.
func (Pace) Type() string { return "pace" }

// A moment is the start or the deletion of one Pod.
type moment struct {
	pod      types.UID
	deletion bool
}

// sightings are the times at which a node first saw moments. The API has them only in whole seconds, which is too
// coarse for a pace. Each reconcile passes on those that it has asked for.
type sightings struct {
	now        time.Time
	last, next map[moment]time.Time
}

func recallSightings(v control.View) *sightings {
	last, _ := control.Recall[map[moment]time.Time](v)
	return &sightings{now: v.Now(), last: last}
}

// timeOf returns the time of a moment whose stored time is given. After a restart it can be up to a second late.
func (s *sightings) timeOf(m moment, stored time.Time) time.Time {
	at, seen := s.last[m]
	if !seen {
		at = earlier(s.now, stored.Add(time.Second))
	}
	if s.next == nil {
		s.next = map[moment]time.Time{}
	}
	s.next[m] = at
	return at
}

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}
