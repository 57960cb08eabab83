// Package endpoint serves a node's logs, streams and usage, on a kubelet's routes. The cluster decides who is asking and
// whether they may, and this package what they are asking for.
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

// A Server answers for one node.
type Server struct {
	Node    string
	Runtime cri.RuntimeService
	// Pod finds one of the node's.
	Pod func(namespace, name string) (*corev1.Pod, bool)
	// Usage is nil before the first measurement.
	Usage func() *statsv1.Summary

	// Cluster reviews callers, and Authority, in PEM, signs their certificates.
	Cluster   kubernetes.Interface
	Authority []byte
	// Certificate returns the one to present.
	Certificate func() (*tls.Certificate, error)
	Log         *slog.Logger
}

// Serve answers until the context ends.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	handler, err := s.guard(s.routes())
	if err != nil {
		return err
	}
	server := &http.Server{
		Handler: handler, ReadHeaderTimeout: 30 * time.Second, IdleTimeout: 90 * time.Second, ErrorLog: slog.NewLogLogger(s.Log.Handler(), slog.LevelDebug),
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
	router.Handle("GET /containerLogs/{namespace}/{pod}/{container}", s.aboutPod(s.serveLog))
	router.Handle("/exec/{namespace}/{pod}/{container}", s.aboutPod(s.serveExec))
	router.Handle("/attach/{namespace}/{pod}/{container}", s.aboutPod(s.serveAttach))
	router.Handle("/portForward/{namespace}/{pod}", s.aboutPod(s.servePortForward))
	return router
}

func (s *Server) guard(routes http.Handler) (http.Handler, error) {
	authority, err := dynamiccertificates.NewStaticCAContent("cluster", s.Authority)
	if err != nil {
		return nil, err
	}
	identify, identifyErr := delegatedauth.Authenticator(s.Cluster, authority, false)
	judge, judgeErr := delegatedauth.Authorizer(s.Cluster)
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		caller, known, _ := identify.AuthenticateRequest(req)
		if !known {
			http.Error(w, "Unauthorized", http.StatusUnauthorized)
			return
		}
		req.Header.Del("Authorization") // the runtime has no use for it
		asked := authorizer.AttributesRecord{User: caller.User, ResourceRequest: true, APIVersion: "v1", Resource: "nodes", Name: s.Node}
		asked.Verb, asked.Subresource = rightFor(req.URL.Path)
		if decision, _, _ := judge.Authorize(req.Context(), asked); decision != authorizer.DecisionAllow {
			http.Error(w, fmt.Sprintf("Forbidden: %s may not %s nodes/%s", caller.User.GetName(), asked.Verb, asked.Subresource), http.StatusForbidden)
			return
		}
		routes.ServeHTTP(w, req)
	}), errors.Join(identifyErr, judgeErr)
}

// rightFor goes by the path alone: a WebSocket begins with a GET, and can run a command.
func rightFor(path string) (verb, subresource string) {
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
	_ = json.NewEncoder(w).Encode(summary) // the caller has gone
}

// aboutPod answers an error as a bad request, whose text the API server passes on. A handler returns one only before it has written.
func (s *Server) aboutPod(serve func(http.ResponseWriter, *http.Request, *corev1.Pod) error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		pod, found := s.Pod(req.PathValue("namespace"), req.PathValue("pod"))
		if !found {
			http.Error(w, fmt.Sprintf("the node has no Pod %q", req.PathValue("pod")), http.StatusNotFound)
		} else if err := serve(w, req, pod); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
		}
	})
}
