package apiserver

import (
	"net/http"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/endpoints/filters"
	"k8s.io/apiserver/pkg/endpoints/filters/impersonation"
	"k8s.io/apiserver/pkg/endpoints/request"
	serverfilters "k8s.io/apiserver/pkg/server/filters"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/overload"
	"github.com/setpoint/setpoint/internal/base/workerpool"
)

const (
	requestTimeout = time.Minute
	// minWatchTimeout is the least that a watch lasts when it sets no limit itself. The most is twice that.
	minWatchTimeout = 30 * time.Minute
)

// withFilters wraps the router in what every request passes, in-process ones too.
func (s *Server) withFilters(router http.Handler) http.Handler {
	resolver := lenientResolver{
		&request.RequestInfoFactory{APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api")},
	}
	sink, policy := s.config.Audit.Backend, s.config.Audit.Policy
	unauthorized := filters.WithFailedAuthenticationAudit(filters.Unauthorized(s.codecs), sink, policy)
	outermostFirst := []func(http.Handler) http.Handler{
		s.withSelectorLimits,
		filters.WithAuditInit,
		func(h http.Handler) http.Handler { return serverfilters.WithPanicRecovery(h, resolver) },
		filters.WithRequestReceivedTimestamp,
		func(h http.Handler) http.Handler { return filters.WithRequestInfo(h, resolver) },
		s.requests.track,
		withStreamWriteTimeout,
		withWatchBuffer,
		filters.WithCacheControl,
		func(h http.Handler) http.Handler {
			return filters.WithRequestDeadline(h, sink, policy, isLongRunning, s.codecs, requestTimeout)
		},
		withResponseDeadline,
		func(h http.Handler) http.Handler {
			return serverfilters.WithTimeoutForNonLongRunningRequests(h, isLongRunning)
		},
		withDeepStack,
		filters.WithWarningRecorder,
		s.withCatchUp,
		func(h http.Handler) http.Handler {
			return filters.WithAuthentication(h, s.authenticator, unauthorized, nil, nil)
		},
		func(h http.Handler) http.Handler { return filters.WithAudit(h, sink, policy, isLongRunning) },
		overload.WithImpersonator,
		s.withImpersonation,
		s.withFlowHeaders,
		func(h http.Handler) http.Handler { return filters.WithAuthorization(h, s.authorizer, s.codecs) },
		s.withOverloadLimits,
		s.withBodyLimits,
		s.withBadRequestForMalformedWrites,
		s.withBadRequestForPatchPanics,
		s.withOlderOwnerPaths,
		s.withTraceOrigin,
		s.withUnknownFields,
		s.withFastPath,
	}
	handler := router
	for _, wrap := range slices.Backward(outermostFirst) {
		handler = wrap(handler)
	}
	return handler
}

func (s *Server) withImpersonation(next http.Handler) http.Handler {
	if s.config.Features.Enabled(features.ConstrainedImpersonation) {
		return impersonation.WithConstrainedImpersonation(next, s.authorizer, s.codecs)
	}
	return impersonation.WithImpersonation(next, s.authorizer, s.codecs)
}

// withCatchUp makes a replica see what the others have written before it looks at a request, even at its token. Health
// checks, and reads with resourceVersion=0, are answered even while etcd is unreachable.
func (s *Server) withCatchUp(next http.Handler) http.Handler {
	if !s.config.Store.IsShared() {
		return next
	}
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		info, _ := request.RequestInfoFrom(req.Context())
		anyAge := info.IsResourceRequest && info.Subresource == "" && req.URL.Query().Get("resourceVersion") == "0"
		if req.Method != http.MethodGet || !anyAge && !isHealthOrMetricsPath(req.URL.Path) {
			if err := s.config.Store.CatchUp(req.Context()); err != nil {
				s.writeError(w, req, err)
				return
			}
		}
		next.ServeHTTP(w, req)
	})
}

func isHealthOrMetricsPath(path string) bool {
	first, _, _ := strings.Cut(strings.TrimPrefix(path, "/"), "/")
	return slices.Contains([]string{"healthz", "livez", "readyz", "metrics", "version"}, first)
}

// A lenientResolver takes a path that lacks its resource, such as /api/v1/watch, for any other unknown
// path. The library would answer 500, even before authentication.
type lenientResolver struct{ request.RequestInfoResolver }

func (r lenientResolver) NewRequestInfo(req *http.Request) (*request.RequestInfo, error) {
	if info, err := r.RequestInfoResolver.NewRequestInfo(req); err == nil {
		return info, nil
	}
	return &request.RequestInfo{Path: req.URL.Path, Verb: strings.ToLower(req.Method)}, nil
}

func isLongRunning(_ *http.Request, info *request.RequestInfo) bool {
	return info.Verb == "watch" || info.Path == BackupPath ||
		slices.Contains([]string{"attach", "exec", "log", "portforward", "proxy"}, info.Subresource)
}

// withDeepStack grows a write's stack in one step. It follows the filter that gives each request a goroutine of its own.
func withDeepStack(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if req.Method != http.MethodGet {
			workerpool.GrowStack()
		}
		next.ServeHTTP(w, req)
	})
}
