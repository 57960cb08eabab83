package extension

import (
	"net/http"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/kube-aggregator/pkg/apis/apiregistration"
)

// A StandIn serves a group version in the server's process, until an APIService claims the group.
// It has no APIService itself, so that installing the real thing meets no conflict.
type StandIn struct {
	Version   schema.GroupVersion
	Resources func() []metav1.APIResource
	// Handler gets the authorized requests under the version's path.
	Handler http.Handler
	// Offered says whether it has anything to serve just now.
	Offered func() bool
}

// standInPriority is last, so that a short name such as "pods" means the built-in kind.
var standInPriority = priority{100, 100}

func (a *API) standsIn(s StandIn) bool {
	claims := func(service *apiregistration.APIService) bool { return service.Spec.Group == s.Version.Group }
	return s.Offered() && !slices.ContainsFunc(a.apiServices(), claims)
}

// standIn returns the handler that stands in for a group version, or nil.
func (a *API) standIn(version schema.GroupVersion) http.Handler {
	for _, s := range a.config.StandIns {
		if s.Version == version && a.standsIn(s) {
			return s.Handler
		}
	}
	return nil
}
