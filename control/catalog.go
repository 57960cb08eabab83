package control

import (
	"cmp"
	"context"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/discovery"
)

// A Catalog is what the cluster serves that can be deleted, apart from Events.
type Catalog struct {
	// Kinds are cached, and sorted by resource. One that cannot be watched is listed every 30 s.
	Kinds []Kind[Object]
	// Unreadable kinds are served but not cached: not yet, or because listing them fails.
	Unreadable []Kind[Object]
	// Unlistable kinds have no list at all. Their objects can be reached only by name, or by [Kind.DeleteAll].
	Unlistable []Kind[Object]
	// Undiscovered holds the error of each group version whose kinds are unknown.
	Undiscovered map[schema.GroupVersion]string

	edition int
}

// Catalog returns the kinds that are served. It needs AnyKind in For or Uses, for whichever verb.
func (v View) Catalog() Catalog {
	h := v.pass.handle
	if !h.uses.hasAnyKind() {
		panic(h.uses.check(watchVerb, anyResource, ""))
	}
	if v.pass.consulted != nil {
		return discoveredCatalog(v.pass.consulted)
	}
	return h.cache.catalog.get(objectKey{}, v.pass.reader, nil).(*catalogObject).Catalog
}

// All returns the kinds that have a list, readable or not.
func (c Catalog) All() []Kind[Object] { return slices.Concat(c.Kinds, c.Unreadable) }

// Find returns the kind that an owner reference names, in whichever version is cached.
// It finds no kind that is unreadable.
func (c Catalog) Find(reference metav1.OwnerReference) (Kind[Object], bool) {
	for _, k := range c.Kinds {
		if k.isNamedBy(reference) {
			return k, true
		}
	}
	return Kind[Object]{}, false
}

// Served returns a kind, readable or not, in whichever version the server prefers.
func (c Catalog) Served(kind schema.GroupKind) (Kind[Object], error) {
	for _, kinds := range [][]Kind[Object]{c.Kinds, c.Unreadable} {
		for _, k := range kinds {
			if k.Kind == kind.Kind && k.Group == kind.Group {
				return k, nil
			}
		}
	}
	return Kind[Object]{}, &meta.NoKindMatchError{GroupKind: kind}
}

// A catalogObject lets a Catalog live in a table.
type catalogObject struct {
	metav1.PartialObjectMetadata
	Catalog
	tables []*table // those of Kinds
	source *cataloguer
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
	extenders = sets.New("customresourcedefinitions.apiextensions.k8s.io", "apiservices.apiregistration.k8s.io")
	// Events outnumber all else, and no plan goes by them.
	uncatalogued = sets.New("events", "events.events.k8s.io")
)

// A cataloguer keeps a table for everything that discovery lists.
type cataloguer struct {
	cache     *cache
	discovery discovery.DiscoveryInterfaceWithContext
	extended  chan struct{}     // something that extends the API has changed
	synced    chan struct{}     // a table has become readable
	asked     chan chan<- error // a check wants to hear when discovery has been asked again

	served       map[schema.GroupResource]servedTable
	unlistable   []Kind[Object]
	undiscovered map[schema.GroupVersion]string
	published    *catalogObject
	edition      int
}

type servedTable struct {
	*table
	discovered Resource // differs from the table's if a controller declared another version
	watchable  bool
	close      func()
}

func (c *cache) followDiscovery(ctx context.Context, client discovery.DiscoveryInterfaceWithContext) {
	k := &cataloguer{
		cache: c, discovery: client, served: map[schema.GroupResource]servedTable{},
		extended: make(chan struct{}, 1), synced: make(chan struct{}, 1), asked: make(chan chan<- error),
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
		case <-k.extended:
			hurry()
		case <-k.synced:
			k.publish()
		case answer := <-k.asked:
			failing := len(k.undiscovered)
			answer <- k.discover(ctx)
			if len(k.undiscovered) > failing {
				hurry()
			}
		case <-due.C:
			err := k.discover(ctx)
			if err != nil && ctx.Err() == nil {
				c.log.Warn("Cannot discover the cluster's kinds", "err", err)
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

// rediscover returns the catalog as discovery has it now.
func (c *cache) rediscover(ctx context.Context) (Catalog, error) {
	published := func() *catalogObject { return c.catalog.peek(objectKey{}).(*catalogObject) }
	answer := make(chan error, 1)
	select {
	case published().source.asked <- answer:
		err := <-answer
		return published().Catalog, err
	case <-ctx.Done():
		return Catalog{}, ctx.Err()
	}
}

// discover fails only if it learns nothing. Groups that do not answer go into the catalog.
func (k *cataloguer) discover(ctx context.Context) error {
	limited, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	lists, err := k.discovery.ServerPreferredResourcesWithContext(limited)
	failed, partial := discovery.GroupDiscoveryFailedErrorGroups(err)
	if err != nil && !partial {
		return err
	}
	undiscovered := map[schema.GroupVersion]string{}
	for version, cause := range failed {
		// The first cause stays: one that is worded differently each time would wake every reader.
		undiscovered[version] = cmp.Or(k.undiscovered[version], cause.Error())
	}
	k.undiscovered = undiscovered
	wanted, unlistable := collectable(lists)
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

// collectable picks the resources whose objects can be deleted. For those with a list it says whether they have a watch.
func collectable(lists []*metav1.APIResourceList) (watchable map[Resource]bool, unlistable []Kind[Object]) {
	watchable = map[Resource]bool{}
	for _, served := range lists {
		version, err := schema.ParseGroupVersion(served.GroupVersion)
		if err != nil {
			continue
		}
		for _, r := range served.APIResources {
			resource := Resource{version.WithResource(r.Name), r.Kind, r.Namespaced}
			switch verbs := sets.New(r.Verbs...); {
			case uncatalogued.Has(resource.String()):
			case verbs.HasAll("list", "delete"):
				watchable[resource] = verbs.Has("watch")
			case verbs.HasAll("delete", "deletecollection"):
				unlistable = append(unlistable, Kind[Object]{Resource: resource})
			}
		}
	}
	slices.SortFunc(unlistable, compareKinds)
	return watchable, unlistable
}

func compareKinds(a, b Kind[Object]) int { return cmp.Compare(a.String(), b.String()) }

func (k *cataloguer) open(ctx context.Context, resource Resource, watchable bool) servedTable {
	ctx, cancel := context.WithCancel(ctx)
	t, opened := k.cache.open(resource, !watchable, func(t *table) {
		if watchable {
			k.cache.follow(ctx, t, nil)
		} else {
			k.cache.poll(ctx, t)
		}
	})
	k.cache.feeds.Go(func() {
		select {
		case <-t.synced:
			signal(k.synced)
		case <-ctx.Done():
		}
	})
	if extenders.Has(resource.String()) {
		t.observe(func(Object) {}, func(_, _ Object) { signal(k.extended) })
	}
	return servedTable{t, resource, watchable, func() {
		cancel()
		if opened { // else a controller declared it, and it stays
			k.cache.drop(t)
		}
	}}
}

func (k *cataloguer) publish() {
	next := &catalogObject{Catalog: Catalog{Unlistable: k.unlistable, Undiscovered: k.undiscovered, edition: k.edition}, source: k}
	byName := func(a, b schema.GroupResource) int { return cmp.Compare(a.String(), b.String()) }
	for _, name := range slices.SortedFunc(maps.Keys(k.served), byName) {
		t := k.served[name].table
		if kind := (Kind[Object]{Resource: t.resource}); t.isSynced() {
			next.Kinds, next.tables = append(next.Kinds, kind), append(next.tables, t)
		} else {
			next.Unreadable = append(next.Unreadable, kind)
		}
	}
	if last := k.published; last != nil && reflect.DeepEqual(last.Catalog, next.Catalog) && slices.Equal(last.tables, next.tables) {
		return
	}
	k.edition++
	next.edition, next.ResourceVersion = k.edition, strconv.Itoa(k.edition)
	k.published = next
	k.cache.catalog.Reset([]Object{next}, 0)
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
