package engine

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/base/backoff"
	"github.com/setpoint/setpoint/internal/engine/cache"
	"github.com/setpoint/setpoint/internal/engine/events"
	"github.com/setpoint/setpoint/internal/engine/object"
)

// A plan that creates whatever is missing would race with anything that removes it, as fast as the server can write.
// So the runtime follows each new child for a short while. If the child is lost in that time, its replacement inherits
// the count of losses, and waits for longer each time. Other children of the same owner are not held up.
const (
	// A child that lasts this long ends the back-off. Replicas get longer, because the Pods of a missing node are
	// deleted after 40 s.
	childProbation   = 5 * time.Second
	replicaProbation = time.Minute

	// So many losses in a row are replaced at once. A removal may be deliberate, as in a drain, and a failure never is.
	freeRemovals = 8
	freeFailures = 1

	firstCreateDelay   = time.Second
	longestCreateDelay = 5 * time.Minute
	// A plan may leave a due replacement for later, as a Job does for up to 10 minutes. The loss is then still reported
	// for a while, and remembered for longer.
	lossReported   = time.Minute
	lossRemembered = 15 * time.Minute
)

// A ReplicaState is what has become of a replica that still exists.
type ReplicaState int

// The states of a replica.
const (
	// ReplicaRunning has not ended, and may be yet to start.
	ReplicaRunning ReplicaState = iota
	// ReplicaFailed has stopped, though it was meant to run on.
	ReplicaFailed
	// ReplicaDone has done its work, and is no loss even if it is deleted next.
	ReplicaDone
)

// A Replica marks the create of a child that can fail without going away. See control.Kind.CreateReplica.
type Replica struct {
	Slot  string
	State func(object.Object) ReplicaState
}

// A CreateBackOff describes the planned object's new children of one kind that were deleted, were released or failed.
type CreateBackOff struct {
	// Waiting counts the replacements that are not yet due, by slot.
	Waiting map[string]int
	// Repeated counts the children, present or missing, that follow two or more losses in a row.
	Repeated int
	// Message is set while losses persist, and says so in a sentence.
	Message string
	// Failed is the last child of a persistent series, if it failed and was not just removed.
	Failed object.Object
	// LastCreate is when the latest child was created, if that was lately.
	LastCreate time.Time
}

// CreateBackOff returns how the creates of a resource are slowed. An evaluation has no back-off.
func (p *Reconcile) CreateBackOff(resource object.Resource) CreateBackOff {
	if p.children == nil {
		return CreateBackOff{}
	}
	p.mustRead(resource)
	p.children.review(p)
	return p.children.backOff(p, resource)
}

// recentChildren are what one object has lately created. They belong to that object's task.
type recentChildren struct {
	generation int64
	all        []recentChild
}

type recentChild struct {
	slot       childSlot
	name       string
	replica    *Replica // nil unless it is from CreateReplica
	controlled bool     // it was created with the planned object as its controller
	created    time.Time
	// losses is nil for a child that is not a replacement, and has not been lost.
	losses *losses
}

type childSlot struct {
	table           *cache.Table
	namespace, name string
}

// losses is a series of children, each the replacement of the one before, that were all lost early.
type losses struct {
	count int
	// delayed counts the losses whose replacement had to wait.
	delayed int
	// due is when the next child may be created. It is zero while the latest one exists.
	due      time.Time
	failed   object.Object // the latest that was lost, if it failed
	released bool          // the latest that was lost was released
}

// delay is how long the latest replacement has to wait.
func (l *losses) delay() time.Duration {
	if l.delayed == 0 {
		return 0
	}
	return backoff.Delay(firstCreateDelay, longestCreateDelay, l.delayed-1)
}

func (c *recentChild) isLost() bool { return c.losses != nil && !c.losses.due.IsZero() }

// expires is when the child is no longer followed.
func (c *recentChild) expires() time.Time {
	switch {
	case c.isLost():
		return c.losses.due.Add(lossRemembered)
	case c.replica != nil:
		return c.created.Add(replicaProbation)
	}
	return c.created.Add(childProbation)
}

func (c *recentChild) lose(now time.Time, failed object.Object, released bool) {
	c.losses = cmp.Or(c.losses, &losses{})
	l, free := c.losses, freeRemovals
	if failed != nil || released { // either leaves an object behind
		free = freeFailures
	}
	l.count++
	if l.count > free || l.delayed > 0 {
		l.delayed++
	}
	l.due, l.failed, l.released = now.Add(l.delay()), failed, released
}

// persists reports whether the child's series of losses is long and recent enough to report.
func (c *recentChild) persists(p *Reconcile) bool {
	switch {
	case c.losses == nil || c.losses.delay() <= firstCreateDelay:
		return false
	case c.isLost():
		return !p.Reached(c.losses.due.Add(lossReported))
	}
	return !p.Reached(c.expires())
}

func (l *losses) describe(kind string) string {
	what := "are deleted soon after their creation"
	switch {
	case l.failed != nil:
		what = "keep failing"
	case l.released:
		what = "do not match the selector"
	}
	return fmt.Sprintf("New %ss %s, so they are replaced more slowly", kind, what)
}

// forGeneration forgets the children of an earlier generation.
func (n *recentChildren) forGeneration(generation int64) *recentChildren {
	if n.generation != generation {
		*n = recentChildren{generation: generation}
	}
	return n
}

// review looks up what has become of each child. The cache shows all of them, since a reconcile waits for earlier
// writes.
func (n *recentChildren) review(p *Reconcile) {
	kept := n.all[:0]
	for _, c := range n.all {
		if p.Now.Before(c.expires()) && (c.isLost() || c.review(p)) {
			kept = append(kept, c)
		}
	}
	clear(n.all[len(kept):])
	if len(kept) == 0 {
		kept = nil
	}
	n.all = kept
}

// review reports whether the child is still to be followed.
func (c *recentChild) review(p *Reconcile) bool {
	obj := c.slot.table.Peek(object.Key{Namespace: c.slot.namespace, Name: c.name})
	state := ReplicaRunning
	if obj != nil && c.replica != nil {
		state = c.replica.State(obj)
	}
	switch {
	case obj != nil && c.controlled && !isControlledBy(obj, p.Subject):
		c.lose(p.Now, nil, true)
	case state == ReplicaDone:
		return false
	case obj == nil || obj.GetDeletionTimestamp() != nil:
		c.lose(p.Now, nil, false)
	case state == ReplicaFailed:
		c.lose(p.Now, obj, false)
	}
	return true
}

func isControlledBy(obj object.Object, owner object.Ref) bool {
	controller := metav1.GetControllerOfNoCopy(obj)
	return controller != nil && controller.UID == owner.UID
}

func (n *recentChildren) backOff(p *Reconcile, of object.Resource) CreateBackOff {
	b := CreateBackOff{Waiting: map[string]int{}}
	var longest *losses
	for i := range n.all {
		c := &n.all[i]
		if c.slot.table.Resource().GroupResource() != of.GroupResource() {
			continue
		}
		if c.created.After(b.LastCreate) {
			b.LastCreate = c.created
		}
		if c.isLost() && !p.Reached(c.losses.due) {
			b.Waiting[c.slot.name]++
		}
		if c.losses != nil && c.losses.count > 1 {
			b.Repeated++
		}
		if c.persists(p) && (longest == nil || c.losses.count > longest.count) {
			longest = c.losses
		}
	}
	if longest != nil {
		b.Message, b.Failed = longest.describe(of.Kind), longest.failed
	}
	return b
}

// slotOf returns the slot of a write that makes an object which the cache will show.
func slotOf(h *Handle, w *Write) (slot childSlot, creates bool) {
	isNew := !w.isOutside() && w.Read == nil && (w.Verb == object.Create || w.IsApply)
	if !isNew || h.uses.Check(object.Watch, w.Target.Resource, "") != nil {
		return slot, false
	}
	slot = childSlot{h.cache.Table(w.Target.Resource, w.Target.Namespace), w.Target.Namespace, w.Target.Name}
	switch {
	case w.Replica != nil:
		slot.name = w.Replica.Slot
	case w.Body != nil && w.Body.GetGenerateName() != "":
		slot.name = w.Body.GetGenerateName()
	}
	return slot, true
}

// admit leaves out the creates that have to wait.
func (n *recentChildren) admit(p *Reconcile, writes []Write) []Write {
	n.review(p)
	waiting := map[childSlot]int{}
	for i := range n.all {
		if c := &n.all[i]; c.isLost() && !p.Reached(c.losses.due) {
			waiting[c.slot]++
		}
	}
	if len(waiting) == 0 {
		return writes
	}
	return slices.DeleteFunc(slices.Clone(writes), func(w Write) bool {
		slot, creates := slotOf(p.handle, &w)
		if !creates || waiting[slot] == 0 {
			return false
		}
		waiting[slot]--
		return true
	})
}

// record follows the children that a reconcile has created. Each takes over from a lost one of its slot that is due.
func (n *recentChildren) record(p *Reconcile, succeeded []*Write) {
	h := p.handle
	if len(succeeded) == 0 || h.opts.DryRun != nil {
		return
	}
	n.forgetDeleted(h, succeeded)
	due := map[childSlot][]int{}
	for i := range n.all {
		if c := &n.all[i]; c.isLost() && !c.losses.due.After(p.Now) {
			due[c.slot] = append(due[c.slot], i)
		}
	}
	for _, w := range succeeded {
		slot, creates := slotOf(h, w)
		if !creates {
			continue
		}
		child := recentChild{slot: slot, name: w.Target.Name, replica: w.Replica, created: p.Now}
		child.controlled = w.Body != nil && isControlledBy(w.Body, p.Subject)
		if len(due[slot]) == 0 {
			n.all = append(n.all, child)
			continue
		}
		lost := &n.all[due[slot][0]]
		child.losses, lost.losses.due = lost.losses, time.Time{}
		*lost, due[slot] = child, due[slot][1:]
	}
}

// forgetDeleted drops the children that the plan itself no longer wants. A replica stays: its owner has no such reason
// within one generation, unless admission spoils each new one.
func (n *recentChildren) forgetDeleted(h *Handle, succeeded []*Write) {
	deleted := map[childSlot]bool{}
	for _, w := range succeeded {
		if w.Verb == object.Delete && len(n.all) > 0 && h.uses.Check(object.Watch, w.Target.Resource, "") == nil {
			table := h.cache.Table(w.Target.Resource, w.Target.Namespace)
			deleted[childSlot{table, w.Target.Namespace, w.Target.Name}] = true
		}
	}
	n.all = slices.DeleteFunc(n.all, func(c recentChild) bool {
		return c.replica == nil && !c.isLost() && deleted[childSlot{c.slot.table, c.slot.namespace, c.name}]
	})
}

// warnings returns an event for each sort of loss that persists.
func (n *recentChildren) warnings(p *Reconcile) (warnings []events.Event) {
	for i := range n.all {
		if c := &n.all[i]; c.persists(p) {
			event := events.Event{
				Type: corev1.EventTypeWarning, Reason: "CreateBackOff",
				Message: c.losses.describe(c.slot.table.Resource().Kind),
			}
			if !slices.Contains(warnings, event) {
				warnings = append(warnings, event)
			}
		}
	}
	return warnings
}
