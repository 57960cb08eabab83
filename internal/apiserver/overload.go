package apiserver

import (
	"net/http"
	"slices"
	"strings"

	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"
)

// withOverloadLimits answers 429 to a user who is over their share: see package overload. It comes after
// authorization, so that a forbidden request takes no seat.
func (s *Server) withOverloadLimits(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		info, _ := request.RequestInfoFrom(req.Context())
		if isOwnRequest(req) || isPublic(info) {
			next.ServeHTTP(w, req)
			return
		}
		defer connectionOf(req).use().release()
		longRunning := isLongRunning(req, info)
		permit, err := s.limiter.Admit(req, info, s.flowRules.get(), longRunning)
		if err != nil {
			s.writeError(w, req, err)
			return
		}
		defer permit.Release()
		if longRunning {
			allowLongUpload(w, info)
		}
		next.ServeHTTP(w, req)
	})
}

// isPublic picks out the health checks and the version. They cost next to nothing, and all anonymous callers are one
// user, so a limit would only let one of them fail the others' probes.
func isPublic(info *request.RequestInfo) bool {
	return !info.IsResourceRequest && slices.Contains(publicPaths, info.Path)
}

// isOwnRequest picks out the server's and the built-in controllers' requests. They bound their own
// number, and some are made on behalf of a request that holds a seat.
func isOwnRequest(req *http.Request) bool {
	caller, inProcess := req.Context().Value(inProcessUser{}).(user.Info)
	return inProcess && strings.HasPrefix(caller.GetName(), "system:")
}
