package tracerecorder

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/internal/api/trace"
)

// A Query asks for the trace of whatever has, or had, a name.
type Query struct {
	trace.Ref
	// After is the Next of an earlier answer.
	After uint64
	// Limit keeps the latest so many changes.
	Limit int
	// People also keeps the latest so many changes by people among those that are over the limit.
	People int
	// MayGet reports whether the requester may see an object.
	MayGet func(resource schema.GroupResource, namespace, name string) bool
	// OwnersOf looks up an owner of which no change is recorded.
	OwnersOf func(namespace string, owner metav1.OwnerReference) []metav1.OwnerReference
}

// maxCauseDepth bounds how many reconciles a change is followed back through.
const maxCauseDepth = 8

// Trace returns the changes of an object and of all that it owns, what has led to them, and what they have directly
// led to.
func (r *Recorder) Trace(q Query) trace.Trace {
	entries, since, next := r.snapshot()
	s := traceBuilder{
		Query: q, owners: map[types.UID][]metav1.OwnerReference{}, inTree: map[types.UID]bool{},
		byRevision: map[uint64]*entry{}, included: map[*entry]bool{},
	}
	for _, e := range entries {
		s.owners[e.uid], s.byRevision[e.Revision] = e.owners, e
	}
	for _, e := range entries {
		switch {
		case e.sequence <= q.After:
		case s.isInTree(e):
			s.includeWithCauses(e, maxCauseDepth)
		case s.isConsequence(e):
			s.included[e] = true
		}
	}
	t := trace.Trace{RecordedSince: since, Next: next, Epoch: r.epoch}
	entries = slices.DeleteFunc(entries, func(e *entry) bool {
		if !s.included[e] || e.sequence <= q.After {
			return true
		}
		hidden := !q.MayGet(e.Source.Resource, e.namespace, e.name)
		if hidden {
			t.Hidden++
		}
		return hidden
	})
	t.Changes = q.limited(entries)
	t.Omitted = len(entries) - len(t.Changes)
	return t
}

// limited returns the changes that are within the query's limits.
func (q Query) limited(entries []*entry) []trace.Change {
	var kept []int
	for i, e := range slices.Backward(entries) {
		if len(kept) < q.Limit || len(kept) < q.Limit+q.People && e.header().IsByPerson() {
			kept = append(kept, i)
		}
	}
	changes, previous := []trace.Change{}, -1
	for _, i := range slices.Backward(kept) {
		c := entries[i].change()
		if q.People > 0 {
			c.OmittedBefore = i - previous - 1
		}
		changes, previous = append(changes, c), i
	}
	return changes
}

// A traceBuilder selects the entries for one Query. The tree is the queried object with all that it owns, however
// indirectly.
type traceBuilder struct {
	Query
	owners     map[types.UID][]metav1.OwnerReference
	inTree     map[types.UID]bool
	byRevision map[uint64]*entry
	included   map[*entry]bool
}

// isInTree reports whether a change is of the object, or of one that it owns, however indirectly.
func (s traceBuilder) isInTree(e *entry) bool {
	return e != nil &&
		(e.ref() == s.Ref || (s.Namespace == "" || s.Namespace == e.namespace) && s.anyOwnerInTree(e.namespace, e.owners))
}

func (s traceBuilder) anyOwnerInTree(namespace string, owners []metav1.OwnerReference) bool {
	return slices.ContainsFunc(owners, func(owner metav1.OwnerReference) bool {
		if is, known := s.inTree[owner.UID]; known {
			return is
		}
		s.inTree[owner.UID] = false // owners can form a circle
		above, recorded := s.owners[owner.UID]
		if !recorded {
			above = s.OwnersOf(namespace, owner)
		}
		isRoot := owner.Kind == s.Kind && owner.Name == s.Name &&
			schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).Group == s.Group
		s.inTree[owner.UID] = isRoot || s.anyOwnerInTree(namespace, above)
		return s.inTree[owner.UID]
	})
}

func (s traceBuilder) hasCauseInTree(e *entry) bool {
	return e.pass != nil && slices.ContainsFunc(e.pass.Causes, func(revision uint64) bool {
		return s.isInTree(s.byRevision[revision])
	})
}

// reconcilesManyObjects reports whether a reconcile is for a node or for the whole cluster. What triggers it for one
// Pod is no cause of what it does for another.
func reconcilesManyObjects(e *entry) bool {
	return e.pass.Subject.Namespace == "" && e.pass.Subject != e.ref() && e.pass.Subject.Kind != "Namespace"
}

// includeWithCauses follows causes outside the tree only if nothing inside it explains a change.
func (s traceBuilder) includeWithCauses(e *entry, depth int) {
	s.included[e] = true
	if e.pass == nil || depth == 0 || s.hasCauseInTree(e) {
		return
	}
	for _, revision := range e.pass.Causes {
		if cause := s.byRevision[revision]; cause != nil && !s.included[cause] &&
			(!reconcilesManyObjects(e) || cause.Kind != e.Kind) {
			s.includeWithCauses(cause, depth-1)
		}
	}
}

func (s traceBuilder) isConsequence(e *entry) bool {
	return s.hasCauseInTree(e) && (!reconcilesManyObjects(e) || e.pass.Subject == s.Ref)
}
