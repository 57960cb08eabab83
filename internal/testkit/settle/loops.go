package settle

import (
	"fmt"
	"time"
)

// So many of these, in one wait for quiet or within one quiet time, are a hot loop.
const (
	changesOfOneObject = 100 // each may start a rollout, and so is costly
	changesOfOneStatus = 500
	createsOfOneKind   = 2000
	passesOfOneKey     = 5000
)

// A tallyKey is a writer and an object, a writer and a resource in a namespace, or a reconciled key.
type tallyKey struct {
	who    string
	of     Key
	status bool
}

type tally struct {
	count  int
	since  time.Time
	latest Change
}

// count reports whether the limit is reached too soon. While time is advanced on purpose, a slow
// loop is just periodic work.
func (l *Ledger) count(key tallyKey, latest Change, limit int) (hot bool) {
	t := l.tallies[key]
	if t == nil || t.count == limit {
		t = &tally{since: time.Now()}
		l.tallies[key] = t
	}
	t.count, t.latest = t.count+1, latest
	return t.count == limit && (time.Since(t.since) < l.quiet || l.settling && latest != Change{})
}

func (l *Ledger) countChange(c Change, ofStatus bool) {
	limit := changesOfOneObject
	if ofStatus {
		limit = changesOfOneStatus
	}
	ofObject := l.count(tallyKey{c.Writer, c.Key, ofStatus}, c, limit)
	if !l.operators.Has(c.Writer) { // a ReplicaSet's status rightly changes with each of its Pods
		return
	}
	if ofObject {
		l.trouble(fmt.Sprintf("hot loop: one object was changed %d times. The last time, %s", limit, c), true)
	}
	if c.Old == nil && l.count(tallyKey{who: c.Writer, of: Key{Resource: c.Resource, Namespace: c.Namespace}}, c, createsOfOneKind) {
		l.trouble(fmt.Sprintf("hot loop: %d %s were created. The last time, %s", createsOfOneKind, c.Resource, c), true)
	}
}

func (l *Ledger) countPass(key string) {
	if l.count(tallyKey{who: key}, Change{}, passesOfOneKey) {
		l.trouble(fmt.Sprintf("hot loop: %s was reconciled %d times in less than %v", key, passesOfOneKey, l.quiet), true)
	}
}

// busiest returns the latest change of whatever has changed most.
func (l *Ledger) busiest() (most tally) {
	for _, t := range l.tallies {
		if t.latest != (Change{}) && t.count > most.count {
			most = *t
		}
	}
	return most
}
