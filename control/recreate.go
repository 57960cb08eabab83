package control

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A plan that creates whatever is missing would race with anything that removes it, as fast as the server can write.
// So the runtime follows each new child for a short while. If the child is lost in that time, its replacement inherits
// the count of losses, and waits for longer each time. Other children of the same owner are not held up.
const (
	// A child that lasts this long ends the back-off. Replicas get longer, since the Pods of a missing node go after 40 s.
	childLasts   = 5 * time.Second
	replicaLasts = time.Minute

	// So many losses in a row are made good at once. A removal may be a person's or a drain's, and a failure is not.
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

// CreateReplica is Create for a child that can fail without going away, such as a Pod. The slot names the place that the
// child fills, such as a node or an ordinal. Interchangeable children share a slot.
func (k Kind[T]) CreateReplica(obj T, slot string, state func(T) ReplicaState) Write {
	w := k.Create(obj)
	w.replica = &replicaPolicy{slot, func(obj Object) ReplicaState { return state(obj.(T)) }}
	return w
}

type replicaPolicy struct {
	slot  string
	state func(Object) ReplicaState
}

// A CreateBackOff tells of the planned object's new children of one kind that were deleted, were released or failed.
// The runtime leaves out one create of a slot for each replacement that has to wait there, and plans again when it
// is due. A change of the object's generation ends the back-off, since it may be the cure.
type CreateBackOff struct {
	// Waiting counts the replacements that are not yet due, by slot.
	Waiting map[string]int
	// Repeated counts the children, present or missing, that follow two or more losses in a row.
	Repeated int
	// Message is set while losses persist, and says so in a sentence.
	Message string
	// Failed is the last child of a persistent series, if it failed and was not just removed.
	Failed Object
	// LastCreate is when the latest child was created, if that was lately.
	LastCreate time.Time
}

// CreateBackOff returns how creates of the kind are slowed. Ask after reading the children, so that it covers all
// losses that the plan has seen.
func (k Kind[T]) CreateBackOff(v View) CreateBackOff {
	if v.pass.children == nil {
		return CreateBackOff{}
	}
	v.pass.children.review(v)
	return v.pass.children.backOff(v, v.table(k.Resource))
}

// newChildren are what one object has lately created. Only that object's worker uses them.
type newChildren struct {
	generation int64
	all        []newChild
}

type newChild struct {
	slot       childSlot
	name       string
	replica    *replicaPolicy // nil unless it is from CreateReplica
	controlled bool           // it was created with the planned object as its controller
	created    time.Time
	// losses is nil for a child that is no replacement, and has not been lost.
	losses *losses
}

type childSlot struct {
	table           *table
	namespace, name string
}

// losses is a series of children, each the replacement of the one before, that were all lost early.
type losses struct {
	count int
	delay time.Duration
	// due is when the next child may be created. It is zero while the latest one exists.
	due      time.Time
	failed   Object // the latest that was lost, if it failed
	released bool   // the latest that was lost was released
}

func (c *newChild) isLost() bool { return c.losses != nil && !c.losses.due.IsZero() }

// expires is when the child is no longer followed.
func (c *newChild) expires() time.Time {
	switch {
	case c.isLost():
		return c.losses.due.Add(lossRemembered)
	case c.replica != nil:
		return c.created.Add(replicaLasts)
	}
	return c.created.Add(childLasts)
}

func (c *newChild) lose(now time.Time, failed Object, released bool) {
	c.losses = cmp.Or(c.losses, &losses{})
	l, free := c.losses, freeRemovals
	if failed != nil || released { // either leaves an object behind
		free = freeFailures
	}
	if l.count++; l.count > free || l.delay > 0 {
		l.delay = min(max(2*l.delay, firstCreateDelay), longestCreateDelay)
	}
	l.due, l.failed, l.released = now.Add(l.delay), failed, released
}

// persists reports whether the child's series of losses is long and recent enough to tell of.
func (c *newChild) persists(v View) bool {
	switch {
	case c.losses == nil || c.losses.delay <= firstCreateDelay:
		return false
	case c.isLost():
		return !v.Reached(c.losses.due.Add(lossReported))
	}
	return !v.Reached(c.expires())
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

// takeUp forgets the children of an earlier generation.
func (n *newChildren) takeUp(generation int64) *newChildren {
	if n.generation != generation {
		*n = newChildren{generation: generation}
	}
	return n
}

// review looks up what has become of each child. The cache shows all of them, since a pass waits for earlier writes.
func (n *newChildren) review(v View) {
	kept := n.all[:0]
	for _, c := range n.all {
		if v.Now().Before(c.expires()) && (c.isLost() || c.review(v)) {
			kept = append(kept, c)
		}
	}
	if clear(n.all[len(kept):]); len(kept) == 0 {
		kept = nil
	}
	n.all = kept
}

// review reports whether the child is still to be followed.
func (c *newChild) review(v View) bool {
	obj := c.slot.table.peek(objectKey{c.slot.namespace, c.name})
	state := ReplicaRunning
	if obj != nil && c.replica != nil {
		state = c.replica.state(obj)
	}
	switch {
	case obj != nil && c.controlled && !isControlledBy(obj, v.pass.subject):
		c.lose(v.Now(), nil, true)
	case state == ReplicaDone:
		return false
	case obj == nil || obj.GetDeletionTimestamp() != nil:
		c.lose(v.Now(), nil, false)
	case state == ReplicaFailed:
		c.lose(v.Now(), obj, false)
	}
	return true
}

func isControlledBy(obj Object, owner Ref) bool {
	controller := metav1.GetControllerOfNoCopy(obj)
	return controller != nil && controller.UID == owner.UID
}

func (n *newChildren) backOff(v View, of *table) CreateBackOff {
	b := CreateBackOff{Waiting: map[string]int{}}
	var longest *losses
	for i := range n.all {
		c := &n.all[i]
		if c.slot.table != of {
			continue
		}
		if c.created.After(b.LastCreate) {
			b.LastCreate = c.created
		}
		if c.isLost() && !v.Reached(c.losses.due) {
			b.Waiting[c.slot.name]++
		}
		if c.losses != nil && c.losses.count > 1 {
			b.Repeated++
		}
		if c.persists(v) && (longest == nil || c.losses.count > longest.count) {
			longest = c.losses
		}
	}
	if longest != nil {
		b.Message, b.Failed = longest.describe(of.resource.Kind), longest.failed
	}
	return b
}

// slotOf returns the slot of a write that makes an object which the cache will show.
func slotOf(h *Handle, w *Write) (slot childSlot, creates bool) {
	if w.isOutside() || w.read != nil || w.Verb != Create && !w.applies || h.uses.check(watchVerb, w.Target.Resource, "") != nil {
		return slot, false
	}
	slot = childSlot{h.cache.table(w.Target.Resource), w.Target.Namespace, w.Target.Name}
	switch {
	case w.replica != nil:
		slot.name = w.replica.slot
	case w.body != nil && w.body.GetGenerateName() != "":
		slot.name = w.body.GetGenerateName()
	}
	return slot, true
}

// admit leaves out the creates that have to wait.
func (n *newChildren) admit(v View, writes []Write) []Write {
	n.review(v)
	waiting := map[childSlot]int{}
	for i := range n.all {
		if c := &n.all[i]; c.isLost() && !v.Reached(c.losses.due) {
			waiting[c.slot]++
		}
	}
	if len(waiting) == 0 {
		return writes
	}
	return slices.DeleteFunc(slices.Clone(writes), func(w Write) bool {
		slot, creates := slotOf(v.pass.handle, &w)
		if !creates || waiting[slot] == 0 {
			return false
		}
		waiting[slot]--
		return true
	})
}

// record follows the children that a pass has created. Each takes over from a lost one of its slot that is due.
func (n *newChildren) record(v View, made []*Write) {
	h := v.pass.handle
	if len(made) == 0 || h.dryRun != nil {
		return
	}
	n.forgetDeleted(h, made)
	due := map[childSlot][]int{}
	for i := range n.all {
		if c := &n.all[i]; c.isLost() && !c.losses.due.After(v.Now()) {
			due[c.slot] = append(due[c.slot], i)
		}
	}
	for _, w := range made {
		slot, creates := slotOf(h, w)
		if !creates {
			continue
		}
		child := newChild{slot: slot, name: w.Target.Name, replica: w.replica, created: v.Now()}
		child.controlled = w.body != nil && isControlledBy(w.body, v.pass.subject)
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
func (n *newChildren) forgetDeleted(h *Handle, made []*Write) {
	deleted := map[childSlot]bool{}
	for _, w := range made {
		if w.Verb == Delete && len(n.all) > 0 && !w.isOutside() && h.uses.check(watchVerb, w.Target.Resource, "") == nil {
			deleted[childSlot{h.cache.table(w.Target.Resource), w.Target.Namespace, w.Target.Name}] = true
		}
	}
	n.all = slices.DeleteFunc(n.all, func(c newChild) bool {
		return c.replica == nil && !c.isLost() && deleted[childSlot{c.slot.table, c.slot.namespace, c.name}]
	})
}

// warnings returns an event for each sort of loss that persists.
func (n *newChildren) warnings(v View) (events []Event) {
	for i := range n.all {
		if c := &n.all[i]; c.persists(v) {
			event := Warning("CreateBackOff", c.losses.describe(c.slot.table.resource.Kind))
			if !slices.Contains(events, event) {
				events = append(events, event)
			}
		}
	}
	return events
}
