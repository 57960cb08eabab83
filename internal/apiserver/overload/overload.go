// Package overload shares the server's capacity among users, so that none can keep another's requests out. A request
// holds two seats while it runs:
//
//   - one of its class, such as lists. The classes are fixed, and go by what a request costs.
//   - one of its priority level. FlowSchemas and PriorityLevelConfigurations decide those, as in upstream's API Priority
//     and Fairness.
//
// Both are shared fairly among users, and neither makes an administrator wait for others, whatever is configured.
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

// Seats says how many requests of each class run at once, and how many seats the priority levels divide among them.
type Seats struct{ Heartbeats, Reads, Writes, Lists, LargeBodies, Levels int }

// DefaultSeats gives few to lists and large bodies. Each of those keeps a core busy, and so delays heartbeats. The
// levels have as many as upstream's.
func DefaultSeats() Seats {
	return Seats{Heartbeats: 400, Reads: 800, Writes: 400, Lists: 32, LargeBodies: 8, Levels: 600}
}

// A Limiter admits requests. Separate classes keep a flood of one sort of requests from starving another, even of the
// same user. Long-running requests take no seat, and are only counted.
//
// It is safe for concurrent use. Each class, the levels and the stream counter have their own mutexes. No two are held
// together, and none is held while a request waits or runs.
type Limiter struct {
	heartbeats, reads, writes, lists, largeBodies *class
	levels                                        *levels
	streams                                       *streamCounter
}

// NewLimiter returns a Limiter with all seats free.
func NewLimiter(seats Seats) *Limiter {
	return &Limiter{
		heartbeats:  newClass(seats.Heartbeats),
		reads:       newClass(seats.Reads),
		writes:      newClass(seats.Writes),
		lists:       newClass(seats.Lists),
		largeBodies: newClass(seats.LargeBodies),
		levels:      newLevels(seats.Levels),
		streams:     newStreamCounter(),
	}
}

// A Permit is what an admitted request holds: its seats, or a share of its user's streams.
type Permit struct {
	limiter *Limiter
	client  client
	seat    seat // its class is nil for a stream, and its level if that is exempt
	weight  int
}

// Release must be called once, when the request has ended.
func (p Permit) Release() {
	if p.seat.class == nil {
		p.limiter.streams.close(p.client, p.weight)
		return
	}
	if p.seat.level != nil {
		p.limiter.levels.release(p.seat)
	}
	p.seat.class.release(p.client)
}

// Admit returns a Permit for an authenticated request, or an error with status 429. A request that is not
// long-running may first wait for its seats.
func (l *Limiter) Admit(req *http.Request, info *request.RequestInfo, rules *Rules, longRunning bool) (Permit, error) {
	ctx := req.Context()
	requester := chargedUser(ctx)
	p := Permit{limiter: l, client: clientOf(requester)}
	if longRunning {
		p.weight = 1 + len(req.URL.RawQuery)/queryBytesPerStream
		if !l.streams.open(p.client, p.weight) {
			return Permit{}, tooMany(p.client, "watches and other streams")
		}
		return p, nil
	}
	p.seat = seat{class: l.classOf(req, info), user: p.client.name}
	if matched := rules.match(requester, info); matched != nil && !p.client.admin {
		p.client.level = matched.level.Name
		if matched.level.Spec.Limited == nil {
			p.client.admin = true
		} else {
			p.seat.level, p.seat.flow = matched.level, matched.flowOf(p.client.name, info)
		}
	}
	// The class comes first, since it keeps one user's flood from filling a level that is not meant to be small.
	if !p.seat.class.acquire(ctx, p.client) {
		return Permit{}, tooMany(p.client, "requests")
	}
	if p.seat.level != nil && !l.levels.acquire(ctx, p.seat) {
		p.seat.class.release(p.client)
		return Permit{}, tooMany(p.client, fmt.Sprintf("requests at the priority level %q", p.client.level))
	}
	return p, nil
}

func tooMany(c client, what string) error {
	message := fmt.Sprintf("the server has no room for more %s of user %q: try again later", what, c.name)
	return apierrors.NewTooManyRequests(message, retryAfterSeconds)
}

// InFlight counts the seats of classes that are held, and the open streams by their weights.
func (l *Limiter) InFlight() (n int) {
	for _, class := range []*class{l.heartbeats, l.reads, l.writes, l.lists, l.largeBodies} {
		class.mu.Lock()
		for _, share := range class.shares {
			n += share.held
		}
		class.mu.Unlock()
	}
	l.streams.mu.Lock()
	defer l.streams.mu.Unlock()
	for _, streams := range l.streams.byUser {
		n += streams
	}
	return n
}

func (l *Limiter) classOf(req *http.Request, info *request.RequestInfo) *class {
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
