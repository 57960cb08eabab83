package apiserver

import (
	"net/http"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	endpointmetrics "k8s.io/apiserver/pkg/endpoints/metrics"
	"k8s.io/apiserver/pkg/server/healthz"
	"k8s.io/apiserver/pkg/server/mux"
	"k8s.io/component-base/metrics/legacyregistry"

	"github.com/setpoint/setpoint/internal/version"
)

// routeStatus serves what the server says about itself: its health, version, metrics and paths.
func (s *Server) routeStatus(router *mux.PathRecorderMux) {
	// Probes and runbooks know the check of the store as etcd.
	store := healthz.NamedCheck("etcd", func(*http.Request) error { return s.Stored(corev1.Resource("namespaces")).ReadinessCheck() })
	shutdown := healthz.NamedCheck("shutdown", func(*http.Request) error { return s.running.Err() })
	healthz.InstallPathHandler(router, "/healthz", healthz.PingHealthz, store)
	healthz.InstallPathHandler(router, "/livez", healthz.PingHealthz, store)
	healthz.InstallPathHandler(router, "/readyz", healthz.PingHealthz, store, shutdown)

	s.handleDocument(router, "/version", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		responsewriters.WriteRawJSON(http.StatusOK, version.Kubernetes(), w)
	}))
	// Requests are counted from the start, for all the clusters of a process together.
	endpointmetrics.Register()
	router.Handle("/metrics", s.lazily(func() (http.Handler, error) { return legacyregistry.Handler(), nil }))
	router.UnlistedHandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
		paths := router.ListedPaths()
		for _, group := range s.extended.Groups() {
			paths = append(paths, "/apis/"+group.Name)
			for _, v := range group.Versions {
				paths = append(paths, "/apis/"+v.GroupVersion)
			}
		}
		slices.Sort(paths)
		responsewriters.WriteRawJSON(http.StatusOK, metav1.RootPaths{Paths: slices.Compact(paths)}, w)
	})
}
