package apiserver

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	dto "github.com/prometheus/client_model/go"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	endpointmetrics "k8s.io/apiserver/pkg/endpoints/metrics"
	"k8s.io/apiserver/pkg/server/healthz"
	"k8s.io/apiserver/pkg/server/mux"
	"k8s.io/apiserver/pkg/server/routes"
	"k8s.io/component-base/metrics/legacyregistry"

	"github.com/setpoint/setpoint/internal/api/identities"
)

// probeTimeout is how long a probe waits for etcd.
const probeTimeout = 3 * time.Second

// routeHealth serves what the server says about itself: its health, version, metrics and paths.
func (s *Server) routeHealth(router *mux.PathRecorderMux) {
	// Probes and runbooks know the check of the store as etcd.
	store := healthz.NamedCheck("etcd", func(*http.Request) error {
		return s.Stored(corev1.Resource("namespaces")).ReadinessCheck()
	})
	current := healthz.NamedCheck("etcd", func(req *http.Request) error {
		ctx, cancel := context.WithTimeout(req.Context(), probeTimeout)
		defer cancel()
		return cmp.Or(store.Check(req), s.config.Store.CatchUp(ctx))
	})
	shutdown := healthz.NamedCheck("shutdown", func(*http.Request) error { return s.running.Err() })
	healthz.InstallPathHandler(router, "/healthz", healthz.PingHealthz, current)
	healthz.InstallPathHandler(router, "/livez", healthz.PingHealthz, store) // a restart would not bring etcd back
	healthz.InstallPathHandler(router, "/readyz", healthz.PingHealthz, current, shutdown)

	s.handleDocument(router, "/version", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if s.config.Nodes != nil && !s.config.Nodes.StandIn(nil) {
			w.Header().Set(identities.StandInHeader, "false")
		}
		responsewriters.WriteRawJSON(http.StatusOK, s.config.Features.Info(), w)
	}))
	// Requests are counted from the start, for all the clusters of a process together.
	endpointmetrics.Register()
	router.Handle("/metrics", s.lazily(s.metrics))
	routes.Profiling{}.Install(router)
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

func (s *Server) metrics() (http.Handler, error) {
	if s.config.Metrics == nil {
		return legacyregistry.Handler(), nil
	}
	// The libraries' own queues would bring other descriptions of the same names, which fails a scrape.
	libraries := prometheus.GathererFunc(func() ([]*dto.MetricFamily, error) {
		families, err := legacyregistry.DefaultGatherer.Gather()
		return slices.DeleteFunc(
			families, func(f *dto.MetricFamily) bool { return strings.HasPrefix(f.GetName(), "workqueue_") }), err
	})
	return promhttp.HandlerFor(prometheus.Gatherers{libraries, s.config.Metrics}, promhttp.HandlerOpts{}), nil
}
