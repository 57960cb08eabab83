// Package etcd talks to an etcd cluster. It decides which member to ask, and what a failure says about a write.
//
// It asks one member at a time and moves on as soon as that one is slow. etcd's own client spreads its
// requests, so a frozen member goes on getting a share of them until a keep-alive fails.
package etcd

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"go.etcd.io/etcd/client/pkg/v3/transport"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

// DefaultPrefix is upstream's.
const DefaultPrefix = "/registry"

// Config says how to reach a cluster.
type Config struct {
	// Servers are the members' client URLs.
	Servers []string
	// Prefix starts every key. The default is DefaultPrefix.
	Prefix string
	// The files are for https. Each is optional.
	CAFile, CertFile, KeyFile string
}

const (
	// Patience is how long a member may be silent before the next is asked.
	Patience = 2 * time.Second
	// giveUpAfter outlasts an election among the members, and a look at each of them.
	giveUpAfter = 8 * time.Second
	retryPause  = 50 * time.Millisecond
)

// A Client is safe for concurrent use. Its keys are without the prefix.
type Client struct {
	prefix  string
	members []*member
	log     *slog.Logger
	leases  leases

	mu      sync.Mutex
	current *turn
}

type member struct {
	url  string
	conn *grpc.ClientConn
	pb.KVClient
}

// A turn is the time for which one member is asked.
type turn struct {
	*member
	lasts context.Context
	end   context.CancelFunc
}

// New checks the configuration. It connects on first use.
func New(config Config, log *slog.Logger) (*Client, error) {
	if len(config.Servers) == 0 {
		return nil, errors.New("no etcd server is named")
	}
	c := &Client{prefix: "/" + strings.Trim(cmp.Or(config.Prefix, DefaultPrefix), "/"), log: log}
	if c.prefix == "/" || strings.Count(c.prefix, "/") > 1 { // or one cluster's keys could lie within another's
		return nil, fmt.Errorf("the etcd prefix %q must be one name, such as %s", config.Prefix, DefaultPrefix)
	}
	for _, server := range config.Servers {
		m, err := config.dial(server)
		if err != nil {
			c.Close()
			return nil, err
		}
		c.members = append(c.members, m)
	}
	c.begin(rand.N(len(c.members))) //nolint:gosec // it spreads the replicas over the members
	return c, nil
}

func (config Config) dial(server string) (*member, error) {
	address, err := url.Parse(server)
	if err != nil || address.Port() == "" || address.User != nil || address.Scheme != "http" && address.Scheme != "https" {
		return nil, errors.New("an etcd server must be given as https://HOST:PORT or http://HOST:PORT, with no user or password")
	}
	security := insecure.NewCredentials()
	if address.Scheme == "https" {
		settings, err := config.tls()
		if err != nil {
			return nil, fmt.Errorf("cannot use the TLS files for etcd: %w", err)
		}
		security = credentials.NewTLS(settings)
	} else if config.CAFile+config.CertFile+config.KeyFile != "" {
		return nil, fmt.Errorf("there are TLS files for etcd, but %s is not https", server)
	}
	conn, err := grpc.NewClient("passthrough:///"+address.Host, grpc.WithTransportCredentials(security), grpc.WithNoProxy(),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff: backoff.Config{BaseDelay: retryPause, Multiplier: 2, MaxDelay: time.Second}, MinConnectTimeout: giveUpAfter,
		}))
	return &member{server, conn, pb.NewKVClient(conn)}, err
}

// tls reads the client's certificate anew for each connection, so that it can be replaced.
func (config Config) tls() (*tls.Config, error) {
	if (config.CertFile == "") != (config.KeyFile == "") {
		return nil, errors.New("a certificate and its key must be given together")
	}
	return transport.TLSInfo{TrustedCAFile: config.CAFile, CertFile: config.CertFile, KeyFile: config.KeyFile}.ClientConfig()
}

// Close ends all requests.
func (c *Client) Close() {
	for _, m := range c.members {
		_ = m.conn.Close() // fails only if closed already
	}
}

func (c *Client) begin(index int) {
	c.current = &turn{member: c.members[index%len(c.members)]}
	c.current.lasts, c.current.end = context.WithCancel(context.Background())
}

func (c *Client) turn() *turn {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.current
}

// moveOn ends a turn, unless another failure has done so.
func (c *Client) moveOn(from *turn, cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.current == from {
		from.end()
		c.begin(slices.Index(c.members, from.member) + 1)
		c.log.Debug("Moving on to another etcd member", "from", from.url, "to", c.current.url, "cause", cause)
	}
}

// Doubt returns a function that moves on from the member that is asked now, for a caller who then finds Follow too slow.
func (c *Client) Doubt() (moveOn func()) {
	t := c.turn()
	return func() { c.moveOn(t, errors.New("its changes are late")) }
}

// withLeader has a member that is cut off from the others fail at once.
func withLeader(ctx context.Context) context.Context {
	return metadata.AppendToOutgoingContext(ctx, rpctypes.MetadataRequireLeaderKey, rpctypes.MetadataHasLeader)
}

// try asks the current member once.
func (c *Client) try(ctx context.Context, timeout time.Duration, ask func(context.Context, *member) error) error {
	t := c.turn()
	limited, cancel := context.WithTimeout(withLeader(ctx), timeout)
	defer cancel()
	err := ask(limited, t.member)
	if err == nil {
		return nil
	}
	if ctx.Err() == nil && isMembersFault(err) {
		c.moveOn(t, err)
	}
	return failure{t.url, err}
}

// insist is for a request that is safe to repeat.
func (c *Client) insist(ctx context.Context, timeout time.Duration, ask func(context.Context, *member) error) error {
	for began := time.Now(); ; {
		err := c.try(ctx, timeout, ask)
		if err == nil || !isMembersFault(err) || time.Since(began) > giveUpAfter {
			return err
		}
		select {
		case <-time.After(retryPause):
		case <-ctx.Done():
			return err
		}
	}
}

func isMembersFault(err error) bool {
	code := status.Code(err)
	return code == codes.Unavailable || code == codes.DeadlineExceeded
}

// A failure is a member's error, without gRPC's framing.
type failure struct {
	url   string
	cause error
}

func (f failure) Error() string { return "etcd at " + f.url + ": " + status.Convert(f.cause).Message() }

func (f failure) Unwrap() error { return f.cause }

// is compares by text, which is all that is left of one of etcd's errors after the wire.
func is(err, target error) bool {
	var f failure
	return errors.As(err, &f) && status.Convert(f.cause).Message() == status.Convert(target).Message()
}
