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
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/internal/diagnose/reader"
)

// Options say what the web UI shows.
type Options struct {
	Cluster *rest.Config
	// Reload optionally returns the cluster's present address and credentials, once the last ones have stopped working.
	Reload func() (*rest.Config, error)
	// Namespace is empty for all namespaces.
	Namespace string
	// Fallback is the namespace that is shown if the user may not list the Pods of all namespaces.
	Fallback string
}

// A Site is the web UI for one cluster.
type Site struct {
	token      string
	reload     func() (*rest.Config, error)
	connection atomic.Pointer[connection]
	mirror     *mirror
	// isNarrowed is set if the user has asked for all namespaces, and may not see them.
	isNarrowed bool
}

// New returns a site with a new random token. It fails if the cluster does not answer.
func New(ctx context.Context, opts Options) (*Site, error) {
	client, err := reader.New(opts.Cluster)
	if err != nil {
		return nil, err
	}
	namespace, err := scopeFor(ctx, client, opts)
	if err != nil {
		return nil, fmt.Errorf("cannot read the cluster at %s: %w", opts.Cluster.Host, err)
	}
	s := &Site{token: rand.Text(), reload: opts.Reload, mirror: newMirror(namespace), isNarrowed: namespace != opts.Namespace}
	return s, s.connect(opts.Cluster)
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
	running.Go(func() { s.stayConnected(ctx) })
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
