package standalone

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/endpoints/filters"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/server/dynamiccertificates"
	"k8s.io/apiserver/pkg/server/healthz"
	"k8s.io/apiserver/pkg/server/mux"
	"k8s.io/apiserver/pkg/server/routes"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/internal/base/delegatedauth"
	"github.com/setpoint/setpoint/internal/base/pki"
	"github.com/setpoint/setpoint/internal/engine/leaderelection"
)

// Serving says where the process answers probes and scrapes.
type Serving struct {
	Address net.IP
	// Port is 0 for nowhere.
	Port int
	// CertFile and KeyFile default to a certificate that nobody has signed.
	CertFile, KeyFile string
	MinTLSVersion     uint16
	CipherSuites      []uint16
	// ClientCAFile defaults to what the cluster publishes.
	ClientCAFile string
	// Authentication and Authorization are the clusters that review tokens and access. Each defaults to the one that
	// the controllers run against.
	Authentication, Authorization *rest.Config
	// OpenPaths need no authorization. One that ends in * stands for all that begin so.
	OpenPaths []string
	Profiling bool
}

const authenticationConfigMap = "extension-apiserver-authentication"

func (o Options) serve(metrics prometheus.Gatherer, unmet func() error, uncached func() []string) (stop func(), err error) {
	s := o.Serving
	if s.Port == 0 {
		return func() {}, nil
	}
	certificate, err := s.certificate()
	if err != nil {
		return nil, fmt.Errorf("cannot use the serving certificate: %w", err)
	}
	handler, clientCAs, err := o.withAuth(o.router(metrics, unmet, uncached))
	if err != nil {
		return nil, err
	}
	address := net.JoinHostPort(s.Address.String(), strconv.Itoa(s.Port))
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("cannot serve probes and metrics (%w): choose another --secure-port, or 0 for none", err)
	}
	server := &http.Server{
		Handler: handler, ReadHeaderTimeout: 30 * time.Second, IdleTimeout: 90 * time.Second,
		ErrorLog: slog.NewLogLogger(o.Log.Handler(), slog.LevelDebug),
		TLSConfig: &tls.Config{
			MinVersion: cmp.Or(s.MinTLSVersion, tls.VersionTLS12), CipherSuites: s.CipherSuites,
			Certificates: []tls.Certificate{certificate}, ClientAuth: tls.RequestClientCert,
		},
	}
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { clientCAs.Run(ctx, 1) })
	running.Go(func() {
		if err := server.ServeTLS(listener, "", ""); !errors.Is(err, http.ErrServerClosed) {
			o.Log.Error("Probes and metrics are no longer served", "err", err)
		}
	})
	o.Log.Info("Serving probes and metrics", "url", "https://"+address)
	return func() { cancel(); _ = server.Close(); running.Wait() }, nil
}

func (s Serving) certificate() (tls.Certificate, error) {
	if s.CertFile+s.KeyFile != "" {
		return tls.LoadX509KeyPair(s.CertFile, s.KeyFile)
	}
	text, err := pki.NewAuthority()
	if err != nil {
		return tls.Certificate{}, err
	}
	authority, err := pki.LoadAuthority(text)
	if err != nil {
		return tls.Certificate{}, err
	}
	return authority.Serving("localhost", "127.0.0.1", "::1")
}

func (o Options) router(metrics prometheus.Gatherer, unmet func() error, uncached func() []string) http.Handler {
	leading := healthz.NamedCheck("leaderElection", func(*http.Request) (err error) {
		for _, candidate := range []*leaderelection.Candidate{o.Elections.Manager, o.Elections.Scheduler} {
			if candidate != nil {
				err = errors.Join(err, candidate.Check())
			}
		}
		return err
	})
	cached := healthz.NamedCheck("cache", func(*http.Request) error {
		if missing := uncached(); len(missing) > 0 {
			return errors.New("not read yet: " + strings.Join(missing, ", "))
		}
		return nil
	})
	complete := healthz.NamedCheck("controllers", func(*http.Request) error { return unmet() })
	router := mux.NewPathRecorderMux("setpoint")
	healthz.InstallPathHandler(router, "/healthz", healthz.PingHealthz, leading)
	healthz.InstallPathHandler(router, "/livez", healthz.PingHealthz, leading)
	healthz.InstallPathHandler(router, "/readyz", healthz.PingHealthz, leading, cached, complete)
	router.Handle("/metrics", promhttp.HandlerFor(metrics, promhttp.HandlerOpts{}))
	if o.Serving.Profiling {
		routes.Profiling{}.Install(router)
	}
	return router
}

// A caSource keeps the authorities of clients current while it runs.
type caSource interface {
	dynamiccertificates.CAContentProvider
	dynamiccertificates.ControllerRunner
}

// withAuth delegates authentication and authorization to the cluster.
func (o Options) withAuth(router http.Handler) (http.Handler, caSource, error) {
	s := o.Serving
	identities, identitiesErr := kubernetes.NewForConfig(cmp.Or(s.Authentication, o.Cluster))
	rights, rightsErr := kubernetes.NewForConfig(cmp.Or(s.Authorization, o.Cluster))
	if err := errors.Join(identitiesErr, rightsErr); err != nil {
		return nil, nil, err
	}
	var clientCAs caSource
	var err error
	if s.ClientCAFile != "" {
		clientCAs, err = dynamiccertificates.NewDynamicCAContentFromFile("client-ca", s.ClientCAFile)
	} else {
		clientCAs, err = dynamiccertificates.NewDynamicCAFromConfigMapController("client-ca", metav1.NamespaceSystem,
			authenticationConfigMap, "client-ca-file", identities)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("cannot use the CA of clients: %w", err)
	}
	authenticator, authenticatorErr := delegatedauth.Authenticator(identities, clientCAs, true)
	authorizer, authorizerErr := delegatedauth.Authorizer(rights)
	guarded := filters.WithAuthentication(filters.WithAuthorization(router, authorizer, scheme.Codecs), authenticator,
		filters.Unauthorized(scheme.Codecs), nil, nil)
	return filters.WithRequestInfo(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if s.isOpen(req.URL.Path) { // a probe must get its answer while the API server is down
			router.ServeHTTP(w, req)
		} else {
			guarded.ServeHTTP(w, req)
		}
	}), &request.RequestInfoFactory{}), clientCAs, errors.Join(authenticatorErr, authorizerErr)
}

func (s Serving) isOpen(path string) bool {
	for _, open := range s.OpenPaths {
		if prefix, many := strings.CutSuffix(open, "*"); path == open || many && strings.HasPrefix(path, prefix) {
			return true
		}
	}
	return false
}
