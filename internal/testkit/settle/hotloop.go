package settle

import (
	"fmt"
	"time"
)

// An operator is in a hot loop if it reaches one of these counts within one quiet period, or, for the counts of
// writes, within one call of Settle.
const (
	maxChangesPerObject   = 100 // Each may start a rollout, which is costly.
	maxChangesPerStatus   = 500
	maxCreatesPerResource = 2000
	maxReconcilesPerKey   = 5000
)

// A counterKey says what is counted: a writer's changes of an object, a writer's creates of a resource in a
// namespace, or the reconciles of a key.
type counterKey struct {
	who    string
	of     Key
	status bool
}

type counter struct {
	count  int
	since  time.Time
	latest Change
}

// count counts one occurrence, and reports whether the limit was reached too quickly. While a test advances time on
// purpose, a slow loop is just periodic work. The caller holds mu.
func (t *Tracker) count(key counterKey, latest Change, limit int) (hot bool) {
	c := t.counters[key]
	if c == nil || c.count == limit {
		c = &counter{since: time.Now()}
		t.counters[key] = c
	}
	c.count, c.latest = c.count+1, latest
	return c.count == limit && (time.Since(c.since) < t.quietPeriod || t.settling && latest != Change{})
}

func (t *Tracker) countChange(c Change, ofStatus bool) {
	limit := maxChangesPerObject
	if ofStatus {
		limit = maxChangesPerStatus
	}
	ofObject := t.count(counterKey{c.Writer, c.Key, ofStatus}, c, limit)
	// Only operators are checked: the status of a ReplicaSet, for example, rightly changes with each of its Pods.
	if !t.operators.Has(c.Writer) {
		return
	}
	if ofObject {
		t.addFailure(fmt.Sprintf("hot loop: one object was changed %d times. The last time, %s", limit, c), true)
	}
	if c.Old == nil && t.count(counterKey{who: c.Writer, of: Key{Resource: c.Resource, Namespace: c.Namespace}}, c,
		maxCreatesPerResource) {
		t.addFailure(fmt.Sprintf("hot loop: %d %s were created. The last time, %s", maxCreatesPerResource, c.Resource, c), true)
	}
}

func (t *Tracker) countReconcile(key string) {
	if t.count(counterKey{who: key}, Change{}, maxReconcilesPerKey) {
		t.addFailure(fmt.Sprintf("hot loop: %s was reconciled %d times in less than %v", key, maxReconcilesPerKey,
			t.quietPeriod), true)
	}
}

// busiest returns the counter with the most writes. The caller holds mu.
func (t *Tracker) busiest() (most counter) {
	for _, c := range t.counters {
		if c.latest != (Change{}) && c.count > most.count {
			most = *c
		}
	}
	return most
}
