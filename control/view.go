package control

import (
	"fmt"
	"path"
	"reflect"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/internal/engine"
	"github.com/setpoint/setpoint/internal/engine/cache"
)

// A View is what one reconcile can see. Each read, a miss included, brings another reconcile of the same object when
// its answer changes. Reads come from a cache, so they may be behind the server, and one kind may be behind another.
//
// A View must not be kept after the plan has returned, or be used by another goroutine.
type View struct {
	reconcile *engine.Reconcile
	catalogs  *catalogMemo
}

// Now is the time of the reconcile, for writing into objects. To decide by the time, use [View.Reached].
func (v View) Now() time.Time { return v.reconcile.Now }

// Reached reports whether t has come. If not, the object is reconciled again at t.
func (v View) Reached(t time.Time) bool { return v.reconcile.Reached(t) }

// Subject is the kind of the object that is being planned, for a controller of [AnyKind].
func (v View) Subject() Kind[Object] { return Kind[Object]{Resource: v.reconcile.Subject.Resource} }

// Failures lists the writes of this object's latest plan that the server refused, apart from conflicts. While there are
// any, the plan is called a second time after its writes, for only its Status and Events, so that those report at once.
func (v View) Failures() []Failure { return v.reconcile.Failures }

// A Failure is a refused write, or a check that the server did not answer. Its fields are Verb, Target and Err.
type Failure = engine.Failure

func (k Kind[T]) query(namespace string) engine.Query {
	if !k.Namespaced {
		namespace = ""
	}
	metadataOnly := reflect.TypeFor[T]().Kind() == reflect.Interface
	return engine.Query{Resource: k.Resource, MetadataOnly: metadataOnly, Namespace: namespace, Matters: k.matters}
}

// Get returns one object, which must not be changed. For a cluster-scoped kind the namespace is ignored.
func (k Kind[T]) Get(v View, namespace, name string) (obj T, found bool) {
	q := k.query(namespace)
	q.Name = name
	cached := v.reconcile.Get(q)
	return typed[T](cached), cached != nil
}

// List returns the objects that match a selector in one namespace, or in all for "". Like all lists of a View, it is
// sorted by namespace and name. The slice is the caller's, and the objects must not be changed.
func (k Kind[T]) List(v View, namespace string, selector labels.Selector) []T {
	q := k.query(namespace)
	q.Selector = selector
	return list[T](v, q)
}

// OwnedBy returns the objects, in any namespace, that have an owner reference to the UID.
func (k Kind[T]) OwnedBy(v View, owner types.UID) []T {
	return Index[T]{k, cache.ByOwner}.Get(v, string(owner))
}

// WithUID returns the object that has the UID, in whichever namespace.
func (k Kind[T]) WithUID(v View, uid types.UID) (obj T, found bool) {
	if all := (Index[T]{k, cache.ByUID}).Get(v, string(uid)); len(all) > 0 {
		return all[0], true
	}
	return obj, false
}

// watchDelay is how long an object that has passed admission may take to be stored and to reach a cache by a watch.
const watchDelay = 5 * time.Second

// CaughtUp reports whether the View is expected to show the objects of this kind that had passed admission by t. If
// not, the object is reconciled again when it is. This is an allowance of up to 5 s and no proof: for that, use a
// [Check].
func (k Kind[T]) CaughtUp(v View, t time.Time) bool {
	return v.reconcile.IsCurrent(k.Resource) || v.Reached(t.Add(watchDelay))
}

func list[T Object](v View, q engine.Query) []T {
	found := v.reconcile.List(q)
	objects := make([]T, len(found))
	for i, obj := range found {
		objects[i] = typed[T](obj)
	}
	return objects
}

// typed converts a cached object for a plan. It panics at one that does not fit its Go type, which fails the reconcile.
func typed[T Object](obj Object) T {
	converted, fits := obj.(T)
	if m, unfit := obj.(*cache.Undecodable); unfit && !fits {
		panic(fmt.Errorf("%s does not fit its Go type: %w", path.Join(m.Namespace, m.Name), m.Err))
	}
	return converted
}

// An Index finds objects by something that they say, such as Pods by their node.
type Index[T Object] struct {
	kind  Kind[T]
	index *cache.Index
}

// Index declares an index, which files each object under the values that the function returns. The function runs while
// the cache is locked, and must depend only on the object. Declare an index once, as a package variable, because each
// one is kept for as long as the cache.
func (k Kind[T]) Index(values func(T) []string) Index[T] {
	return Index[T]{k, &cache.Index{Values: func(obj Object) []string {
		if fitting, fits := obj.(T); fits {
			return values(fitting)
		}
		return nil
	}}}
}

// Get returns the objects that have the value, in all namespaces.
func (i Index[T]) Get(v View, value string) []T {
	q := i.kind.query("")
	q.Index, q.Value = i.index, value
	return list[T](v, q)
}

// GetLive returns the objects of one namespace that have the value, as the server has them now. Unless the cache is
// known to be current it lists the namespace, in the way of [Question.Ask], so keep it for a decision that cannot be
// undone.
func (i Index[T]) GetLive(v View, namespace, value string) ([]T, error) {
	namespace = i.kind.query(namespace).Namespace
	if v.reconcile.IsCurrent(i.kind.Resource) {
		elsewhere := func(obj T) bool { return namespace != "" && obj.GetNamespace() != namespace }
		return slices.DeleteFunc(i.Get(v, value), elsewhere), nil
	}
	type objectList struct {
		Items []T `json:"items"`
	}
	live, err := Question[objectList]{Resource: i.kind.Resource, Namespace: namespace}.Ask(v)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(live.Items, func(obj T) bool { return !slices.Contains(i.index.Values(obj), value) }), nil
}
