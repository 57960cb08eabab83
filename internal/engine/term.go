package engine

import (
	"cmp"
	"context"
	"sync"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/utils/lru"

	"github.com/setpoint/setpoint/internal/engine/apiclient"
	"github.com/setpoint/setpoint/internal/engine/cache"
	"github.com/setpoint/setpoint/internal/engine/events"
	"github.com/setpoint/setpoint/internal/engine/leaderelection"
	"github.com/setpoint/setpoint/internal/engine/object"
)

const (
	// knownGoneSize is how many deleted owners each controller remembers.
	knownGoneSize = 1000
	// builtInManager owns the fields of built-in controllers. It is upstream's name, which tools look for.
	builtInManager = "kube-controller-manager"
)

// runWhileLeading runs a term each time that this replica wins the Lease, until the context ends.
func (r *replica) runWhileLeading(
	ctx context.Context, candidate *leaderelection.Candidate, controllers []Controller,
) error {
	r.metrics.SetLeader(candidate.Lease.Name, false)
	decided := r.observeElection(candidate)
	defer decided()
	return candidate.Run(ctx, r.config, r.opts.Log, func(ctx context.Context, term *leaderelection.Term) error {
		decided()
		r.metrics.SetLeader(candidate.Lease.Name, true)
		defer r.metrics.SetLeader(candidate.Lease.Name, false)
		return r.runTerm(ctx, term, controllers)
	})
}

// observeElection makes a test wait for as long as it can take to win the Lease of a replica that has crashed.
func (r *replica) observeElection(candidate *leaderelection.Candidate) (decided func()) {
	if r.observer == nil {
		return func() {}
	}
	key := "the election on " + candidate.Lease.String()
	r.observer.Began(key)
	end := sync.OnceFunc(func() { r.observer.Ended(key, nil) })
	standingBy := time.AfterFunc(2*leaderelection.DefaultTiming().LeaseDuration, end)
	return func() { standingBy.Stop(); end() }
}

// runTerm runs controllers until the context ends. Nothing that they remember outlives it.
// Without an election, term is nil.
func (r *replica) runTerm(ctx context.Context, term *leaderelection.Term, controllers []Controller) (err error) {
	handles := make([]*Handle, len(controllers))
	for i, c := range controllers {
		if handles[i], err = r.newHandle(c, term); err != nil {
			return err
		}
	}
	var running sync.WaitGroup
	defer running.Wait()
	isReadable := (*cache.Table).Synced
	if term != nil {
		isReadable = r.cache.CatchUp(ctx, &running)
	}
	for i, h := range handles {
		running.Go(func() { h.events.Run(ctx) })
		running.Go(func() {
			if h.awaitCache(ctx, isReadable) {
				controllers[i].run(ctx, h)
			}
		})
	}
	<-ctx.Done()
	return nil
}

func (r *replica) newHandle(c Controller, term *leaderelection.Term) (*Handle, error) {
	config, manager := r.config, c.Name
	if r.host.Writer != nil {
		config, manager = r.host.Writer(c.Name, c.Component), builtInManager
	}
	manager = cmp.Or(c.FieldManager, manager)
	if term != nil {
		config = rest.CopyConfig(config)
		config.Wrap(term.Guard)
	}
	client, err := apiclient.New(config, manager, c.Name)
	if err != nil {
		return nil, err
	}
	rateLimited := config.QPS > 0 || config.RateLimiter != nil // the fast path would bypass the limit
	if r.host.FastPath != nil && !rateLimited {
		client.UseFastPath(r.host.FastPath(c.Component, manager), term)
	}
	log := r.opts.Log.With("controller", c.Name)
	return &Handle{
		Log: log, replica: r, name: c.Name, uses: c.Uses, term: term, client: client,
		events: events.NewRecorder(client, r.pool, c.Name, c.Component, log), knownGone: lru.New(knownGoneSize),
	}, nil
}

func (c *Controller) run(ctx context.Context, h *Handle) {
	if c.Loop != nil {
		c.runLoop(ctx, h)
	} else {
		c.runReconciler(ctx, h)
	}
}

// runLoop starts the loop again after a panic, once the writes that it had in flight can have landed.
func (c *Controller) runLoop(ctx context.Context, h *Handle) {
	for err := c.runLoopOnce(ctx, h); err != nil; err = c.runLoopOnce(ctx, h) {
		h.Log.Error("The controller failed, and will start again", "err", err)
		select {
		case <-time.After(h.term.Margin()):
		case <-ctx.Done():
			return
		}
	}
}

func (c *Controller) runLoopOnce(ctx context.Context, h *Handle) (err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer object.RecoverInto(&err, "Run")
	c.Loop(ctx, h)
	return nil
}

// catalogTimeout is how long a controller of all kinds waits for one of them, which must not hold up the rest.
const catalogTimeout = 5 * time.Second

// awaitCache returns once all that the controller declares can be read, or false if the context ends first.
func (h *Handle) awaitCache(ctx context.Context, isReadable func(*cache.Table) <-chan struct{}) bool {
	if h.observer != nil {
		h.observer.Began("the start of " + h.name)
		defer h.observer.Ended("the start of "+h.name, nil)
	}
	var declared []*cache.Table
	for _, access := range h.uses {
		declared = append(declared, h.cache.Tables(access.Resource)...)
	}
	awaitAll(ctx, declared, isReadable)
	if h.uses.HasAnyKind() && ctx.Err() == nil {
		limited, cancel := context.WithTimeout(ctx, catalogTimeout)
		defer cancel()
		awaitAll(limited, h.cache.CatalogTables(), isReadable)
	}
	return ctx.Err() == nil
}

func awaitAll(ctx context.Context, tables []*cache.Table, isReadable func(*cache.Table) <-chan struct{}) {
	var all []<-chan struct{}
	for _, t := range tables { // asking starts the work, so all are asked before any is waited for
		all = append(all, isReadable(t))
	}
	for _, readable := range all {
		select {
		case <-readable:
		case <-ctx.Done():
		}
	}
}
