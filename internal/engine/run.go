package engine

import (
	"cmp"
	"context"
	"log/slog"
	"slices"

	"github.com/go-logr/logr"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/internal/base/workerpool"
	"github.com/setpoint/setpoint/internal/engine/apiclient"
	"github.com/setpoint/setpoint/internal/engine/cache"
	"github.com/setpoint/setpoint/internal/engine/leaderelection"
	"github.com/setpoint/setpoint/internal/engine/metrics"
	"github.com/setpoint/setpoint/internal/engine/object"
)

// A replica is one call of Run. Its cache is kept current whether or not it leads. Its fields are set before any
// controller starts, and do not change afterwards.
type replica struct {
	opts     Options
	host     Host // zero outside Setpoint's own commands
	config   *rest.Config
	observer Observer // optional
	metrics  *metrics.Metrics
	cache    *cache.Cache
	pool     *workerpool.Pool                  // runs the requests that are sent together
	limiters map[object.Resource]*rate.Limiter // of each system outside the cluster

	// newerServer says that built-in objects may have fields that our types lack.
	newerServer bool
}

// Run is control.Run, for controllers that have passed Validate.
func Run(ctx context.Context, config *rest.Config, opts Options, controllers []Controller) error {
	if err := opts.validate(controllers); err != nil {
		return err
	}
	opts.Log = cmp.Or(opts.Log, logr.FromContextAsSlogLogger(ctx), slog.Default())
	ctx = logr.NewContextWithSlogLogger(ctx, opts.Log) // for client-go
	r := &replica{opts: opts, config: rest.CopyConfig(config), observer: ObserverOf(config)}
	// client-go's default of 5 requests a second would be the bottleneck, and servers shed load themselves.
	r.config.QPS = cmp.Or(config.QPS, -1)

	var err error
	if opts.Host != nil {
		r.host = *opts.Host
	} else if r.newerServer, err = checkServer(ctx, r.config, controllers); err != nil {
		return unlessStopped(ctx, err)
	}
	if r.metrics, err = metrics.Register(opts.Metrics); err != nil {
		return err
	}
	defer r.metrics.Unregister()
	return r.run(ctx, controllers)
}

func unlessStopped(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return nil
	}
	return err
}

func (r *replica) run(ctx context.Context, controllers []Controller) error {
	client, err := apiclient.New(r.config, "setpoint-cache", "")
	if err != nil {
		return err
	}
	discoverer, err := client.Discovery(r.config)
	if err != nil {
		return err
	}
	r.cache = cache.New(cache.Options{
		Client: client, Log: r.opts.Log, Namespaces: sets.List(sets.New(r.opts.Namespaces...)),
		Local: r.host.Local, LocalLags: r.host.LocalLags, Unserved: r.host.Unserved,
	})
	r.pool = workerpool.New()
	defer r.pool.Close()
	defer r.cache.Wait()
	running, ctx := errgroup.WithContext(ctx)

	var uses object.AccessList
	for _, c := range controllers {
		uses = append(uses, c.Uses...)
	}
	r.limiters = newLimiters(uses)
	r.openCache(ctx, uses)
	if uses.HasAnyKind() {
		r.cache.FollowDiscovery(ctx, discoverer)
	}
	for candidate, members := range r.byElection(controllers) {
		running.Go(func() error {
			if candidate == nil {
				return r.runTerm(ctx, nil, members)
			}
			return r.runWhileLeading(ctx, candidate, members)
		})
	}
	<-ctx.Done()
	return running.Wait()
}

// byElection groups the controllers by the election that they must win. Those under nil just run.
func (r *replica) byElection(controllers []Controller) map[*leaderelection.Candidate][]Controller {
	var common *leaderelection.Candidate
	if r.opts.Lease != (types.NamespacedName{}) && r.opts.DryRun == nil {
		common = &leaderelection.Candidate{Lease: r.opts.Lease}
	}
	groups := map[*leaderelection.Candidate][]Controller{}
	for _, c := range controllers {
		candidate := cmp.Or(r.host.Settings[c.Name].Election, common)
		groups[candidate] = append(groups[candidate], c)
	}
	return groups
}

// openCache starts to cache the kinds that the controllers read as Go types.
func (r *replica) openCache(ctx context.Context, uses object.AccessList) {
	var opened []*cache.Table
	for _, access := range uses {
		if goType := object.GoType(access); goType != nil {
			opened = append(opened, r.cache.Open(ctx, access.Resource, goType)...)
		}
	}
	if r.host.CacheOpened == nil {
		return
	}
	r.host.CacheOpened(func() (unsynced []string) {
		for _, t := range opened {
			if !t.IsSynced() {
				unsynced = append(unsynced, t.Resource().String())
			}
		}
		slices.Sort(unsynced)
		return unsynced
	})
}
