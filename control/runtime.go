package control

import (
	"context"
	"log/slog"
	"slices"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/internal/base/workerpool"
	"github.com/setpoint/setpoint/internal/engine/host"
	"github.com/setpoint/setpoint/internal/engine/leaderelection"
	"github.com/setpoint/setpoint/internal/engine/passes"
)

// A replica is one call of Run. Its cache is kept current whether or not it leads.
type replica struct {
	config   *rest.Config
	host     host.Host // zero outside Setpoint's own commands
	log      *slog.Logger
	observer passes.Observer
	measures *measures
	cache    *cache
	crew     *workerpool.Crew           // makes the writes that go out together
	limiters map[Resource]*rate.Limiter // of each Outside

	newerServer bool // than our types
}

// run runs controllers until the context ends. Those that have no election of their own take part in common.
func (r *replica) run(ctx context.Context, common *leaderelection.Candidate, runners []Runner) error {
	reader, connection, err := newClient(r.config, "setpoint-cache", "")
	if err != nil {
		return err
	}
	discoverer, err := discovery.NewDiscoveryClientForConfigAndClient(r.config, connection)
	if err != nil {
		return err
	}
	r.cache, r.crew = newCache(reader, r.host, r.log), workerpool.New()
	r.cache.newerServer = r.newerServer
	defer r.crew.Dismiss()
	defer r.cache.feeds.Wait()
	running, ctx := errgroup.WithContext(ctx)

	var uses []Access
	parties := map[*leaderelection.Candidate][]Runner{}
	for _, runner := range runners {
		id, declared := runner.Describe()
		candidate := r.host.Settings[id.Name].Election
		if candidate == nil {
			candidate = common
		}
		uses, parties[candidate] = append(uses, declared...), append(parties[candidate], runner)
	}
	r.openDeclared(ctx, uses)
	if accessList(uses).hasAnyKind() {
		r.cache.feeds.Go(func() { r.cache.followDiscovery(ctx, discoverer) })
	}
	for candidate, members := range parties {
		running.Go(func() error {
			if candidate == nil {
				return r.runTerm(ctx, nil, members)
			}
			return r.whileLeading(ctx, candidate, members)
		})
	}
	<-ctx.Done()
	return running.Wait()
}

// openDeclared caches the kinds that controllers name, and sets the pace of their outside systems.
func (r *replica) openDeclared(ctx context.Context, uses []Access) {
	r.limiters = map[Resource]*rate.Limiter{}
	var declared []*table
	for _, access := range uses {
		if access.newObject != nil && !r.host.Unserved.Has(access.Resource.GroupVersionResource) {
			follow := func(t *table) { r.cache.follow(ctx, t, access.newObject) }
			if t, opened := r.cache.open(access.Resource, false, follow); opened {
				declared = append(declared, t)
			}
		}
		if access.perSecond > 0 && r.limiters[access.Resource] == nil {
			r.limiters[access.Resource] = rate.NewLimiter(rate.Limit(access.perSecond), max(1, int(access.perSecond)))
		}
	}
	if r.host.Caching != nil {
		r.host.Caching(func() (missing []string) {
			for _, t := range declared {
				if !t.isSynced() {
					missing = append(missing, t.resource.String())
				}
			}
			slices.Sort(missing)
			return missing
		})
	}
}
