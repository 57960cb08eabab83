package etcd

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
)

// A connection that has been silent for keepAliveTime gets a ping, and is replaced if that has no answer. gRPC
// allows no shorter time.
const (
	keepAliveTime    = 10 * time.Second
	keepAliveTimeout = 5 * time.Second
)

// A member is one etcd server, and the client for it alone.
type member struct {
	url    string
	tls    *tls.Config // nil for http
	config Config

	created   time.Time
	lastHeard atomic.Int64 // when the last byte came, as the time.Duration since created

	// connecting is a lock that a caller can stop waiting for. It guards closed, and all changes of client.
	connecting chan struct{}
	closed     bool
	client     atomic.Pointer[clientv3.Client] // nil until it is needed, since making one waits for the login
}

func newMember(config Config, server string) (*member, error) {
	url, settings, err := config.endpoint(server)
	if err != nil {
		return nil, err
	}
	return &member{url: url, tls: settings, config: config, created: time.Now(), connecting: make(chan struct{}, 1)}, nil
}

// call makes a request that fails at once if the member is cut off from the others.
func (m *member) call(ctx context.Context, ask request) error {
	client, err := m.connect(ctx)
	if err != nil {
		return &unsentError{causeOf(ctx, err)}
	}
	err = ask(clientv3.WithRequireLeader(ctx), client)
	// The client logs in again by itself, but with the old password. It also sends the expired token along, for which
	// etcd 3.4 refuses the login. A new client has neither.
	if errors.Is(err, rpctypes.ErrInvalidAuthToken) || errors.Is(err, rpctypes.ErrAuthFailed) {
		if m.client.CompareAndSwap(client, nil) {
			_ = client.Close() // nobody needs to know how it ended
		}
		return rpctypes.ErrInvalidAuthToken // which is worth another try, unlike a refused login of the new client
	}
	return causeOf(ctx, err)
}

// causeOf replaces the error of a cancelled context by the reason for it.
func causeOf(ctx context.Context, err error) error {
	if ctx.Err() != nil && errors.Is(err, ctx.Err()) {
		return context.Cause(ctx)
	}
	return err
}

func (m *member) connect(ctx context.Context) (*clientv3.Client, error) {
	if client := m.client.Load(); client != nil {
		return client, nil
	}
	select {
	case m.connecting <- struct{}{}:
		defer func() { <-m.connecting }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if m.closed {
		return nil, errClosed
	}
	if client := m.client.Load(); client != nil {
		return client, nil
	}
	client, err := m.newClient(ctx)
	m.client.Store(client)
	return client, err
}

// newClient logs in, if there is a user. The context bounds only that.
func (m *member) newClient(ctx context.Context) (*clientv3.Client, error) {
	password, err := m.config.password()
	if err != nil {
		return nil, err
	}
	lifetime, cancel := context.WithCancel(context.Background())
	stop := context.AfterFunc(ctx, cancel)
	client, err := clientv3.New(clientv3.Config{
		Context:              lifetime,
		Endpoints:            []string{m.url},
		TLS:                  m.tls,
		Username:             m.config.User,
		Password:             password,
		DialKeepAliveTime:    keepAliveTime,
		DialKeepAliveTimeout: keepAliveTimeout,
		MaxUnaryRetries:      2, // attempts, of which the second follows a new login; any more go to the next member
		Logger:               zap.NewNop(),
		DialOptions: []grpc.DialOption{
			grpc.WithContextDialer(m.dial),
			grpc.WithChainUnaryInterceptor(failFast),
			grpc.WithChainStreamInterceptor(neverResume),
			grpc.WithConnectParams(grpc.ConnectParams{
				Backoff:           backoff.Config{BaseDelay: retryPause, Multiplier: 2, MaxDelay: time.Second},
				MinConnectTimeout: giveUpAfter,
			}),
		},
	})
	if !stop() && err == nil { // the client's lifetime has been cancelled
		_ = client.Close()
		return nil, ctx.Err()
	}
	return client, err
}

func (m *member) close() {
	m.connecting <- struct{}{}
	defer func() { <-m.connecting }()
	m.closed = true
	if client := m.client.Swap(nil); client != nil {
		_ = client.Close() // nobody needs to know how it ended
	}
}

func (m *member) dial(ctx context.Context, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	return &observedConn{conn, m}, nil
}

// An observedConn notes when its member last sent anything. etcd's client shows only whole answers, and joins the
// fragments of a watch, so it cannot tell a large answer from none.
type observedConn struct {
	net.Conn
	member *member
}

func (c *observedConn) Read(into []byte) (int, error) {
	n, err := c.Conn.Read(into)
	if n > 0 {
		c.member.lastHeard.Store(int64(time.Since(c.member.created)))
	}
	return n, err
}

func (m *member) silence() time.Duration {
	return time.Since(m.created) - time.Duration(m.lastHeard.Load())
}

// untilSilent returns a context that ends once the member has sent nothing for so long, counted from now.
func (m *member) untilSilent(parent context.Context, maxSilence time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(parent)
	go func() {
		for left := maxSilence; left > 0; left = maxSilence - m.silence() {
			select {
			case <-time.After(left):
			case <-ctx.Done():
				return
			}
		}
		cancel(errSilent)
	}()
	return ctx, func() { cancel(nil) }
}
