package trace

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
)

// A Query asks for the trace of whatever has, or had, a name.
type Query struct {
	Ref
	// After is the Next of an earlier answer.
	After uint64
	// Limit keeps the latest so many changes.
	Limit int
	// MayGet reports whether the asker may see an object.
	MayGet func(resource schema.GroupResource, namespace, name string) bool
	// OwnersOf looks up an owner of which the record has no change.
	OwnersOf func(namespace string, owner metav1.OwnerReference) []metav1.OwnerReference
}

// furthestCause bounds how many passes a change is followed back through.
const furthestCause = 8

// Trace returns the changes of an object and of all that it owns, what has led to them, and what they have directly led to.
func (r *Record) Trace(q Query) Trace {
	entries, since, next := r.snapshot()
	s := story{Query: q, owners: map[types.UID][]metav1.OwnerReference{}, kin: map[types.UID]bool{}, byRevision: map[uint64]*entry{}, told: map[*entry]bool{}}
	for _, e := range entries {
		s.owners[e.uid], s.byRevision[e.Revision] = e.owners, e
	}
	for _, e := range entries {
		switch {
		case e.sequence <= q.After:
		case s.isOfFamily(e):
			s.tellWithCauses(e, furthestCause)
		case s.isConsequence(e):
			s.told[e] = true
		}
	}
	t := Trace{Changes: []Change{}, RecordedSince: since, Next: next, Epoch: r.epoch}
	entries = slices.DeleteFunc(entries, func(e *entry) bool {
		if !s.told[e] || e.sequence <= q.After {
			return true
		}
		hidden := !q.MayGet(e.Source.Resource, e.namespace, e.name)
		if hidden {
			t.Hidden++
		}
		return hidden
	})
	t.Omitted = max(len(entries)-q.Limit, 0)
	for _, e := range entries[t.Omitted:] {
		t.Changes = append(t.Changes, e.change())
	}
	return t
}

type story struct {
	Query
	owners     map[types.UID][]metav1.OwnerReference
	kin        map[types.UID]bool
	byRevision map[uint64]*entry
	told       map[*entry]bool
}

// isOfFamily reports whether a change is of the object, or of one that it owns, however indirectly.
func (s story) isOfFamily(e *entry) bool {
	return e != nil && (e.ref() == s.Ref || (s.Namespace == "" || s.Namespace == e.namespace) && s.anyIsKin(e.namespace, e.owners))
}

func (s story) anyIsKin(namespace string, owners []metav1.OwnerReference) bool {
	return slices.ContainsFunc(owners, func(owner metav1.OwnerReference) bool {
		if is, known := s.kin[owner.UID]; known {
			return is
		}
		s.kin[owner.UID] = false // owners can form a circle
		above, recorded := s.owners[owner.UID]
		if !recorded {
			above = s.OwnersOf(namespace, owner)
		}
		isRoot := owner.Kind == s.Kind && owner.Name == s.Name && schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).Group == s.Group
		s.kin[owner.UID] = isRoot || s.anyIsKin(namespace, above)
		return s.kin[owner.UID]
	})
}

func (s story) hasCauseInFamily(e *entry) bool {
	return e.pass != nil && slices.ContainsFunc(e.pass.Causes, func(revision uint64) bool { return s.isOfFamily(s.byRevision[revision]) })
}

// servesMany reports whether a pass is for a node or for the whole cluster. What wakes it for one Pod is no cause
// of what it does for another.
func servesMany(e *entry) bool {
	return e.pass.Subject.Namespace == "" && e.pass.Subject != e.ref() && e.pass.Subject.Kind != "Namespace"
}

// tellWithCauses looks beyond the family only where nothing in it explains a change.
func (s story) tellWithCauses(e *entry, further int) {
	if s.told[e] = true; e.pass == nil || further == 0 || s.hasCauseInFamily(e) {
		return
	}
	for _, revision := range e.pass.Causes {
		if cause := s.byRevision[revision]; cause != nil && !s.told[cause] && (!servesMany(e) || cause.Kind != e.Kind) {
			s.tellWithCauses(cause, further-1)
		}
	}
}

func (s story) isConsequence(e *entry) bool {
	return s.hasCauseInFamily(e) && (!servesMany(e) || e.pass.Subject == s.Ref)
}
