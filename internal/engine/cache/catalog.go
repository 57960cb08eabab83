package cache

import (
	"cmp"
	"context"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/discovery"

	"github.com/setpoint/setpoint/internal/engine/apiclient"
	"github.com/setpoint/setpoint/internal/engine/object"
)

// A Catalog is the resources that the cluster serves and that can be deleted, apart from Events. It is never changed.
// control.Catalog describes the fields.
type Catalog struct {
	Cached, Unreadable, Unlistable []object.Resource
	Undiscovered                   map[schema.GroupVersion]string
	// Edition grows with each change.
	Edition int
}

// A catalogEntry lets a Catalog live in a table.
type catalogEntry struct {
	metav1.PartialObjectMetadata
	Catalog
	tables []*Table // those of Cached
	source *discoverer
}

// Catalog returns the latest catalog, and subscribes to it. The table of AnyResource must be synced.
func (c *Cache) Catalog(subscriber *Subscriber) *Catalog {
	return &c.catalog[0].Get(object.Key{}, subscriber, nil).(*catalogEntry).Catalog
}

// CatalogTables returns the tables of the latest catalog's Cached resources.
func (c *Cache) CatalogTables() []*Table { return c.latestCatalog().tables }

func (c *Cache) latestCatalog() *catalogEntry { return c.catalog[0].Peek(object.Key{}).(*catalogEntry) }

// CatalogOf turns an answer of discovery into a catalog, in which all that can be listed counts as cached.
func CatalogOf(lists []*metav1.APIResourceList, failed map[schema.GroupVersion]error) *Catalog {
	listable, unlistable := deletable(lists)
	catalog := &Catalog{
		Cached: slices.SortedFunc(maps.Keys(listable), compareResources), Unlistable: unlistable,
		Undiscovered: map[schema.GroupVersion]string{},
	}
	for version, cause := range failed {
		catalog.Undiscovered[version] = cause.Error()
	}
	return catalog
}

// Discovery cannot be watched. It is asked again when something that extends the API changes, and
// then less and less often, since it follows such a change with some delay.
const (
	firstRediscovery   = 50 * time.Millisecond
	slowestRediscovery = time.Hour
	// slowestGroupRetry is for a group that failed, whose return nothing may announce.
	slowestGroupRetry = 10 * time.Second
)

var (
	extensionResources = sets.New("customresourcedefinitions.apiextensions.k8s.io", "apiservices.apiregistration.k8s.io")
	// Events outnumber all else, and no plan goes by them.
	uncatalogued = sets.New("events", "events.events.k8s.io")
)

// A discoverer keeps a table for everything that discovery lists. One goroutine owns its fields, and others reach it
// only by its channels.
type discoverer struct {
	cache            *Cache
	discovery        discovery.DiscoveryInterfaceWithContext
	extensionChanged chan struct{}     // something that extends the API has changed
	synced           chan struct{}     // a table has become readable
	requests         chan chan<- error // a check waits until discovery has been asked again

	served       map[schema.GroupResource]servedTable
	unlistable   []object.Resource
	undiscovered map[schema.GroupVersion]string
	published    *catalogEntry
	Edition      int
}

type servedTable struct {
	*Table
	discovered object.Resource // differs from the table's if a controller declared another version
	watchable  bool
	close      func()
}

// FollowDiscovery keeps the catalog, and a table for each of its resources, until the context ends. The cache must not
// be limited to namespaces.
func (c *Cache) FollowDiscovery(ctx context.Context, client discovery.DiscoveryInterfaceWithContext) {
	c.feeds.Go(func() { c.followDiscovery(ctx, client) })
}

func (c *Cache) followDiscovery(ctx context.Context, client discovery.DiscoveryInterfaceWithContext) {
	k := &discoverer{
		cache: c, discovery: client, served: map[schema.GroupResource]servedTable{},
		extensionChanged: make(chan struct{}, 1), synced: make(chan struct{}, 1), requests: make(chan chan<- error),
	}
	pause := firstRediscovery
	due := time.NewTimer(0)
	defer due.Stop()
	hurry := func() {
		if pause > firstRediscovery { // else one is due already, and a stream of changes must not put it off
			pause = firstRediscovery
			due.Reset(0)
		}
	}
	for {
		select {
		case <-ctx.Done():
			return
		case <-k.extensionChanged:
			hurry()
		case <-k.synced:
			k.publish()
		case answer := <-k.requests:
			failing := len(k.undiscovered)
			answer <- k.discover(ctx)
			if len(k.undiscovered) > failing {
				hurry()
			}
		case <-due.C:
			err := k.discover(ctx)
			if err != nil && ctx.Err() == nil {
				c.Log.Warn("Cannot discover the cluster's kinds", "err", err)
			}
			limit := slowestRediscovery
			if err != nil || len(k.undiscovered) > 0 {
				limit = slowestGroupRetry
			}
			due.Reset(min(pause, limit))
			pause = min(4*pause, limit)
		}
	}
}

// Rediscover returns the catalog as discovery has it now.
func (c *Cache) Rediscover(ctx context.Context) (Catalog, error) {
	answer := make(chan error, 1)
	select {
	case c.latestCatalog().source.requests <- answer:
		err := <-answer
		return c.latestCatalog().Catalog, err
	case <-ctx.Done():
		return Catalog{}, ctx.Err()
	}
}

// discover fails only if it learns nothing. Groups that do not answer go into the catalog.
func (k *discoverer) discover(ctx context.Context) error {
	limited, cancel := context.WithTimeout(ctx, apiclient.RequestTimeout)
	defer cancel()
	lists, err := k.discovery.ServerPreferredResourcesWithContext(limited)
	failed, partial := discovery.GroupDiscoveryFailedErrorGroups(err)
	if err != nil && !partial {
		return err
	}
	undiscovered := map[schema.GroupVersion]string{}
	for version, cause := range failed {
		// The first cause stays: one that is worded differently each time would wake every subscriber.
		undiscovered[version] = cmp.Or(k.undiscovered[version], cause.Error())
	}
	k.undiscovered = undiscovered
	wanted, unlistable := deletable(lists)
	k.unlistable = unlistable
	for name, t := range k.served {
		// A group that does not answer may still have its objects, so its tables stay.
		watchable, served := wanted[t.discovered]
		if (!served || watchable != t.watchable) && failed[t.discovered.GroupVersion()] == nil {
			t.close()
			delete(k.served, name)
		}
	}
	for resource, watchable := range wanted {
		if _, known := k.served[resource.GroupResource()]; !known {
			k.served[resource.GroupResource()] = k.open(ctx, resource, watchable)
		}
	}
	k.publish()
	return nil
}

// deletable picks the resources whose objects can be deleted. For those with a list it says whether they have a watch.
func deletable(lists []*metav1.APIResourceList) (watchable map[object.Resource]bool, unlistable []object.Resource) {
	watchable = map[object.Resource]bool{}
	for _, served := range lists {
		version, err := schema.ParseGroupVersion(served.GroupVersion)
		if err != nil {
			continue
		}
		for _, r := range served.APIResources {
			resource := object.Resource{
				GroupVersionResource: version.WithResource(r.Name), Kind: r.Kind, Namespaced: r.Namespaced,
			}
			switch verbs := sets.New(r.Verbs...); {
			case uncatalogued.Has(resource.String()):
			case verbs.HasAll("list", "delete"):
				watchable[resource] = verbs.Has("watch")
			case verbs.HasAll("delete", "deletecollection"):
				unlistable = append(unlistable, resource)
			}
		}
	}
	slices.SortFunc(unlistable, compareResources)
	return watchable, unlistable
}

func compareResources(a, b object.Resource) int { return cmp.Compare(a.String(), b.String()) }

func (k *discoverer) open(ctx context.Context, resource object.Resource, watchable bool) servedTable {
	ctx, cancel := context.WithCancel(ctx)
	tables, opened := k.cache.open(resource, !watchable, func(t *Table) {
		if watchable {
			k.cache.follow(ctx, t, nil)
		} else {
			k.cache.poll(ctx, t)
		}
	})
	t := tables[0]
	k.cache.feeds.Go(func() {
		select {
		case <-t.synced:
			signal(k.synced)
		case <-ctx.Done():
		}
	})
	if extensionResources.Has(resource.String()) {
		t.Observe(func(object.Object) {}, func(_, _ object.Object, _ uint64) { signal(k.extensionChanged) })
	}
	return servedTable{t, resource, watchable, func() {
		cancel()
		if opened { // else a controller declared it, and it stays
			k.cache.drop(t)
		}
	}}
}

func (k *discoverer) publish() {
	next := &catalogEntry{source: k}
	next.Unlistable, next.Undiscovered, next.Edition = k.unlistable, k.undiscovered, k.Edition
	byName := func(a, b schema.GroupResource) int { return cmp.Compare(a.String(), b.String()) }
	for _, name := range slices.SortedFunc(maps.Keys(k.served), byName) {
		t := k.served[name].Table
		if t.IsSynced() {
			next.Cached, next.tables = append(next.Cached, t.resource), append(next.tables, t)
		} else {
			next.Unreadable = append(next.Unreadable, t.resource)
		}
	}
	last := k.published
	if last != nil && reflect.DeepEqual(last.Catalog, next.Catalog) && slices.Equal(last.tables, next.tables) {
		return
	}
	k.Edition++
	next.Edition, next.ResourceVersion = k.Edition, strconv.Itoa(k.Edition)
	k.published = next
	k.cache.catalog[0].replace([]object.Object{next}, 0)
}
