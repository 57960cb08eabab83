package settle

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/internal/node/simulated"
)

// Passes is the reconciles of one run of an operator. It is a passes.Observer.
type Passes struct {
	ledger *Ledger
	open   map[string]openKey
}

// An openKey is running, or has last ended in an error, or both.
type openKey struct {
	since   time.Time
	running bool
	err     error
}

// NewPasses begins a run of the operator that writes as the user.
func (l *Ledger) NewPasses(user string) *Passes {
	p := &Passes{l, map[string]openKey{}}
	l.locked(func() {
		l.operators.Insert(user)
		l.lives.Insert(p)
		l.lastActive = time.Now()
	})
	return p
}

// Began implements passes.Observer.
func (p *Passes) Began(key string) {
	p.ledger.locked(func() {
		p.open[key] = openKey{cmp.Or(p.open[key].since, time.Now()), true, p.open[key].err}
		p.ledger.countPass(key)
	})
}

// Ended implements passes.Observer.
func (p *Passes) Ended(key string, err error) {
	p.ledger.locked(func() {
		since := cmp.Or(p.open[key].since, time.Now())
		if p.open[key] = (openKey{since: since, err: err}); err != nil {
			return
		}
		delete(p.open, key)
		if time.Since(since) >= p.ledger.quiet { // it has used up the quiet time, and may ask to come back soon
			p.ledger.lastActive = time.Now()
		}
	})
}

// Forget ends the run.
func (p *Passes) Forget() { p.ledger.locked(func() { p.ledger.lives.Delete(p) }) }

// Settling starts a wait for quiet, which lasts until end is called.
func (l *Ledger) Settling() (end func()) {
	l.locked(func() {
		l.settling, l.lastActive = true, time.Now()
		clear(l.tallies)
	})
	return func() { l.locked(func() { l.settling = false }) }
}

// QuietAt returns when the cluster will have been quiet, if nothing changes before.
func (l *Ledger) QuietAt() (at time.Time) {
	l.locked(func() { at = l.lastActive.Add(l.quiet) })
	return at
}

// Unfinished lists the reconciles that are running or failing, and the Pods that are starting or stopping.
func (l *Ledger) Unfinished() (lines []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	lines = l.failingFor(0)
	for life := range l.lives {
		for key, state := range life.open {
			if state.running {
				lines = append(lines, key+" is still running")
			}
		}
	}
	for key, entry := range l.entries {
		if pod, isPod := entry.Object.(*corev1.Pod); isPod {
			node, bound := l.entries[Key{Resource: corev1.Resource("nodes"), Name: pod.Spec.NodeName}].Object.(*corev1.Node)
			if bound && simulated.InTransit(pod, node) {
				lines = append(lines, fmt.Sprint(key, " is still starting or stopping"))
			}
		}
	}
	slices.Sort(lines)
	return lines
}

// LastingErrors lists the reconciles that have been failing for longer than the quiet time.
func (l *Ledger) LastingErrors() (lines []string) {
	l.locked(func() { lines = l.failingFor(l.quiet) })
	return lines
}

func (l *Ledger) failingFor(least time.Duration) (lines []string) {
	for life := range l.lives {
		for key, state := range life.open {
			if line := fmt.Sprintf("%s keeps failing: %v", key, state.err); state.err != nil && time.Since(state.since) >= least && !l.allows(line) {
				lines = append(lines, line)
			}
		}
	}
	slices.Sort(lines)
	return lines
}

// Restless says who keeps the cluster from being quiet.
func (l *Ledger) Restless() (line string) {
	l.locked(func() {
		if most := l.busiest(); most.count > 0 {
			line = fmt.Sprintf("there were never %v without a change. Most often, as here, %s", l.quiet, most.latest)
		}
	})
	return line
}
