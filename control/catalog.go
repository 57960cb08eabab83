package control

import (
	"slices"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/setpoint/setpoint/internal/engine/cache"
	"github.com/setpoint/setpoint/internal/engine/object"
)

// A Catalog is the kinds that the cluster serves and that can be deleted, apart from Events. It is shared, and must not
// be changed.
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

// Catalog returns the kinds that are served. It needs [AnyKind] in For or Uses, for whichever verb.
func (v View) Catalog() Catalog { return v.catalogs.typed(v.reconcile.Catalog()) }

// A catalogMemo keeps the latest conversion of a catalog, which a plan of all kinds asks for in each reconcile. Workers
// that race to fill it only repeat the work.
type catalogMemo struct{ latest atomic.Pointer[typedCatalog] }

type typedCatalog struct {
	Catalog
	source *cache.Catalog
}

func (m *catalogMemo) typed(source *cache.Catalog) Catalog {
	if latest := m.latest.Load(); latest != nil && latest.source == source {
		return latest.Catalog
	}
	catalog := Catalog{
		Kinds: kindsOf(source.Cached), Unreadable: kindsOf(source.Unreadable), Unlistable: kindsOf(source.Unlistable),
		Undiscovered: source.Undiscovered, edition: source.Edition,
	}
	m.latest.Store(&typedCatalog{catalog, source})
	return catalog
}

func kindsOf(resources []Resource) (kinds []Kind[Object]) {
	for _, resource := range resources {
		kinds = append(kinds, Kind[Object]{Resource: resource})
	}
	return kinds
}

// All returns the kinds that have a list, readable or not.
func (c Catalog) All() []Kind[Object] { return slices.Concat(c.Kinds, c.Unreadable) }

// Find returns the kind that an owner reference names, in whichever version is cached.
// It finds no kind that is unreadable.
func (c Catalog) Find(reference metav1.OwnerReference) (Kind[Object], bool) {
	for _, k := range c.Kinds {
		if object.IsNamedBy(k.Resource, reference) {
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
