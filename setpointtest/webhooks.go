package setpointtest

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"

	"github.com/setpoint/setpoint/internal/apiserver"
	"github.com/setpoint/setpoint/internal/testkit/faults"
)

// ServeWebhooks makes mux answer the API server's calls to admission and conversion webhooks, until ctx ends. It
// returns at once, and may be called from an operator's goroutine.
//
// A call goes to the handler for its path, whichever Service or host the webhook's configuration names. So the
// configuration needs no caBundle, and no socket is opened.
func (c *Cluster) ServeWebhooks(ctx context.Context, mux *http.ServeMux) {
	c.webhooks.mu.Lock()
	defer c.webhooks.mu.Unlock()
	c.webhooks.servers = append(c.webhooks.servers, webhookServer{mux, ctx.Done()})
	if l, ofOperator := ctx.Value(instanceKey{}).(*instance); ofOperator {
		l.markUp()
	}
}

// webhooks routes the API server's webhook calls to handlers in this process. mu guards servers, and is not held
// while a handler runs.
type webhooks struct {
	mayDial bool

	mu      sync.Mutex
	servers []webhookServer
}

type webhookServer struct {
	mux   *http.ServeMux
	ended <-chan struct{}
}

func (s webhookServer) hasEnded() bool {
	select {
	case <-s.ended:
		return true
	default:
		return false
	}
}

// serverFor returns the running server for a call. Stopped reports that there is none, though there has been one.
func (w *webhooks) serverFor(req *http.Request) (mux *http.ServeMux, stopped bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, server := range w.servers {
		_, pattern := server.mux.Handler(req)
		if pattern != "" && !server.hasEnded() {
			return server.mux, false
		}
		stopped = stopped || pattern != ""
	}
	return nil, stopped
}

func (w *webhooks) wrap(network http.RoundTripper) http.RoundTripper {
	return faults.RoundTripper(func(req *http.Request) (*http.Response, error) {
		mux, stopped := w.serverFor(req)
		switch {
		case mux == nil && apiserver.IsStoodIn(req) && !stopped: // an operator's simulated Pods must not hide its end
			return network.RoundTrip(req)
		case mux == nil && !apiserver.IsStoodIn(req) && w.mayDial:
			return network.RoundTrip(req)
		case mux == nil:
			return nil, fmt.Errorf("no running operator serves the path %s", req.URL.Path)
		}
		// The handler must not see the values in the API server's context, and the call must not outlast its
		// time-out.
		ctx, cancel := context.WithCancel(context.Background())
		defer cancel()
		recorder, answered := httptest.NewRecorder(), make(chan bool, 1)
		go func() {
			returned := false
			// This also runs if an injected crash ends the goroutine inside the handler.
			defer func() { answered <- returned }()
			mux.ServeHTTP(recorder, req.Clone(ctx))
			returned = true
		}()
		select {
		case <-req.Context().Done():
			return nil, req.Context().Err()
		case returned := <-answered:
			if !returned {
				return nil, net.ErrClosed
			}
			return recorder.Result(), nil
		}
	})
}

func refuseToDial(_ context.Context, _, address string) (net.Conn, error) {
	return nil, fmt.Errorf("cannot connect to %s: in virtual time there is no network", address)
}
