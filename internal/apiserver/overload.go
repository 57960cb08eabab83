package apiserver

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"

	authenticationv1 "k8s.io/api/authentication/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"
)

const (
	retryAfterSeconds = 1
	// bulkyBody is where decoding a body starts to take much memory.
	bulkyBody = 256 << 10

	streamsPerUser      = 5000
	streamsPerNamespace = 4 * streamsPerUser
	// queryPerStream is how many bytes of a query count as one more stream: every change is tried on the selectors.
	queryPerStream = 512
)

// A client is whom a request is charged to.
type client struct {
	name string
	// group holds the users that are cheap to multiply: it is a service account's namespace, or the group of nodes.
	group string
	admin bool
}

// impersonator is the context key of the user who sent a request in another's name.
type impersonator struct{}

// noteImpersonator comes before the filter that replaces the user.
func noteImpersonator(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if req.Header.Get(authenticationv1.ImpersonateUserHeader) != "" {
			sender, _ := request.UserFrom(req.Context())
			req = req.WithContext(context.WithValue(req.Context(), impersonator{}, sender))
		}
		next.ServeHTTP(w, req)
	})
}

// clientOf charges an impersonated request to its sender, who could otherwise make up a user for each, or use up
// another's share. An administrator who impersonates is treated just as that user would be.
func clientOf(ctx context.Context) client {
	asker, _ := request.UserFrom(ctx)
	if sender, found := ctx.Value(impersonator{}).(user.Info); found && !isAdministrator(sender) {
		asker = sender
	}
	c := client{name: asker.GetName(), admin: isAdministrator(asker)}
	if account, found := strings.CutPrefix(c.name, serviceaccount.ServiceAccountUsernamePrefix); found {
		c.group, _, _ = strings.Cut(account, serviceaccount.ServiceAccountUsernameSeparator)
	} else if strings.HasPrefix(c.name, "system:node:") {
		c.group = user.NodesGroup
	}
	return c
}

func isAdministrator(u user.Info) bool {
	return slices.Contains(u.GetGroups(), user.SystemPrivilegedGroup)
}

// shedOverload answers 429 to a user who is over their share. It comes after authorization, so that what a user may
// not do takes no seat.
func (s *Server) shedOverload(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		info, _ := request.RequestInfoFrom(req.Context())
		if isOwnRequest(req) || isPublic(info) {
			next.ServeHTTP(w, req)
			return
		}
		defer connectionOf(req).use().release()
		c := clientOf(req.Context())
		if isLongRunning(req, info) {
			weight := 1 + len(req.URL.RawQuery)/queryPerStream
			if !s.streams.open(c, weight) {
				s.writeTooMany(w, req, c, "watches and other streams")
				return
			}
			defer s.streams.close(c, weight)
			allowLongUpload(w, info)
		} else {
			l := s.lanes.pick(req, info)
			if !l.enter(req.Context(), c) {
				s.writeTooMany(w, req, c, "requests")
				return
			}
			defer l.leave(c)
		}
		next.ServeHTTP(w, req)
	})
}

func (s *Server) writeTooMany(w http.ResponseWriter, req *http.Request, c client, what string) {
	message := fmt.Sprintf("the server has no room for more %s of user %q: try again later", what, c.name)
	s.writeError(w, req, apierrors.NewTooManyRequests(message, retryAfterSeconds))
}

// lanes keep a flood of one class of requests from starving another, even of the same user.
type lanes struct{ heartbeats, reads, writes, lists, bulky *lane }

func newLanes() lanes {
	// Lists and bulky writes keep a core busy, so few run at once: each more would delay a heartbeat's turn.
	return lanes{heartbeats: newLane(400), reads: newLane(800), writes: newLane(400), lists: newLane(32), bulky: newLane(8)}
}

func (l lanes) pick(req *http.Request, info *request.RequestInfo) *lane {
	switch {
	case info.Verb == "list" || info.Verb == "deletecollection" || strings.HasPrefix(info.Path, "/openapi/"):
		return l.lists
	case req.ContentLength > bulkyBody || req.ContentLength < 0:
		return l.bulky
	case isHeartbeat(info):
		return l.heartbeats
	case req.Method == http.MethodGet:
		return l.reads
	}
	return l.writes
}

// isHeartbeat picks out leader election and what keeps a node alive.
func isHeartbeat(info *request.RequestInfo) bool {
	return info.APIGroup == coordinationv1.GroupName && info.Resource == "leases" ||
		info.APIGroup == "" && info.Resource == "nodes" && info.Subresource == "status"
}

// isPublic picks out the health checks and the version. They cost next to nothing, and all strangers are one user, so
// a limit would only let one of them fail the others' probes.
func isPublic(info *request.RequestInfo) bool {
	return !info.IsResourceRequest && slices.Contains(publicPaths, info.Path)
}

// isOwnRequest picks out the server's and the built-in controllers' requests. They bound their own
// number, and some are made on behalf of a request that holds a seat.
func isOwnRequest(req *http.Request) bool {
	caller, inProcess := req.Context().Value(inProcessUser{}).(user.Info)
	return inProcess && strings.HasPrefix(caller.GetName(), "system:")
}

// A streamCounter limits the streams of each user, and of each namespace's service accounts.
// There is no limit on them all, so nobody's streams can keep another's out.
type streamCounter struct {
	mu              sync.Mutex
	byUser, byGroup map[string]int
}

func newStreamCounter() *streamCounter {
	return &streamCounter{byUser: map[string]int{}, byGroup: map[string]int{}}
}

func (s *streamCounter) open(c client, weight int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !c.admin && (s.byUser[c.name]+weight > streamsPerUser || s.byGroup[c.group]+weight > streamsPerNamespace) {
		return false
	}
	s.add(c, weight)
	return true
}

func (s *streamCounter) close(c client, weight int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.add(c, -weight)
}

func (s *streamCounter) add(c client, weight int) {
	addCount(s.byUser, c.name, weight)
	if c.group != "" && c.group != user.NodesGroup { // the nodes' watches grow with the cluster
		addCount(s.byGroup, c.group, weight)
	}
}
