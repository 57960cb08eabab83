package control

import (
	"cmp"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/internal/engine/consult"
)

// A View is what one pass can see. Each question, a miss included, wakes the pass's object again
// when its answer changes. Different kinds may lag each other.
type View struct{ pass *pass }

// A pass is one call of a plan function.
type pass struct {
	handle   *Handle
	subject  Ref
	now      time.Time
	failures []Failure
	memory   Memory
	children *newChildren // nil in a consultation
	reader   *reader
	inquiry  inquiry
	occasion occasion
	// consulted is set if the pass has no cache to read, and is only asked for its opinion.
	consulted *consult.Case

	wakeAt     time.Time // the earliest future time that was asked about
	implied    []Write   // adoptions and releases that Claim found necessary
	statusTook time.Duration
}

// Now is the time of the pass, for writing into objects. To decide by the time, use Reached.
func (v View) Now() time.Time { return v.pass.now }

// Reached reports whether t has come. If not, the object is planned again at t.
func (v View) Reached(t time.Time) bool {
	p := v.pass
	if !t.After(p.now) {
		return true
	}
	if p.wakeAt.IsZero() || t.Before(p.wakeAt) {
		p.wakeAt = t
	}
	return false
}

// Subject is the kind of the object that is being planned.
func (v View) Subject() Kind[Object] { return Kind[Object]{Resource: v.pass.subject.Resource} }

// Failures lists the writes of this object's latest plan that the server refused. When they
// change, Plan is asked again for just its Status and Events, so that those can tell at once.
func (v View) Failures() []Failure { return v.pass.failures }

// A Failure is a refused write, or a check that the server did not answer.
type Failure struct {
	Verb   Verb
	Target Ref
	Err    error
}

// mustDeclare panics on an undeclared read, which fails the pass with the reason.
func (v View) mustDeclare(resource Resource) {
	if err := v.pass.handle.uses.check(watchVerb, resource, ""); err != nil {
		panic(err)
	}
}

func (v View) table(resource Resource) *table {
	v.mustDeclare(resource)
	return v.pass.handle.cache.table(resource)
}

// MayLag reports whether the server can have changes of this kind that the View does not show yet.
func (k Kind[T]) MayLag(v View) bool {
	return v.pass.consulted != nil || !v.table(k.Resource).direct.Load()
}

// Get returns one object. For a cluster-scoped kind the namespace is ignored.
func (k Kind[T]) Get(v View, namespace, name string) (obj T, found bool) {
	if !k.Namespaced {
		namespace = ""
	}
	if v.pass.consulted != nil {
		if fetched := k.fetch(v, consult.Need{Namespace: namespace, Name: name}); len(fetched) > 0 {
			obj, found = fetched[0].(T)
		}
		return obj, found
	}
	cached := v.table(k.Resource).get(objectKey{namespace, name}, v.pass.reader, k.matters)
	return typed[T](cached), cached != nil
}

// List returns the objects that match a selector in one namespace, or in all for "".
// Like all lists of a View, it is sorted by namespace and name, and is the caller's to reorder.
func (k Kind[T]) List(v View, namespace string, selector labels.Selector) []T {
	if !k.Namespaced {
		namespace = ""
	}
	if k.Namespaced && namespace == "" {
		return k.find(v, consult.Need{Selector: selector}, topic{index: everything})
	}
	return k.find(v, consult.Need{Namespace: namespace, Selector: selector}, selectorTopics(byNamespace, byLabel, namespace, selector)...)
}

// OwnedBy returns the objects, in any namespace, that have an owner reference to the UID.
func (k Kind[T]) OwnedBy(v View, owner types.UID) []T {
	return k.find(v, consult.Need{Related: true}, topic{index: byOwner, value: string(owner)})
}

func (k Kind[T]) find(v View, need consult.Need, candidates ...topic) []T {
	var found []Object
	if v.pass.consulted != nil {
		found = k.fetchFiled(v, need, candidates[0])
	} else {
		found = v.table(k.Resource).find(candidates, v.pass.reader, interest{need.Selector, k.matters})
	}
	slices.SortFunc(found, func(a, b Object) int {
		return cmp.Or(cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
	})
	objects := make([]T, len(found))
	for i, obj := range found {
		objects[i] = typed[T](obj)
	}
	return objects
}

// An Index finds objects by something that they say, such as Pods by their node.
type Index[T Object] struct {
	kind  Kind[T]
	index *index
}

// Index declares an index. Declare it once, as a package variable.
func (k Kind[T]) Index(values func(T) []string) Index[T] {
	return Index[T]{k, &index{func(obj Object) []string {
		if fitting, fits := obj.(T); fits {
			return values(fitting)
		}
		return nil
	}}}
}

// Get returns the objects that have the value.
func (i Index[T]) Get(v View, value string) []T {
	return i.kind.find(v, consult.Need{Related: true}, topic{index: i.index, value: value})
}

// Claim returns the objects that owner controls and its selector matches. Owner must be the object
// being planned.
//
// Matching objects without a controller are adopted, and controlled ones that no longer match are
// released. A pass that finds either does only that, and its plan is dropped: counting on an adoption
// that then fails would delete or create the wrong children.
func (k Kind[T]) Claim(v View, owner Object, matching *metav1.LabelSelector) []T {
	return k.ClaimIf(v, owner, matching, func(T) bool { return true })
}

// ClaimIf is Claim for an owner that asks more of a child than its labels, such as a certain name.
func (k Kind[T]) ClaimIf(v View, owner Object, matching *metav1.LabelSelector, fits func(T) bool) []T {
	return k.claim(v, owner, k.OwnedBy(v, owner.GetUID()), matching, fits, "")
}

// Claim is [Kind.Claim] for an owner that need not see all its children: it considers those that the
// index files under the owner's UID. An adopted object gets the finalizer, if any, in the same write.
func (i Index[T]) Claim(v View, owner Object, matching *metav1.LabelSelector, finalizer string) []T {
	return i.kind.claim(v, owner, i.Get(v, string(owner.GetUID())), matching, func(T) bool { return true }, finalizer)
}

func (k Kind[T]) claim(v View, owner Object, children []T, matching *metav1.LabelSelector, fits func(T) bool, finalizer string) []T {
	selector, err := metav1.LabelSelectorAsSelector(matching)
	if err != nil {
		panic(err) // validation refuses such a selector
	}
	p, leaving := v.pass, owner.GetDeletionTimestamp() != nil
	var claimed []T
	for _, child := range children {
		switch {
		case !metav1.IsControlledBy(child, owner) || child.GetNamespace() != owner.GetNamespace():
		case selector.Matches(labels.Set(child.GetLabels())) && fits(child):
			claimed = append(claimed, child)
		case !leaving:
			p.implied = append(p.implied, k.Disown(child, owner.GetUID()))
		}
	}
	if leaving {
		return claimed
	}
	selected := consult.Need{Namespace: owner.GetNamespace(), Selector: selector}
	for _, orphan := range k.find(v, selected, selectorTopics(orphansByNamespace, orphansByLabel, owner.GetNamespace(), selector)...) {
		if orphan.GetDeletionTimestamp() == nil && fits(orphan) {
			p.implied = append(p.implied, k.adopt(orphan, p.subject, finalizer))
		}
	}
	return claimed
}
