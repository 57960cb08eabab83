package control

import (
	"log/slog"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/setpoint/setpoint/internal/engine/host"
)

// A cache is the one copy of the cluster that all controllers of a process share.
type cache struct {
	client *client
	log    *slog.Logger
	feeds  sync.WaitGroup

	local     host.LocalFeed // optional
	localLags bool
	// unserved are declared resources that the cluster lacks in that version. They read as empty.
	unserved sets.Set[schema.GroupVersionResource]
	// newerServer says that built-in objects may have fields that our types lack.
	newerServer bool

	// catalog has a single object, so that asking for it subscribes like any other read.
	catalog *table
	whole   *table // of WholeCluster

	mu     sync.RWMutex
	tables map[schema.GroupResource]*table
}

func newCache(client *client, h host.Host, log *slog.Logger) *cache {
	return &cache{
		client: client, log: log, local: h.Local, localLags: h.LocalLags, unserved: h.Unserved,
		catalog: newTable(anyResource, log), whole: newWholeTable(log), tables: map[schema.GroupResource]*table{},
	}
}

// open starts caching a resource, unless it is cached already. The feed must end with the cache.
func (c *cache) open(resource Resource, polled bool, feed func(*table)) (t *table, opened bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if t := c.tables[resource.GroupResource()]; t != nil {
		return t, false
	}
	t = newTable(resource, c.log)
	if polled {
		t.stale = make(chan struct{}, 1)
	}
	c.tables[resource.GroupResource()] = t
	c.feeds.Go(func() { feed(t) })
	return t, true
}

func (c *cache) drop(t *table) {
	c.mu.Lock()
	delete(c.tables, t.resource.GroupResource())
	c.mu.Unlock()
	t.retire()
}

// table returns the cache of a resource. One that is not cached reads as empty.
func (c *cache) table(resource Resource) *table {
	switch resource {
	case anyResource:
		return c.catalog
	case wholeResource:
		return c.whole
	}
	c.mu.RLock()
	t := c.tables[resource.GroupResource()]
	c.mu.RUnlock()
	if t == nil || c.unserved.Has(resource.GroupVersionResource) {
		t = newTable(resource, c.log)
		t.retire()
	}
	return t
}
