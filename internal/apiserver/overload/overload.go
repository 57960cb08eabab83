// Package overload shares the server's capacity among users, so that none can keep another's requests out. It does the
// job of upstream's API Priority and Fairness and borrows its words: a request belongs to a priority level, and holds
// one of that level's seats while it runs. The levels are fixed, and no API object configures them.
package overload

import (
	"fmt"
	"net/http"
	"strings"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/endpoints/request"
)

const (
	retryAfterSeconds = 1
	// largeBodyBytes is the size from which decoding a body takes much memory.
	largeBodyBytes      = 256 << 10
	streamsPerUser      = 5000
	streamsPerNamespace = 4 * streamsPerUser
	// queryBytesPerStream is how many bytes of a query count as one more stream, because every change is matched
	// against a watch's selectors.
	queryBytesPerStream = 512
)

// Seats says how many requests of each priority level run at once.
type Seats struct{ Heartbeats, Reads, Writes, Lists, LargeBodies int }

// DefaultSeats gives few to lists and large bodies. Each of those keeps a core busy, and so delays heartbeats.
func DefaultSeats() Seats {
	return Seats{Heartbeats: 400, Reads: 800, Writes: 400, Lists: 32, LargeBodies: 8}
}

// A Limiter admits requests. Separate priority levels keep a flood of one class of requests from starving another,
// even of the same user. Long-running requests take no seat, and are only counted.
//
// It is safe for concurrent use. Each level and the stream counter has its own mutex. No two are held together, and
// none is held while a request waits or runs.
type Limiter struct {
	heartbeats, reads, writes, lists, largeBodies *priorityLevel
	streams                                       *streamCounter
}

// NewLimiter returns a Limiter with all seats free.
func NewLimiter(seats Seats) *Limiter {
	return &Limiter{
		heartbeats:  newPriorityLevel(seats.Heartbeats),
		reads:       newPriorityLevel(seats.Reads),
		writes:      newPriorityLevel(seats.Writes),
		lists:       newPriorityLevel(seats.Lists),
		largeBodies: newPriorityLevel(seats.LargeBodies),
		streams:     newStreamCounter(),
	}
}

// A Permit is what an admitted request holds: a seat, or a share of its user's streams.
type Permit struct {
	client  client
	level   *priorityLevel // nil for a stream
	streams *streamCounter
	weight  int
}

// Release must be called once, when the request has ended.
func (p Permit) Release() {
	if p.level != nil {
		p.level.release(p.client)
	} else {
		p.streams.close(p.client, p.weight)
	}
}

// Admit returns a Permit for an authenticated request, or an error with status 429. A request that is not
// long-running may first wait for a seat.
func (l *Limiter) Admit(req *http.Request, info *request.RequestInfo, longRunning bool) (Permit, error) {
	c := clientOf(req.Context())
	if longRunning {
		weight := 1 + len(req.URL.RawQuery)/queryBytesPerStream
		if !l.streams.open(c, weight) {
			return Permit{}, tooMany(c, "watches and other streams")
		}
		return Permit{client: c, streams: l.streams, weight: weight}, nil
	}
	level := l.levelOf(req, info)
	if !level.acquire(req.Context(), c) {
		return Permit{}, tooMany(c, "requests")
	}
	return Permit{client: c, level: level}, nil
}

func tooMany(c client, what string) error {
	message := fmt.Sprintf("the server has no room for more %s of user %q: try again later", what, c.name)
	return apierrors.NewTooManyRequests(message, retryAfterSeconds)
}

// InFlight counts the seats that are held, and the open streams by their weights.
func (l *Limiter) InFlight() (n int) {
	for _, level := range []*priorityLevel{l.heartbeats, l.reads, l.writes, l.lists, l.largeBodies} {
		level.mu.Lock()
		for _, share := range level.shares {
			n += share.held
		}
		level.mu.Unlock()
	}
	l.streams.mu.Lock()
	defer l.streams.mu.Unlock()
	for _, streams := range l.streams.byUser {
		n += streams
	}
	return n
}

func (l *Limiter) levelOf(req *http.Request, info *request.RequestInfo) *priorityLevel {
	switch {
	case info.Verb == "list" || info.Verb == "deletecollection" || strings.HasPrefix(info.Path, "/openapi/"):
		return l.lists
	case req.ContentLength > largeBodyBytes || req.ContentLength < 0:
		return l.largeBodies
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
