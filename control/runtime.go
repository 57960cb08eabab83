package control

import (
	"cmp"
	"context"
	"log/slog"
	"sync"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"k8s.io/utils/lru"

	"github.com/setpoint/setpoint/internal/host"
	"github.com/setpoint/setpoint/internal/passes"
)

const (
	// knownGoneSize is how many deleted owners each controller remembers.
	knownGoneSize = 1000
	// builtInManager owns the fields of built-in controllers. It is upstream's name, which tools look for.
	builtInManager = "kube-controller-manager"
)

// A term is the time for which a set of controllers runs. Nothing that it has cached outlives it.
type term struct {
	config   *rest.Config
	host     *host.Host // nil outside a cluster's own process
	observer passes.Observer
	measures *measures
	cache    *cache
	limiters map[Resource]*rate.Limiter // of each Outside
}

// runTerm runs controllers until the context ends. Each begins work once all that it declares is cached.
func runTerm(ctx context.Context, config *rest.Config, log *slog.Logger, measures *measures, runners []Runner) error {
	reader, connection, err := newClient(config, "setpoint-cache", "")
	if err != nil {
		return err
	}
	discoverer, err := discovery.NewDiscoveryClientForConfigAndClient(config, connection)
	if err != nil {
		return err
	}
	t := &term{config: config, host: host.From(ctx), observer: passes.From(ctx), measures: measures, limiters: map[Resource]*rate.Limiter{}}
	t.cache = newCache(reader, t.host, log)
	handles := make([]*Handle, len(runners))
	for i, runner := range runners {
		if handles[i], err = t.newHandle(runner); err != nil {
			return err
		}
	}

	var running sync.WaitGroup
	if t.openDeclared(ctx, handles) {
		running.Go(func() { t.cache.followDiscovery(ctx, discoverer) })
	}
	for i, h := range handles {
		running.Go(func() { h.events.run(ctx) })
		running.Go(func() {
			if h.awaitCache(ctx) {
				runners[i].run(ctx, h)
			}
		})
	}
	<-ctx.Done()
	running.Wait()
	t.cache.feeds.Wait()
	return nil
}

func (t *term) newHandle(runner Runner) (*Handle, error) {
	id, uses := runner.Describe()
	config, manager := t.config, id.Name
	if t.host != nil {
		config, manager = t.host.Writer(id.Name, id.Component), builtInManager
	}
	writer, _, err := newClient(config, cmp.Or(id.FieldManager, manager), id.Name)
	if err != nil {
		return nil, err
	}
	if t.host != nil && t.host.ShortCut != nil {
		writer.shortCut = func(ctx context.Context, obj Object) (runtime.Object, bool, error) {
			return t.host.ShortCut(ctx, id.Component, writer.fieldManager, obj)
		}
	}
	for _, access := range uses {
		if access.perSecond > 0 && t.limiters[access.Resource] == nil {
			t.limiters[access.Resource] = rate.NewLimiter(rate.Limit(access.perSecond), max(1, int(access.perSecond)))
		}
	}
	log := t.cache.log.With("controller", id.Name)
	return &Handle{
		Log: log, name: id.Name, uses: uses, cache: t.cache, client: writer, knownGone: lru.New(knownGoneSize),
		limiters: t.limiters, measures: t.measures, observer: t.observer,
		events: &recorder{client: writer, component: id.Component, log: log, waiting: make(chan struct{}, 1)},
	}, nil
}

// openDeclared caches the kinds that controllers name, and reports whether one of them reads all kinds.
func (t *term) openDeclared(ctx context.Context, handles []*Handle) (anyKind bool) {
	for _, h := range handles {
		for _, access := range h.uses {
			if access.newObject != nil {
				t.cache.open(ctx, access.Resource, access.newObject)
			}
			anyKind = anyKind || access.Resource == anyResource
		}
	}
	return anyKind
}

func (h *Handle) awaitCache(ctx context.Context) bool {
	if h.observer != nil {
		h.observer.Began("the start of " + h.name)
		defer h.observer.Ended("the start of "+h.name, nil)
	}
	for _, access := range h.uses {
		select {
		case <-h.cache.table(access.Resource).synced:
		case <-ctx.Done():
			return false
		}
	}
	return true
}
