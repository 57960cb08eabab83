package control

import (
	"cmp"
	"context"
	"sync"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/utils/lru"

	"github.com/setpoint/setpoint/internal/engine/leaderelection"
)

const (
	// knownGoneSize is how many deleted owners each controller remembers.
	knownGoneSize = 1000
	// builtInManager owns the fields of built-in controllers. It is upstream's name, which tools look for.
	builtInManager = "kube-controller-manager"
)

// whileLeading runs a term each time that this replica wins the Lease, until the context ends.
func (r *replica) whileLeading(ctx context.Context, candidate *leaderelection.Candidate, runners []Runner) error {
	r.measures.leading(candidate.Lease.Name, false)
	decided := r.observeElection(candidate)
	defer decided()
	return candidate.Run(ctx, r.config, r.log, func(ctx context.Context, term *leaderelection.Term) error {
		decided()
		r.measures.leading(candidate.Lease.Name, true)
		defer r.measures.leading(candidate.Lease.Name, false)
		return r.runTerm(ctx, term, runners)
	})
}

// observeElection has a test wait for as long as it can take to win the Lease of a replica that has crashed.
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
func (r *replica) runTerm(ctx context.Context, term *leaderelection.Term, runners []Runner) (err error) {
	handles := make([]*Handle, len(runners))
	for i, runner := range runners {
		if handles[i], err = r.newHandle(runner, term); err != nil {
			return err
		}
	}
	var running sync.WaitGroup
	defer running.Wait()
	isReadable := func(t *table) <-chan struct{} { return t.synced }
	if term != nil {
		isReadable = r.cache.catchingUp(ctx, &running)
	}
	for i, h := range handles {
		running.Go(func() { h.events.run(ctx) })
		running.Go(func() {
			if h.awaitCache(ctx, isReadable) {
				runners[i].run(ctx, h)
			}
		})
	}
	<-ctx.Done()
	return nil
}

func (r *replica) newHandle(runner Runner, term *leaderelection.Term) (*Handle, error) {
	id, uses := runner.Describe()
	config, manager := r.config, id.Name
	if r.host.Writer != nil {
		config, manager = r.host.Writer(id.Name, id.Component), builtInManager
	}
	if term != nil {
		config = rest.CopyConfig(config)
		config.Wrap(term.Guard)
	}
	writer, _, err := newClient(config, cmp.Or(id.FieldManager, manager), id.Name)
	if err != nil {
		return nil, err
	}
	if r.host.FastPath != nil && config.QPS <= 0 && config.RateLimiter == nil { // it would go round a limit
		writer.fastPath, writer.term = r.host.FastPath(id.Component, writer.fieldManager), term
	}
	log := r.log.With("controller", id.Name)
	return &Handle{
		Log: log, name: id.Name, uses: uses, settings: r.host.Settings[id.Name], term: term, dryRun: r.host.DryRun,
		cache: r.cache, crew: r.crew, client: writer, knownGone: lru.New(knownGoneSize), limiters: r.limiters, measures: r.measures, observer: r.observer,
		events: &recorder{client: writer, crew: r.crew, component: id.Component, log: log, waiting: make(chan struct{}, 1)},
	}, nil
}

// catalogPatience is how long a controller of all kinds waits for one of them, which must not hold up the rest.
const catalogPatience = 5 * time.Second

// awaitCache returns once all that the controller declares can be read, or false if the context ends first.
func (h *Handle) awaitCache(ctx context.Context, isReadable func(*table) <-chan struct{}) bool {
	if h.observer != nil {
		h.observer.Began("the start of " + h.name)
		defer h.observer.Ended("the start of "+h.name, nil)
	}
	var declared []*table
	for _, access := range h.uses {
		declared = append(declared, h.cache.table(access.Resource))
	}
	awaitAll(ctx, declared, isReadable)
	if h.uses.hasAnyKind() && ctx.Err() == nil {
		limited, cancel := context.WithTimeout(ctx, catalogPatience)
		defer cancel()
		awaitAll(limited, h.cache.catalog.peek(objectKey{}).(*catalogObject).tables, isReadable)
	}
	return ctx.Err() == nil
}

func awaitAll(ctx context.Context, tables []*table, isReadable func(*table) <-chan struct{}) {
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
