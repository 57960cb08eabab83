//go:build unix

package etcdtest

import (
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// A Link is a TCP proxy in front of one member, which a test can cut, silence or slow down.
type Link struct {
	// URL is the client URL to use in place of the member's.
	URL string

	bytesPerSecond atomic.Int64
	received       atomic.Int64

	// mu guards cut and pairs.
	mu    sync.Mutex
	cut   bool
	pairs []*pair
}

// A pair is one proxied connection: its client's side and its member's side.
type pair struct {
	client, member net.Conn
	silent         atomic.Bool
}

// NewLink passes connections on to a member's client URL.
func NewLink(t *testing.T, to string) *Link {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	scheme, address, _ := strings.Cut(to, "://")
	l := &Link{URL: scheme + "://" + listener.Addr().String()}
	t.Cleanup(func() {
		_ = listener.Close()
		l.Cut()
	})
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			l.connect(client, address)
		}
	}()
	return l
}

func (l *Link) connect(client net.Conn, address string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.cut {
		_ = client.Close()
		return
	}
	member, err := net.Dial("tcp", address)
	if err != nil {
		_ = client.Close()
		return
	}
	p := &pair{client: client, member: member}
	l.pairs = append(l.pairs, p)
	go l.forward(p, client, member)
	go l.forward(p, member, client)
}

func (l *Link) forward(p *pair, from, to net.Conn) {
	buffer := make([]byte, 64<<10)
	for {
		n, err := from.Read(buffer)
		if p.silent.Load() {
			return
		}
		if rate := l.bytesPerSecond.Load(); rate > 0 {
			<-time.After(time.Duration(n) * time.Second / time.Duration(rate))
		}
		if to == p.client {
			l.received.Add(int64(n))
		}
		if _, unwritten := to.Write(buffer[:n]); err != nil || unwritten != nil {
			p.close()
			return
		}
	}
}

func (p *pair) close() {
	_ = p.client.Close()
	_ = p.member.Close()
}

// Cut closes all connections, and every new one until Mend is called.
func (l *Link) Cut() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, p := range l.pairs {
		p.close()
	}
	l.cut, l.pairs = true, nil
}

// Mend lets new connections through again.
func (l *Link) Mend() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.cut = false
}

// Silence leaves the existing connections open but drops all their data, like a firewall that has forgotten them. New
// connections work.
func (l *Link) Silence() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, p := range l.pairs {
		p.silent.Store(true)
	}
}

// Throttle limits each direction of each connection.
func (l *Link) Throttle(bytesPerSecond int64) { l.bytesPerSecond.Store(bytesPerSecond) }

// Received is how many bytes have gone from the member to its clients.
func (l *Link) Received() int64 { return l.received.Load() }
