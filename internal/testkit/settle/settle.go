package settle

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/internal/node/simulated"
)

// BeginSettle restarts the quiet period and the hot-loop counters. Until end is called, slow loops count as hot too.
func (t *Tracker) BeginSettle() (end func()) {
	t.locked(func() {
		t.settling, t.lastActive = true, time.Now()
		clear(t.counters)
	})
	return func() { t.locked(func() { t.settling = false }) }
}

// QuietAt returns when the quiet period will be over, if nothing changes before then.
func (t *Tracker) QuietAt() (at time.Time) {
	t.locked(func() { at = t.lastActive.Add(t.quietPeriod) })
	return at
}

// Unfinished lists the reconciles that are running or failing, and the Pods that are starting or stopping.
func (t *Tracker) Unfinished() (lines []string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	lines = t.failingFor(0)
	for instance := range t.instances {
		for key, state := range instance.keys {
			if state.running {
				lines = append(lines, key+" is still running")
			}
		}
	}
	for key, entry := range t.entries {
		if pod, isPod := entry.Object.(*corev1.Pod); isPod {
			node, bound := t.entries[Key{Resource: corev1.Resource("nodes"), Name: pod.Spec.NodeName}].Object.(*corev1.Node)
			if bound && simulated.IsStartingOrStopping(pod, node) {
				lines = append(lines, fmt.Sprint(key, " is still starting or stopping"))
			}
		}
	}
	slices.Sort(lines)
	return lines
}

// LastingErrors lists the reconciles that have been failing for at least the quiet period.
func (t *Tracker) LastingErrors() (lines []string) {
	t.locked(func() { lines = t.failingFor(t.quietPeriod) })
	return lines
}

func (t *Tracker) failingFor(least time.Duration) (lines []string) {
	for instance := range t.instances {
		for key, state := range instance.keys {
			line := fmt.Sprintf("%s keeps failing: %v", key, state.err)
			if state.err != nil && time.Since(state.since) >= least && !t.allows(line) {
				lines = append(lines, line)
			}
		}
	}
	slices.Sort(lines)
	return lines
}

// DescribeBusiest names the writer and the change that most often kept the cluster from being quiet.
func (t *Tracker) DescribeBusiest() (line string) {
	t.locked(func() {
		if most := t.busiest(); most.count > 0 {
			line = fmt.Sprintf("there were never %v without a change. Most often, as here, %s", t.quietPeriod, most.latest)
		}
	})
	return line
}
