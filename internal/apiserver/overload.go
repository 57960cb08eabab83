package apiserver

import (
	"context"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/endpoints/request"
)

const (
	// A request that finds its lane full waits in line, if that is not too long, for a while.
	longestLine = 500
	longestWait = 5 * time.Second

	retryAfterSeconds = 1
	// bulkyBody is where decoding a body starts to take much memory.
	bulkyBody = 256 << 10
)

// A lane lets so many requests run at once. Each sort of request has its own, so that a flood of one
// sort starves no other.
type lane struct {
	seats   chan struct{}
	waiting atomic.Int64
}

func newLane(seats int) *lane { return &lane{seats: make(chan struct{}, seats)} }

func (l *lane) enter(ctx context.Context) bool {
	select {
	case l.seats <- struct{}{}:
		return true
	default:
	}
	defer l.waiting.Add(-1)
	if l.waiting.Add(1) > longestLine {
		return false
	}
	select {
	case l.seats <- struct{}{}:
		return true
	case <-time.After(longestWait):
	case <-ctx.Done():
	}
	return false
}

func (l *lane) leave() { <-l.seats }

// shedOverload answers 429 to what the server has no room for. It comes after authorization, so only
// those who may write Leases can crowd the lane of heartbeats and leader election.
func (s *Server) shedOverload(next http.Handler) http.Handler {
	// Lists and bulky writes keep a core busy, so few run at once: each more would delay a heartbeat's turn.
	vital, reads, writes, lists, bulky := newLane(200), newLane(400), newLane(200), newLane(32), newLane(8)
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		info, _ := request.RequestInfoFrom(req.Context())
		var l *lane
		switch {
		case isLongRunning(req, info) || isOwnRequest(req):
			next.ServeHTTP(w, req)
			return
		case req.ContentLength > bulkyBody || req.ContentLength < 0:
			l = bulky
		case info.Verb == "list":
			l = lists
		case isVital(info):
			l = vital
		case req.Method == http.MethodGet:
			l = reads
		default:
			l = writes
		}
		if !l.enter(req.Context()) {
			s.writeError(w, req, apierrors.NewTooManyRequests("the server is overloaded: try again later", retryAfterSeconds))
			return
		}
		defer l.leave()
		next.ServeHTTP(w, req)
	})
}

// isVital picks out leader election, heartbeats and health checks.
func isVital(info *request.RequestInfo) bool {
	return info.APIGroup == coordinationv1.GroupName && info.Resource == "leases" ||
		info.APIGroup == "" && info.Resource == "nodes" && info.Subresource == "status" ||
		info.Path == "/healthz" || info.Path == "/livez" || info.Path == "/readyz"
}

// isOwnRequest picks out the server's and the built-in controllers' requests. They bound their own
// number, and some are made on behalf of a request that holds a seat.
func isOwnRequest(req *http.Request) bool {
	caller, inProcess, _ := authenticateInProcess(req)
	return inProcess && strings.HasPrefix(caller.User.GetName(), "system:")
}
