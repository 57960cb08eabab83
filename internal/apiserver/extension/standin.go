package extension

import (
	"net/http"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/discovery"
	"k8s.io/kube-aggregator/pkg/apis/apiregistration"
)

// A StandIn serves a group version in the server's process, until an APIService claims the group for a
// server that is not simulated. It has no APIService itself, so that installing the real thing meets no conflict.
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
	claims := func(service *apiregistration.APIService) bool {
		return service.Spec.Group == s.Version.Group && !a.remote(versionOf(service)).isSimulated()
	}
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

// isSimulated reports whether simulated Pods stood in for the server at its last probe. The remote may be nil.
func (r *remote) isSimulated() bool {
	if r == nil {
		return false
	}
	last := r.probeResult.Load()
	return last != nil && last.simulated
}

// serveSimulated answers for a server that simulated Pods stand in for. It has no resources, unless a StandIn has some.
func (r *remote) serveSimulated(w http.ResponseWriter, req *http.Request) {
	_, exact := parsePath(req.URL.Path)
	switch standIn := r.api.standIn(r.version); {
	case standIn != nil:
		standIn.ServeHTTP(w, req)
	case exact:
		none := discovery.APIResourceListerFunc(func() []metav1.APIResource { return []metav1.APIResource{} })
		discovery.NewAPIVersionHandler(r.api.config.Env.Codecs, r.version, none).ServeHTTP(w, req)
	default:
		r.api.writeError(w, req, &apierrors.StatusError{ErrStatus: metav1.Status{
			Status: metav1.StatusFailure, Code: http.StatusNotFound, Reason: metav1.StatusReasonNotFound,
			Message: r.version.String() + " has no resources, because only simulated Pods serve it",
		}})
	}
}
