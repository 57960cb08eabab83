// Package cache is the one copy of the cluster that all controllers of a process share. It records who has read what,
// and wakes them when that changes.
//
// A Cache has a Table for each resource, or for each resource and namespace if it is limited to some. One of three
// feeds fills a table: the store of an API server in the same process, a list and watch, or repeated lists.
//
// # Locks
//
// Cache.mu guards only the set of tables, and no table is locked while it is held. Table.mu guards one table, and no
// two are held at once. A table calls subscribers, observers and fences with its lock held, and the in-process store
// calls the table from inside its commit. So the order is:
//
//	the store's commit lock, then Table.mu, then the lock of a work queue or an event recorder
package cache

import (
	"context"
	"fmt"
	"log/slog"
	"reflect"
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/setpoint/setpoint/internal/api/inprocess"
	"github.com/setpoint/setpoint/internal/engine/apiclient"
	"github.com/setpoint/setpoint/internal/engine/object"
)

// A LocalFeed fills a table straight from a store in the same process. It returns false for a resource that it does
// not hold, which is then listed and watched through the API.
type LocalFeed func(resource schema.GroupResource, into inprocess.Subscriber) (stop func(), ok bool)

// Options say where a cache gets its objects. Client and Log are required.
type Options struct {
	Client *apiclient.Client
	Log    *slog.Logger
	// Namespaces limits the namespaced resources. It is sorted, has no duplicates, and is empty for all.
	Namespaces []string
	Local      LocalFeed
	// LocalLags says that other servers write to the store too, so that Local is current only up to the latest request.
	LocalLags bool
	// Unserved are declared resources that the cluster lacks in that version. They read as empty.
	Unserved sets.Set[schema.GroupVersionResource]
}

// A Cache is the tables of one process. It is safe for concurrent use.
type Cache struct {
	Options
	feeds sync.WaitGroup

	// These two tables have a single object, so that reading it subscribes like any other read.
	catalog, wholeCluster []*Table

	mu     sync.RWMutex
	tables map[schema.GroupResource][]*Table // a slice is never changed
}

// New returns a cache that holds nothing yet.
func New(opts Options) *Cache {
	wholeCluster := newTable(object.WholeCluster, opts.Log)
	wholeCluster.replace([]object.Object{&object.Cluster{}}, 0)
	return &Cache{
		Options: opts, tables: map[schema.GroupResource][]*Table{},
		catalog: []*Table{newTable(object.AnyResource, opts.Log)}, wholeCluster: []*Table{wholeCluster},
	}
}

// Open caches a resource as a Go struct type until the context ends, unless it is cached already or is not served.
func (c *Cache) Open(ctx context.Context, resource object.Resource, goType reflect.Type) (opened []*Table) {
	if c.Unserved.Has(resource.GroupVersionResource) {
		return nil
	}
	newObject := func() object.Object { return reflect.New(goType).Interface().(object.Object) }
	if tables, isNew := c.open(resource, false, func(t *Table) { c.follow(ctx, t, newObject) }); isNew {
		return tables
	}
	return nil
}

// Wait returns once all feeds have stopped, which they do when their contexts end.
func (c *Cache) Wait() { c.feeds.Wait() }

// open starts a feed for each table of a resource, unless the resource is cached already.
func (c *Cache) open(resource object.Resource, polled bool, feed func(*Table)) (tables []*Table, isNew bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if tables := c.tables[resource.GroupResource()]; tables != nil {
		return tables, false
	}
	namespaces := []string{metav1.NamespaceAll}
	if resource.Namespaced && len(c.Namespaces) > 0 {
		namespaces = c.Namespaces
	}
	for _, namespace := range namespaces {
		t := newTable(resource, c.Log)
		t.namespace = namespace
		if polled {
			t.stale = make(chan struct{}, 1)
		}
		tables = append(tables, t)
		c.feeds.Go(func() { feed(t) })
	}
	c.tables[resource.GroupResource()] = tables
	return tables, true
}

func (c *Cache) drop(t *Table) {
	c.mu.Lock()
	delete(c.tables, t.resource.GroupResource())
	c.mu.Unlock()
	t.retire()
}

// Tables returns the tables of a resource, in a slice that must not be changed. A resource that is not cached has one
// that is empty and retired.
func (c *Cache) Tables(resource object.Resource) []*Table {
	switch resource {
	case object.AnyResource:
		return c.catalog
	case object.WholeCluster:
		return c.wholeCluster
	}
	c.mu.RLock()
	tables := c.tables[resource.GroupResource()]
	c.mu.RUnlock()
	if tables == nil || c.Unserved.Has(resource.GroupVersionResource) {
		return []*Table{c.emptyTable(resource)}
	}
	return tables
}

// Table returns the table that has a resource's objects in a namespace, or else one that is empty and retired.
func (c *Cache) Table(resource object.Resource, namespace string) *Table {
	for _, t := range c.Tables(resource) {
		if t.namespace == metav1.NamespaceAll || t.namespace == namespace {
			return t
		}
	}
	return c.emptyTable(resource)
}

func (c *Cache) emptyTable(resource object.Resource) *Table {
	t := newTable(resource, c.Log)
	t.retire()
	return t
}

// CheckNamespace fails for a namespace that the cache leaves out. To take its objects for missing would be wrong.
func (c *Cache) CheckNamespace(resource object.Resource, namespace string) error {
	if len(c.Namespaces) == 0 || !resource.Namespaced || slices.Contains(c.Namespaces, namespace) {
		return nil
	}
	return fmt.Errorf("the controller cannot reach %s in the namespace %q, which is not in Options.Namespaces",
		resource, namespace)
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
