package apiserver

import (
	"context"
	"net/http"
	"sync"
	"time"

	"k8s.io/apiserver/pkg/endpoints/request"
)

// shutdownGrace is how long Close lets ordinary requests finish. Watches end at once.
const shutdownGrace = time.Second

// A requestTracker ends the requests in flight when the server closes. The context of every request must be derived
// from graceful. A request joins inFlight under mu's read lock and open ends under its write lock, so none joins once
// close waits.
type requestTracker struct {
	open, graceful       context.Context // end when Close begins, and after the grace period
	endOpen, endGraceful context.CancelFunc

	ended chan struct{} // closed when Close has seen the last request end

	mu       sync.RWMutex // orders the start of a request against Close
	inFlight sync.WaitGroup
}

func newRequestTracker() *requestTracker {
	t := &requestTracker{ended: make(chan struct{})}
	t.open, t.endOpen = context.WithCancel(context.Background())
	t.graceful, t.endGraceful = context.WithCancel(context.Background())
	return t
}

func (t *requestTracker) track(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if !t.begin() {
			http.Error(w, "the cluster is shutting down", http.StatusServiceUnavailable)
			return
		}
		defer t.inFlight.Done()
		if info, _ := request.RequestInfoFrom(req.Context()); isLongRunning(req, info) {
			ctx, cancel := context.WithCancel(req.Context())
			defer cancel()
			defer context.AfterFunc(t.open, cancel)()
			req = req.WithContext(ctx)
		}
		next.ServeHTTP(w, req)
	})
}

func (t *requestTracker) begin() bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if t.open.Err() != nil {
		return false
	}
	t.inFlight.Add(1)
	return true
}

func (t *requestTracker) close() {
	t.mu.Lock()
	if t.open.Err() == nil {
		defer close(t.ended)
	}
	t.endOpen()
	t.mu.Unlock()
	defer t.endGraceful()
	defer time.AfterFunc(shutdownGrace, t.endGraceful).Stop()
	t.inFlight.Wait()
}
