// Package endpoint serves the part of the kubelet API that the agent supports: logs, exec, attach, port forwarding and
// the stats summary. It delegates authentication and authorization to the API server.
package endpoint

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/server/dynamiccertificates"
	"k8s.io/client-go/kubernetes"
	cri "k8s.io/cri-api/pkg/apis"
	statsv1 "k8s.io/kubelet/pkg/apis/stats/v1alpha1"

	"github.com/setpoint/setpoint/internal/base/delegatedauth"
)

// A Server serves the kubelet API of one node.
type Server struct {
	Node    string
	Runtime cri.RuntimeService
	// Pod looks up a Pod of this node.
	Pod func(namespace, name string) (*corev1.Pod, bool)
	// Usage returns the stats summary, or nil before the first sample.
	Usage func() *statsv1.Summary

	// Cluster is the client for TokenReviews and SubjectAccessReviews. Authority is the CA of client certificates, in
	// PEM.
	Cluster   kubernetes.Interface
	Authority []byte
	// Certificate returns the serving certificate.
	Certificate func() (*tls.Certificate, error)
	Log         *slog.Logger
}

// Serve answers until the context ends.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	handler, err := s.withAuth(s.routes())
	if err != nil {
		return err
	}
	server := &http.Server{
		Handler:           handler,
		ReadHeaderTimeout: 30 * time.Second,
		IdleTimeout:       90 * time.Second,
		ErrorLog:          slog.NewLogLogger(s.Log.Handler(), slog.LevelDebug),
		TLSConfig: &tls.Config{
			MinVersion: tls.VersionTLS12, ClientAuth: tls.RequestClientCert,
			GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return s.Certificate() },
		},
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.ServeTLS(listener, "", ""); !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("the node's endpoint stopped listening: %w", err)
	}
	return nil
}

func (s *Server) routes() http.Handler {
	router := http.NewServeMux()
	router.HandleFunc("GET /stats/summary", s.serveUsage)
	router.Handle("GET /containerLogs/{namespace}/{pod}/{container}", s.withPod(s.serveLog))
	router.Handle("/exec/{namespace}/{pod}/{container}", s.withPod(s.serveExec))
	router.Handle("/attach/{namespace}/{pod}/{container}", s.withPod(s.serveAttach))
	router.Handle("/portForward/{namespace}/{pod}", s.withPod(s.servePortForward))
	return router
}

func (s *Server) withAuth(routes http.Handler) (http.Handler, error) {
	authority, err := dynamiccertificates.NewStaticCAContent("cluster", s.Authority)
	if err != nil {
		return nil, err
	}
	authn, authnErr := delegatedauth.Authenticator(s.Cluster, authority, false)
	authz, authzErr := delegatedauth.Authorizer(s.Cluster)
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		caller, known, _ := authn.AuthenticateRequest(req)
		if !known {
			http.Error(w, "Unauthorized", http.StatusUnauthorized)
			return
		}
		req.Header.Del("Authorization") // do not pass the caller's token on to the runtime
		attributes := authorizer.AttributesRecord{
			User: caller.User, ResourceRequest: true, APIVersion: "v1", Resource: "nodes", Name: s.Node,
		}
		attributes.Verb, attributes.Subresource = requiredPermission(req.URL.Path)
		if decision, _, _ := authz.Authorize(req.Context(), attributes); decision != authorizer.DecisionAllow {
			http.Error(w, fmt.Sprintf("Forbidden: %s may not %s nodes/%s", caller.User.GetName(), attributes.Verb,
				attributes.Subresource), http.StatusForbidden)
			return
		}
		routes.ServeHTTP(w, req)
	}), errors.Join(authnErr, authzErr)
}

// requiredPermission returns the verb and the Node subresource that a path needs. It ignores the HTTP method, because a
// WebSocket starts with a GET and can still run a command.
func requiredPermission(path string) (verb, subresource string) {
	switch {
	case path == "/stats/summary":
		return "get", "stats"
	case strings.HasPrefix(path, "/containerLogs/"):
		return "get", "proxy"
	}
	return "create", "proxy"
}

func (s *Server) serveUsage(w http.ResponseWriter, _ *http.Request) {
	summary := s.Usage()
	if summary == nil {
		http.Error(w, "nothing has been measured yet", http.StatusServiceUnavailable)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(summary) // an error means that the caller has gone
}

// withPod looks up the Pod in the path, and calls serve. It sends an error of serve as 400 Bad Request, whose text the
// API server passes on to its client. serve may return an error only before it has written anything.
func (s *Server) withPod(serve func(http.ResponseWriter, *http.Request, *corev1.Pod) error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		pod, found := s.Pod(req.PathValue("namespace"), req.PathValue("pod"))
		if !found {
			http.Error(w, fmt.Sprintf("the node has no Pod %q", req.PathValue("pod")), http.StatusNotFound)
		} else if err := serve(w, req, pod); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
		}
	})
}
