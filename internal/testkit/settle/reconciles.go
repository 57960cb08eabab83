package settle

import (
	"cmp"
	"time"
)

// Reconciles tracks the reconciles of one instance of an operator, from its start until it stops or crashes.
type Reconciles struct {
	tracker *Tracker
	keys    map[string]keyState
}

// A keyState is kept for a key whose reconcile is running, or whose latest reconcile failed, or both.
type keyState struct {
	since   time.Time
	running bool
	err     error
}

// NewReconciles registers a new instance of the operator that writes as the given user.
func (t *Tracker) NewReconciles(user string) *Reconciles {
	p := &Reconciles{t, map[string]keyState{}}
	t.locked(func() {
		t.operators.Insert(user)
		t.instances.Insert(p)
		t.lastActive = time.Now()
	})
	return p
}

// Began records that a reconcile of the key has begun.
func (p *Reconciles) Began(key string) {
	p.tracker.locked(func() {
		p.keys[key] = keyState{cmp.Or(p.keys[key].since, time.Now()), true, p.keys[key].err}
		p.tracker.countReconcile(key)
	})
}

// Ended records that a reconcile of the key has ended, with its error.
func (p *Reconciles) Ended(key string, err error) {
	p.tracker.locked(func() {
		since := cmp.Or(p.keys[key].since, time.Now())
		p.keys[key] = (keyState{since: since, err: err})
		if err != nil {
			return
		}
		delete(p.keys, key)
		// The reconcile has used up the quiet period and may ask for a requeue soon, so the period starts again.
		if time.Since(since) >= p.tracker.quietPeriod {
			p.tracker.lastActive = time.Now()
		}
	})
}

// Forget drops the instance, so that its reconciles no longer keep the cluster from settling.
func (p *Reconciles) Forget() { p.tracker.locked(func() { p.tracker.instances.Delete(p) }) }
