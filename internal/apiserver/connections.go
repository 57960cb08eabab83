package apiserver

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	maxIdleConnections = 2000
	// connectionGrace spares a connection that is still in its TLS handshake, or is between two requests.
	connectionGrace = 2 * time.Second
	// acceptsPerSweep spreads the cost of looking at all connections.
	acceptsPerSweep = 100
)

// A connectionSet keeps idle connections from taking all file descriptors and memory, by closing those that have been
// idle for longest. A connection is in use only while it carries an authorized request, and users have a limit on
// those. Its mu guards open and accepted; requests update only a connection's atomic fields.
type connectionSet struct {
	mu       sync.Mutex
	open     map[net.Conn]*connection
	accepted int
}

type connection struct {
	socket   net.Conn
	requests atomic.Int32
	lastUsed atomic.Int64 // in Unix nanoseconds
}

type connectionKey struct{}

// connectionOf returns nil for a request that was made in-process.
func connectionOf(req *http.Request) *connection {
	c, _ := req.Context().Value(connectionKey{}).(*connection)
	return c
}

func (c *connection) use() *connection {
	if c != nil {
		c.requests.Add(1)
	}
	return c
}

func (c *connection) release() {
	if c != nil {
		c.lastUsed.Store(time.Now().UnixNano())
		c.requests.Add(-1)
	}
}

// add is an http.Server's ConnContext.
func (s *connectionSet) add(ctx context.Context, conn net.Conn) context.Context {
	c := &connection{socket: conn.(*tls.Conn).NetConn()} // closing the TLS connection would wait for the client
	c.lastUsed.Store(time.Now().UnixNano())
	s.mu.Lock()
	defer s.mu.Unlock()
	s.open[conn] = c
	s.accepted++
	if s.accepted%acceptsPerSweep == 0 && len(s.open) > maxIdleConnections {
		s.sweep()
	}
	return context.WithValue(ctx, connectionKey{}, c)
}

// changed is an http.Server's ConnState.
func (s *connectionSet) changed(conn net.Conn, state http.ConnState) {
	if state == http.StateClosed || state == http.StateHijacked {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.open, conn)
	}
}

func (s *connectionSet) sweep() {
	type idleConnection struct {
		socket net.Conn
		since  int64
	}
	var unused []idleConnection
	for _, c := range s.open {
		if c.requests.Load() == 0 {
			unused = append(unused, idleConnection{c.socket, c.lastUsed.Load()})
		}
	}
	slices.SortFunc(unused, func(a, b idleConnection) int { return cmp.Compare(a.since, b.since) })
	for _, c := range unused[:max(0, len(unused)-maxIdleConnections)] {
		if time.Since(time.Unix(0, c.since)) >= connectionGrace {
			_ = c.socket.Close()
		}
	}
}
