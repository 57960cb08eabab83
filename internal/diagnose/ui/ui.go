// Package ui serves the web UI of `setpoint ui`. It only reads from the cluster, with the credentials of the user who
// started it, and answers only requests that carry its token.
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

// Options say what the web UI shows.
type Options struct {
	Cluster *rest.Config
	// Namespace is empty for all namespaces.
	Namespace string
	// Fallback is the namespace that is shown if the user may not list the Pods of all namespaces.
	Fallback string
}

// A Site is the web UI for one cluster.
type Site struct {
	server    string
	token     string
	explainer *explain.Explainer
	mirror    *mirror
}

// New returns a site with a new random token. It fails if the cluster does not answer.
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

// Listen listens on a loopback port, or on a free one for 0. It offers no other address, because the web UI has no
// TLS.
func Listen(port uint16) (net.Listener, error) {
	return net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", port))
}

// URL returns the address of the web UI, with its token. Whoever has it can see all that the user may see.
func (s *Site) URL(on net.Listener) string {
	return fmt.Sprintf("http://%s/?token=%s", on.Addr(), s.token)
}

// Serve watches the cluster and answers requests until the context ends.
func (s *Site) Serve(ctx context.Context, on net.Listener) error {
	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	server := &http.Server{
		Handler:           s.guard(s.routes()),
		ReadHeaderTimeout: 10 * time.Second,
		BaseContext:       func(net.Listener) context.Context { return ctx },
	}
	running.Go(func() { s.mirror.follow(ctx, s.explainer.Client) })
	running.Go(func() { <-ctx.Done(); _ = server.Close() })
	if err := server.Serve(on); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// loopbackHosts are the accepted values of the Host header, which guards against DNS rebinding. The port is not
// checked, so that a tunnel may use another one.
var loopbackHosts = []string{"127.0.0.1", "localhost", "::1"}

// guard checks the host and the token of each request. The token is in the URL, because a browser would also send a
// cookie to every other port of the machine.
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
		case !slices.Contains(loopbackHosts, host):
			http.Error(w, "The web UI answers only as 127.0.0.1 or localhost.", http.StatusForbidden)
		case subtle.ConstantTimeCompare([]byte(req.URL.Query().Get("token")), []byte(s.token)) == 0:
			http.Error(w, "Open the address that setpoint ui has printed. Its token is new at each start.",
				http.StatusUnauthorized)
		default:
			next.ServeHTTP(w, req)
		}
	})
}
