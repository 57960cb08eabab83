// Package ui serves the page of `setpoint ui`. It decides who may see it, and what a row says of an object.
// It only reads, with its caller's credentials.
package ui

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/internal/diagnose/explain"
)

// Options say what the page shows.
type Options struct {
	Cluster *rest.Config
	// Namespace is empty for all.
	Namespace string
	// Fallback is shown in the place of all namespaces to somebody who may not list their Pods.
	Fallback string
}

// A Site is the page, and the answers to its questions.
type Site struct {
	server    string
	token     string
	explainer *explain.Explainer
	mirror    *mirror
}

// New fails if the cluster does not answer.
func New(ctx context.Context, opts Options) (*Site, error) {
	explainer, err := explain.New(opts.Cluster)
	if err != nil {
		return nil, err
	}
	namespace, err := scopeFor(ctx, explainer.Client, opts)
	if err != nil {
		return nil, fmt.Errorf("cannot read the cluster at %s: %w", opts.Cluster.Host, err)
	}
	s := &Site{server: opts.Cluster.Host, token: rand.Text(), explainer: explainer, mirror: newMirror(namespace)}
	explainer.Cached = s.mirror.cached
	return s, nil
}

// Listen takes a port on loopback, or for 0 any. There is no way to listen elsewhere: the page has no TLS.
func Listen(port uint16) (net.Listener, error) {
	return net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", port))
}

// URL opens the page. Whoever has it sees what the caller may see.
func (s *Site) URL(on net.Listener) string {
	return fmt.Sprintf("http://%s/?token=%s", on.Addr(), s.token)
}

// Serve follows the cluster and answers until the context ends.
func (s *Site) Serve(ctx context.Context, on net.Listener) error {
	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	server := &http.Server{Handler: s.guard(s.routes()), ReadHeaderTimeout: 10 * time.Second, BaseContext: func(net.Listener) context.Context { return ctx }}
	running.Go(func() { s.mirror.follow(ctx, s.explainer.Client) })
	running.Go(func() { <-ctx.Done(); _ = server.Close() })
	if err := server.Serve(on); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// ownNames cannot be made to mean another site. The port is free, so that a tunnel may have another.
var ownNames = []string{"127.0.0.1", "localhost", "::1"}

// guard wants the token in each request. A cookie would also go to every other port of the machine.
func (s *Site) guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		for name, value := range map[string]string{
			"Cache-Control": "no-store", "Referrer-Policy": "no-referrer", "X-Content-Type-Options": "nosniff",
			"Cross-Origin-Resource-Policy": "same-origin", "Cross-Origin-Opener-Policy": "same-origin",
		} {
			w.Header().Set(name, value)
		}
		host, _, err := net.SplitHostPort(req.Host)
		if err != nil {
			host = req.Host
		}
		switch {
		case !slices.Contains(ownNames, host):
			http.Error(w, "This page answers only as 127.0.0.1 or localhost.", http.StatusForbidden)
		case subtle.ConstantTimeCompare([]byte(req.URL.Query().Get("token")), []byte(s.token)) == 0:
			http.Error(w, "Open the address that setpoint ui has printed. Its token is new at each start.", http.StatusUnauthorized)
		default:
			next.ServeHTTP(w, req)
		}
	})
}
