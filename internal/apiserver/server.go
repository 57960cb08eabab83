// Package apiserver serves the Kubernetes API: it authenticates and authorizes each request, and routes it to a
// handler. filters.go lists what a request passes on the way.
//
// It is assembled from k8s.io/apiserver's handlers and filters rather than from its GenericAPIServer, so that routes
// and schemas are built on first use and an idle server runs no timers.
//
// Its parts are subpackages:
//
//	resources      the built-in kinds, one folder for each API group; a new kind goes here
//	admission      the admission plugins, one file each; a new plugin goes here
//	registry       what all kinds have in common
//	auth           authenticators and authorizers
//	extension      custom resources and aggregated APIs
//	unknownfields  the fields that came after the cluster's version
//	openapi        the schemas of the built-in kinds
//	fieldowners    managedFields on the fast path
//	overload       how many requests each user may run
//	limits         refusing small requests that would cost much
//	tracerecorder  who changed what, and because of what
package apiserver

import (
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"sync"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/extension"
	"github.com/setpoint/setpoint/internal/apiserver/overload"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/tracerecorder"
	"github.com/setpoint/setpoint/internal/storage/store"
)

// Config is what a Server is made from.
type Config struct {
	Store *store.Store
	// Features are those of the version of Kubernetes that the server is.
	Features features.Set
	// Ignored are the APIs that it starts without, although the features ask for them.
	Ignored features.Ignored
	// Address is the HOST:PORT that discovery tells clients.
	Address string
	// Dial connects to webhooks and aggregated servers. The default uses the network.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
	Log  *slog.Logger

	// Nodes answers for the containers of Pods.
	Nodes registry.Nodes
	// StandIns optionally makes the APIs that are derived from the stored objects.
	StandIns func(registry.Cache) []extension.StandIn

	// Backup writes a backup of the cluster.
	Backup func(io.Writer) error
	// Trace optionally records the writes.
	Trace *tracerecorder.Recorder
	// Metrics are optional, and are served with the server's own.
	Metrics prometheus.Gatherer

	Identity    IdentityConfig
	Admission   AdmissionConfig
	Audit       AuditConfig
	FlowControl FlowControlConfig
	Ranges      registry.ServiceRanges
	Hooks
}

// A Server is an http.Handler for the whole API. It opens no socket itself.
type Server struct {
	*builtIn
	config     Config
	storage    *embeddedStorage
	admission  admission.Interface
	groups     []*servedGroup
	hidden     []*servedGroup  // the groups that have hidden routes, with all their routes
	routes     registry.Routes // of all groups, as in "apps/v1/deployments/scale"
	handler    http.Handler
	requests   *requestTracker
	limiter    *overload.Limiter
	flowRules  flowRules
	env        *registry.Env
	loopback   *rest.Config // the server's own client
	fastRoutes map[fastRouteKey]*fastRoute
	identity
	extensions

	running    context.Context // ends when Close begins
	stop       context.CancelFunc
	background sync.WaitGroup // what Close waits for
}

// New opens the built-in kinds on the store, and creates what every cluster starts with.
func New(ctx context.Context, config Config) (*Server, error) {
	prepareLibraries()
	builtIn, err := loadBuiltIn(config.Features)
	if err != nil {
		return nil, err
	}
	s := &Server{builtIn: builtIn, config: config, storage: newEmbeddedStorage(config, builtIn.scheme), requests: newRequestTracker()}
	s.running, s.stop = context.WithCancel(logr.NewContextWithSlogLogger(context.Background(), config.Log))
	for _, step := range []func() error{
		s.setUpEnv, s.setUpIdentity, s.openKinds, s.setUpAdmission, s.setUpExtensions, s.setUpFastPath,
		s.setUpFlowControl, s.startAudit,
	} {
		if err := step(); err != nil {
			s.Close()
			return nil, err
		}
	}
	s.handler = s.withFilters(s.withFeatures(s.newRouter()))
	if err := s.env.Start(ctx); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Server) setUpEnv() error {
	s.loopback = s.InProcess(&user.DefaultInfo{Name: user.APIServerUser, Groups: []string{user.SystemPrivilegedGroup}})
	s.loopback.UserAgent = "kube-apiserver"
	client, err := kubernetes.NewForConfig(s.loopback)
	s.env = &registry.Env{
		Features: s.config.Features, Scheme: s.scheme, Codecs: s.codecs, Storage: s.storage.options,
		Cache: s.storage, Client: client, Address: s.config.Address,
		Nodes: s.config.Nodes, Ranges: s.config.Ranges, Shared: s.config.Store.IsShared(),
	}
	return err
}

// Advertise makes this replica the endpoint of the Service default/kubernetes. A server that has its store
// to itself has done so when it started.
func (s *Server) Advertise(ctx context.Context) error { return s.env.Advertise(ctx) }

// ServeHTTP answers a request.
func (s *Server) ServeHTTP(w http.ResponseWriter, req *http.Request) { s.handler.ServeHTTP(w, req) }

// Close ends all requests and background work, and waits for them. The store stays open.
func (s *Server) Close() {
	s.stop()
	s.requests.close()
	s.background.Wait()
}
