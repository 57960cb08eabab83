// Package leaderelection decides which of several replicas may write, by a Lease that client-go's electors
// honour too.
//
// It is not client-go's elector, which polls with up to 120% jitter, goes on for a retry period beyond its
// deadline, and cannot hold back a write that a process makes when it wakes from being frozen.
package leaderelection

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	coordinationv1client "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
)

// Timing is the intervals of an election. The zero value means DefaultTiming.
type Timing struct {
	// LeaseDuration is how long the others wait after the last renewal that they saw.
	LeaseDuration time.Duration
	// RenewDeadline is how long a leader writes after it began its last renewal.
	RenewDeadline time.Duration
	// RetryPeriod is the time between two renewals, and between two looks at somebody else's Lease.
	RetryPeriod time.Duration
}

// DefaultTiming is upstream's.
func DefaultTiming() Timing { return Timing{15 * time.Second, 10 * time.Second, 2 * time.Second} }

// Validate refuses intervals at which two could lead at once, or none for long.
func (t Timing) Validate() error {
	switch t = cmp.Or(t, DefaultTiming()); {
	case t.RetryPeriod <= 0:
		return fmt.Errorf("the retry period is %v: it must be more than 0", t.RetryPeriod)
	case t.RenewDeadline <= t.RetryPeriod:
		return fmt.Errorf("the renew deadline (%v) must be longer than the retry period (%v)", t.RenewDeadline, t.RetryPeriod)
	case t.LeaseDuration <= t.RenewDeadline:
		return fmt.Errorf("the lease duration (%v) must be longer than the renew deadline (%v)", t.LeaseDuration,
			t.RenewDeadline)
	}
	return nil
}

// margin is how long a leader's last write may be on its way before the next leader could miss it.
func (t Timing) margin() time.Duration { return t.LeaseDuration - t.RenewDeadline }

// A Candidate is one replica's part in one election.
type Candidate struct {
	Lease types.NamespacedName
	// Identity defaults to a new one. Whoever gives one must know that its last user has ended.
	Identity string
	Timing

	term     atomic.Pointer[Term]
	standsBy atomic.Bool
}

// NewIdentity returns one that no other process has.
func NewIdentity() string {
	hostname, _ := os.Hostname() // it only helps people tell the replicas apart
	return hostname + "_" + string(uuid.NewUUID())
}

// StandsBy reports whether the candidate is running, and has last found the Lease held by another.
func (c *Candidate) StandsBy() bool { return c.standsBy.Load() }

// Run calls lead for each term that the candidate wins, until the context ends or lead fails. Lead must
// return once its own context has ended. Run then hands the Lease over.
func (c *Candidate) Run(
	ctx context.Context, config *rest.Config, log *slog.Logger, lead func(context.Context, *Term) error,
) error {
	l, err := c.connect(config, log)
	if err != nil {
		return err
	}
	var last *Term
	defer func() { l.handOver(ctx, last.unknownFor()) }()
	for {
		won, ok := l.win(ctx, &c.standsBy)
		if !ok {
			return nil
		}
		l.log.Info("Leading", "identity", l.identity)
		last = newTerm(l.Timing, won)
		c.term.Store(last)
		err := last.serve(ctx, l, lead)
		c.term.Store(nil)
		if err != nil || ctx.Err() != nil {
			return err
		}
		l.log.Warn("Lost the Lease, stopped the controllers, and went back to standby")
		// The Lease may still be ours, and the next term knows nothing of this one's unanswered writes.
		if !pause(ctx, last.unknownFor(), nil) {
			return nil
		}
	}
}

func (c *Candidate) connect(config *rest.Config, log *slog.Logger) (*lock, error) {
	if c.Lease.Namespace == "" || c.Lease.Name == "" {
		return nil, fmt.Errorf("the Lease %q needs both a namespace and a name", c.Lease)
	}
	config = rest.CopyConfig(config)
	config.QPS, config.RateLimiter = -1, nil // a renewal must never queue behind other requests
	config.ContentType, config.UserAgent = runtime.ContentTypeProtobuf, "setpoint/leader-election"
	client, err := coordinationv1client.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	return &lock{
		Timing: cmp.Or(c.Timing, DefaultTiming()), leases: client.Leases(c.Lease.Namespace), name: c.Lease.Name,
		identity: cmp.Or(c.Identity, NewIdentity()), log: log.With("lease", c.Lease.String()),
	}, c.Validate()
}

// slowestStop is how long controllers may take to notice the end of their term.
const slowestStop = 20 * time.Second

// Check fails if a term is long over and its controllers have not stopped, so that this replica
// can never lead again.
func (c *Candidate) Check() error {
	if t := c.term.Load(); t != nil && t.left() < -slowestStop {
		return fmt.Errorf("the term on the Lease %s is over, and its controllers do not stop", c.Lease)
	}
	return nil
}

// win returns when the attempt began that got the Lease, or false once the context has ended.
func (l *lock) win(ctx context.Context, standsBy *atomic.Bool) (began time.Time, ok bool) {
	defer standsBy.Store(false)
	ctx, cancel := context.WithCancel(ctx)
	var watching sync.WaitGroup
	defer watching.Wait()
	defer cancel()
	changed := make(chan struct{}, 1)
	watch := sync.OnceFunc(func() { watching.Go(func() { l.watch(ctx, changed) }) })
	for logged := ""; ; {
		began = time.Now()
		err := l.claim(ctx)
		if err == nil {
			return began, true
		}
		standsBy.Store(errors.As(err, &heldError{}))
		if ctx.Err() == nil && err.Error() != logged {
			logged = err.Error()
			l.logFailure(err)
		}
		watch()
		wait := l.RetryPeriod
		if left := time.Until(l.expires); left > 0 {
			wait = min(wait, left)
		}
		if !pause(ctx, wait, changed) {
			return began, false
		}
	}
}

func (l *lock) logFailure(err error) {
	if held := (heldError{}); errors.As(err, &held) {
		l.log.Info("Standing by", "leader", held.by)
	} else if !isLostRace(err) {
		l.log.Warn("Cannot take part in the election", "err", err)
	}
}

// pause waits for d, or until the channel has a value, and reports whether the context is still alive.
func pause(ctx context.Context, d time.Duration, orUntil <-chan struct{}) bool {
	select {
	case <-time.After(d):
	case <-orUntil:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
