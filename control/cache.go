package control

import (
	"context"
	"log/slog"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/setpoint/setpoint/internal/host"
)

// A cache is the one copy of the cluster that all controllers of a process share.
type cache struct {
	client *client
	log    *slog.Logger
	feeds  sync.WaitGroup

	local     host.LocalFeed // optional
	localLags bool

	// catalog has a single object, so that asking for it subscribes like any other read.
	catalog *table
	whole   *table // of WholeCluster

	mu     sync.RWMutex
	tables map[schema.GroupResource]*table
}

func newCache(client *client, h host.Host, log *slog.Logger) *cache {
	return &cache{
		client: client, log: log, local: h.Local, localLags: h.LocalLags,
		catalog: newTable(anyResource), whole: newWholeTable(), tables: map[schema.GroupResource]*table{},
	}
}

// open starts caching a resource until ctx ends, unless it is cached already.
func (c *cache) open(ctx context.Context, resource Resource, newObject func() Object) (t *table, opened bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if t := c.tables[resource.GroupResource()]; t != nil {
		return t, false
	}
	t = newTable(resource)
	c.tables[resource.GroupResource()] = t
	c.feeds.Go(func() { c.follow(ctx, t, newObject) })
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
	if t == nil {
		t = newTable(resource)
		t.retire()
	}
	return t
}
