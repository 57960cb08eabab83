package engine

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/setpoint/setpoint/internal/engine/cache"
	"github.com/setpoint/setpoint/internal/engine/object"
	"github.com/setpoint/setpoint/internal/engine/queue"
)

// A Reconcile is what one call of a plan can see, and collects what the plan has asked. control.View wraps it. Only the
// plan's goroutine may use it, and only until the plan returns.
type Reconcile struct {
	Subject  object.Ref
	Now      time.Time
	Failures []Failure
	Memory   Memory

	handle    *Handle
	reader    reader
	reason    queue.Reason
	children  *recentChildren // nil in an evaluation
	questions questions

	wakeAt     time.Time // the earliest future time that the plan has asked about
	implied    []Write   // the adoptions and releases that the plan has found necessary
	statusTook time.Duration
}

// A reader answers a plan's reads: from the cache in a running controller, and from a Source in an evaluation.
type reader interface {
	// get returns nil for an object that does not exist.
	get(Query) object.Object
	// list returns a new slice, in any order.
	list(Query) []object.Object
	catalog() *cache.Catalog
	// isCurrent reports whether reads show all that the server has stored of a resource.
	isCurrent(object.Resource) bool
}

// A Query is one read of a plan: by Name, by Index, or else by Selector.
type Query struct {
	Resource object.Resource
	// MetadataOnly says that the plan does not know the resource's Go type.
	MetadataOnly bool
	// Namespace is "" for all, and for a cluster-scoped resource.
	Namespace string
	Name      string

	Index *cache.Index
	Value string

	Selector labels.Selector
	// Orphans leaves out the objects that have a controller.
	Orphans bool

	// Matters optionally narrows the updates that bring another reconcile.
	Matters func(old, cur object.Object) bool
}

// Get returns one object, or nil.
func (p *Reconcile) Get(q Query) object.Object {
	p.mustRead(q.Resource)
	return p.reader.get(q)
}

// List returns a new slice, sorted by namespace and name.
func (p *Reconcile) List(q Query) []object.Object {
	p.mustRead(q.Resource)
	found := p.reader.list(q)
	slices.SortFunc(found, func(a, b object.Object) int {
		return cmp.Or(cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
	})
	return found
}

// Catalog returns what the cluster serves.
func (p *Reconcile) Catalog() *cache.Catalog {
	if !p.handle.uses.HasAnyKind() {
		panic(p.handle.uses.Check(object.Watch, object.AnyResource, ""))
	}
	return p.reader.catalog()
}

// IsCurrent reports whether reads show all that the server has stored of a resource. It is for package control, which
// chooses by it how to answer a plan. Plans themselves must behave alike on every feed.
func (p *Reconcile) IsCurrent(resource object.Resource) bool {
	p.mustRead(resource)
	return p.reader.isCurrent(resource)
}

// Reached reports whether t has come. If not, the object is reconciled again at t.
func (p *Reconcile) Reached(t time.Time) bool {
	if !t.After(p.Now) {
		return true
	}
	if p.wakeAt.IsZero() || t.Before(p.wakeAt) {
		p.wakeAt = t
	}
	return false
}

// Imply adds an adoption or a release. A reconcile that has any makes only those, and drops its plan.
func (p *Reconcile) Imply(w Write) { p.implied = append(p.implied, w) }

// mustRead panics at an undeclared read, which fails the reconcile with the reason.
func (p *Reconcile) mustRead(resource object.Resource) {
	if err := p.handle.uses.Check(object.Watch, resource, ""); err != nil {
		panic(err)
	}
}

// A cachedReader reads the cache, and subscribes one task to all that it reads.
type cachedReader struct {
	cache      *cache.Cache
	subscriber cache.Subscriber
}

// table panics for a namespace that is not cached, which fails the reconcile with the reason.
func (r *cachedReader) table(q Query) *cache.Table {
	if err := r.cache.CheckNamespace(q.Resource, q.Namespace); err != nil {
		panic(err)
	}
	return r.cache.Table(q.Resource, q.Namespace)
}

func (r *cachedReader) get(q Query) object.Object {
	return r.table(q).Get(object.Key{Namespace: q.Namespace, Name: q.Name}, &r.subscriber, q.Matters)
}

func (r *cachedReader) list(q Query) []object.Object {
	filter := cache.Filter{Selector: q.Selector, Matters: q.Matters}
	if q.Index == nil && (q.Namespace != "" || !q.Resource.Namespaced || q.Orphans) {
		return r.table(q).Find(cache.SelectorTopics(q.Namespace, q.Selector, q.Orphans), &r.subscriber, filter)
	}
	topics := []cache.Topic{{Index: cmp.Or(q.Index, cache.All), Value: q.Value}}
	tables := r.cache.Tables(q.Resource)
	found := tables[0].Find(topics, &r.subscriber, filter)
	for _, t := range tables[1:] {
		found = append(found, t.Find(topics, &r.subscriber, filter)...)
	}
	return found
}

func (r *cachedReader) catalog() *cache.Catalog { return r.cache.Catalog(&r.subscriber) }

// isCurrent asks the first table, because all tables of a resource have the same sort of feed.
func (r *cachedReader) isCurrent(resource object.Resource) bool {
	return r.cache.Tables(resource)[0].IsCurrent()
}
