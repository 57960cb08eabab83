package apiserver

import (
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// equivalentResources tells admission which built-in resources show the same objects: those that share
// their storage. The library keeps such a registry for each custom resource itself.
type equivalentResources struct {
	runtime.EquivalentResourceRegistry
	groups []*servedGroup
}

func (s *Server) newEquivalentResources() *equivalentResources {
	return &equivalentResources{groups: s.groups, EquivalentResourceRegistry: runtime.NewEquivalentResourceRegistryWithIdentity(
		func(resource schema.GroupResource) string {
			if stored := s.Stored(resource); stored != nil {
				return stored.Prefix()
			}
			return "/" + resource.Resource + "/" // a view has the usual prefix of what it shows
		})}
}

// EquivalentResourcesFor first installs the groups that may hold an equivalent, since that registers them.
func (e *equivalentResources) EquivalentResourcesFor(
	resource schema.GroupVersionResource, subresource string,
) []schema.GroupVersionResource {
	for _, g := range e.groups {
		if g.routes[resource.Resource] != nil {
			_, _ = g.install() // a failure is reported to the group's own requests
		}
	}
	return e.EquivalentResourceRegistry.EquivalentResourcesFor(resource, subresource)
}
