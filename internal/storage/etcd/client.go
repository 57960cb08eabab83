// Package etcd talks to an etcd cluster. It decides which member to ask, and what a failure says about a write.
//
// It has one of etcd's own clients for each member. It asks one member at a time, and moves on as soon as that one
// fails or falls silent. A single client for all members would spread its requests, so a frozen member or a learner
// would go on getting a share of them.
package etcd

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

const (
	// MaxSilence is how long a member may be silent before the next is asked. Any byte from it ends the silence, so a
	// slow link is not taken for a dead one.
	MaxSilence = 2 * time.Second
	// giveUpAfter outlasts an election among the members, and etcd's own time-out for a request.
	giveUpAfter = 8 * time.Second
	// maxRequestTime ends a request to a member that keeps sending, but not the whole answer.
	maxRequestTime = 30 * time.Second
	retryPause     = 50 * time.Millisecond
)

// A Client is safe for concurrent use. Its callers' keys are without the prefix.
//
// At any time one member is selected, and gets all new requests and the watch. Its mu guards that selection, and is
// never held across a request. The two locks that are channels, leases.lock and then member.connecting, are held
// across one, and a caller can stop waiting for them.
type Client struct {
	prefix  string
	members []*member
	log     *slog.Logger
	leases  *leases

	mu      sync.Mutex
	current *selection
}

// A selection is the period in which one member gets the requests. Its context ends at the fail-over.
type selection struct {
	*member
	ctx context.Context
	end context.CancelFunc
}

// New checks the configuration. It connects on first use.
func New(config Config, log *slog.Logger) (*Client, error) {
	if len(config.Servers) == 0 {
		return nil, errors.New("no etcd server is named")
	}
	prefix, err := config.prefix()
	if err != nil {
		return nil, err
	}
	if _, err := config.password(); err != nil {
		return nil, err
	}
	c := &Client{prefix: prefix, log: log, leases: newLeases()}
	for _, server := range config.Servers {
		m, err := newMember(config, server)
		if err != nil {
			return nil, err
		}
		c.members = append(c.members, m)
	}
	c.selectMember(rand.N(len(c.members)))
	return c, nil
}

// Prefix is what starts every key in etcd.
func (c *Client) Prefix() string { return c.prefix }

// Close ends all requests.
func (c *Client) Close() {
	for _, m := range c.members {
		m.close()
	}
}

func (c *Client) selectMember(index int) {
	c.current = &selection{member: c.members[index%len(c.members)]}
	c.current.ctx, c.current.end = context.WithCancel(context.Background())
}

func (c *Client) selection() *selection {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.current
}

// failOver selects the next member, unless another failed request has done so already.
func (c *Client) failOver(from *selection, cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.current == from {
		from.end()
		c.selectMember(slices.Index(c.members, from.member) + 1)
		c.log.Debug("Moving on to another etcd member", "from", from.url, "to", c.current.url, "cause", cause)
	}
}

// A request is one call of a member's client.
type request func(context.Context, *clientv3.Client) error

// try asks the current member once, and waits for as long as it is never silent for longer than maxSilence.
func (c *Client) try(ctx context.Context, maxSilence time.Duration, ask request) error {
	t := c.selection()
	limited, cancel := context.WithTimeout(ctx, maxRequestTime)
	defer cancel()
	limited, stop := t.untilSilent(limited, maxSilence)
	defer stop()
	err := t.call(limited, ask)
	if err == nil {
		return nil
	}
	if ctx.Err() == nil && !isAboutRequest(err) {
		c.failOver(t, err)
	}
	return &memberError{t.url, err}
}

// repeat tries the members in turn. It is only for a request that is safe to repeat.
func (c *Client) repeat(ctx context.Context, maxSilence time.Duration, ask request) error {
	return c.retry(ctx, func(err error) bool { return !isAboutRequest(err) }, func() error {
		return c.try(ctx, maxSilence, ask)
	})
}

// retry repeats an attempt until every member has had its turn and giveUpAfter has passed.
func (c *Client) retry(ctx context.Context, retriable func(error) bool, attempt func() error) error {
	began := time.Now()
	for attempts := 1; ; attempts++ {
		err := attempt()
		if err == nil || !retriable(err) || attempts > len(c.members) && time.Since(began) > giveUpAfter {
			return err
		}
		select {
		case <-time.After(retryPause):
		case <-ctx.Done():
			return err
		}
	}
}
