// Package extension serves the APIs that users add: custom resources and aggregated servers. It decides
// which of them answers a path, and what discovery and OpenAPI say about them.
//
// Every answer is derived from the stored CustomResourceDefinitions and APIServices at the time of the
// request. So nothing lags behind them, and a cluster that has none pays for none.
package extension

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	crdclient "k8s.io/apiextensions-apiserver/pkg/client/clientset/clientset/typed/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/util/webhook"
	"k8s.io/client-go/rest"
	"k8s.io/kube-aggregator/pkg/apis/apiregistration"
	serviceclient "k8s.io/kube-aggregator/pkg/client/clientset_generated/clientset/typed/apiregistration/v1"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/base/pki"
)

// Config is what the API server provides to its extensions.
type Config struct {
	Env        *registry.Env
	ConfigMaps *registry.Storage[*corev1.ConfigMap]
	// BuiltIn are the group versions that the server answers already. No extension replaces them.
	BuiltIn   []schema.GroupVersion
	StandIns  []StandIn
	Loopback  *rest.Config
	Admission admission.Interface
	// NotFound answers the paths that no extension serves.
	NotFound http.Handler

	Services webhook.ServiceResolver
	// IsStoodIn recognises the error of Services for a server that simulated Pods stand in for.
	IsStoodIn       func(error) bool
	WebhookServices webhook.ServiceResolver
	WebhookClients  webhook.AuthenticationInfoResolverWrapper
	Dial            func(ctx context.Context, network, address string) (net.Conn, error)
	// FrontProxy proves to aggregated servers that the identity headers come from this server.
	FrontProxy  func() (pki.FrontProxy, error)
	ClientCAPEM []byte

	RequestTimeout, MinWatchTimeout time.Duration
	MaxRequestBytes                 int64
	Log                             *slog.Logger
}

// An API serves the custom resources and aggregated APIs of one server.
//
// Definitions and remotes are caches of what is derived from the stored CRDs and APIServices. Each lookup reads the
// store and brings the entry up to date in one critical section of mu, so an older state never replaces a newer one.
// Under mu the store is only read, and no request is made. No commit takes mu, since triggers only signal a channel.
// Requests use the entry that they got with no lock held: a definition never changes, and a remote only in its atomic
// probeResult.
//
// Run has one goroutine that writes the conditions of CRDs and the local APIServices, one for each aggregated server,
// one for each CRD that is being deleted, and one for the authentication ConfigMap.
type API struct {
	config        Config
	crdClient     crdclient.CustomResourceDefinitionInterface
	serviceClient serviceclient.APIServiceInterface
	serviceStore  *apiServiceStore

	mu          sync.Mutex
	definitions map[string]*definition // by name
	remotes     map[string]*remote     // by the APIService's name
}

// New returns the extensions, and the handlers of the two kinds that declare them.
func New(config Config) (*API, []Group, error) {
	crds, err := crdclient.NewForConfig(config.Loopback)
	if err != nil {
		return nil, nil, err
	}
	services, err := serviceclient.NewForConfig(config.Loopback)
	if err != nil {
		return nil, nil, err
	}
	a := &API{
		config: config, crdClient: crds.CustomResourceDefinitions(), serviceClient: services.APIServices(),
		definitions: map[string]*definition{}, remotes: map[string]*remote{},
	}
	groups, err := a.openKinds()
	for _, group := range groups {
		a.config.BuiltIn = append(a.config.BuiltIn, group.Version)
	}
	return a, groups, err
}

// ServeHTTP answers a request under /apis/GROUP that no built-in group version has claimed.
func (a *API) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	info, _ := request.RequestInfoFrom(req.Context())
	version, exact := parsePath(req.URL.Path)
	switch remote, standIn := a.remote(version), a.standIn(version); {
	case remote != nil:
		remote.ServeHTTP(w, req)
	case standIn != nil:
		standIn.ServeHTTP(w, req)
	case info.IsResourceRequest:
		a.serveCustom(w, req, info)
	case !exact:
		a.config.NotFound.ServeHTTP(w, req)
	case version.Version == "":
		a.serveGroup(w, req, version.Group)
	default:
		a.serveVersion(w, req, version)
	}
}

// Start creates the objects that every cluster has.
func (a *API) Start(ctx context.Context) error {
	var steps errgroup.Group // at once, to share a commit
	steps.Go(func() error { return a.registerBuiltIn(ctx) })
	steps.Go(func() error {
		_, err := a.publishAuthentication(ctx, &registry.RepairBackOff{})
		return err
	})
	return steps.Wait()
}

// Run keeps the status of CRDs and APIServices up to date until the context ends.
func (a *API) Run(ctx context.Context) {
	var workers sync.WaitGroup
	defer workers.Wait()
	defer a.closeIdleConnections()
	workers.Go(func() {
		var backOff registry.RepairBackOff
		a.config.Env.Repeat(ctx, "Cannot publish "+authenticationName,
			func() (time.Duration, error) { return a.publishAuthentication(ctx, &backOff) },
			registry.Trigger{
				Resource: corev1.Resource("configmaps"), Namespace: metav1.NamespaceSystem, Name: authenticationName,
			},
			registry.Trigger{Resource: corev1.Resource("namespaces"), Name: metav1.NamespaceSystem})
	})
	cleaners, monitors := jobRunner{ctx: ctx, running: &workers}, jobRunner{ctx: ctx, running: &workers}
	a.config.Env.Repeat(ctx, "Cannot update the API's extensions", func() (time.Duration, error) {
		monitors.sync(a.monitors())
		cleaners.sync(a.cleaners())
		return registry.Never, errors.Join(a.updateConditions(ctx), a.registerLocal(ctx))
	}, registry.Trigger{Resource: apiextensions.Resource("customresourcedefinitions")},
		registry.Trigger{Resource: apiregistration.Resource("apiservices")})
}

// ignoreLostRace drops the error of a write that lost to another. The other write triggers a new attempt.
func ignoreLostRace(err error) error {
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) || apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}
