package apiserver

import (
	"net/http"
	"time"

	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/setpoint/setpoint/internal/apiserver/limits"
)

// withBodyLimits refuses small bodies that would take much memory or time: see package limits.
func (s *Server) withBodyLimits(next http.Handler) http.Handler {
	checker := &limits.BodyChecker{Routes: s.routes, Quantities: s.quantities, Cache: s.storage, Client: s.env.Client}
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		info, _ := request.RequestInfoFrom(req.Context())
		if req.Method == http.MethodGet || isLongRunning(req, info) || isOwnRequest(req) || isPublic(info) {
			next.ServeHTTP(w, req)
			return
		}
		body, err := readBody(req)
		if err == nil {
			err = checker.Check(req.Context(), body, mediaTypeOf(req), info)
		}
		if err != nil {
			s.writeError(w, req, err)
			return
		}
		next.ServeHTTP(w, withBody(req, body))
		if req.Context().Err() != nil {
			s.awaitAbandonedWrite(len(body))
		}
	})
}

// awaitAbandonedWrite keeps a write's seat for as long as its current step may take. The library's handler returns as
// soon as the client leaves, and nothing tells when its goroutine has stopped. Without this, a user could pile up such
// goroutines by hanging up.
func (s *Server) awaitAbandonedWrite(bodyBytes int) {
	select {
	case <-time.After(time.Second + requestTimeout*time.Duration(bodyBytes)/limits.MaxRequestBytes):
	case <-s.running.Done():
	}
}

// withSelectorLimits must come before the filter that builds the RequestInfo. That one parses the selectors, even
// before authentication.
func (s *Server) withSelectorLimits(next http.Handler) http.Handler {
	const shortQuery = 512
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if len(req.URL.RawQuery) > shortQuery {
			for _, selector := range req.URL.Query()["labelSelector"] {
				if err := limits.CheckLabelSelector(selector); err != nil {
					s.writeError(w, req, err)
					return
				}
			}
		}
		next.ServeHTTP(w, req)
	})
}
