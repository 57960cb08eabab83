package control

import (
	"cmp"
	"context"
	"log/slog"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/internal/engine/host"
	"github.com/setpoint/setpoint/internal/engine/leaderelection"
	"github.com/setpoint/setpoint/internal/engine/passes"
)

// Options are how controllers run. The zero value works, for a single replica.
type Options struct {
	// Lease switches leader election on. Of the replicas that name the same Lease, one runs its controllers,
	// and the others keep their caches warm.
	Lease types.NamespacedName
	// Metrics gets the metrics for as long as Run runs.
	Metrics prometheus.Registerer
	// Log defaults to the context's logger, and then to [slog.Default].
	Log *slog.Logger
}

// Run runs controllers against a cluster, on one shared cache. It returns nil once the context has ended
// and they have stopped. Writes in flight may or may not land.
//
// It fails at once if a declaration is faulty, or names a kind that the cluster does not serve as
// declared. Any later failure is logged, and retried.
func Run(ctx context.Context, config *rest.Config, opts Options, runners ...Runner) error {
	log := cmp.Or(opts.Log, logr.FromContextAsSlogLogger(ctx), slog.Default())
	ctx = logr.NewContextWithSlogLogger(ctx, log)
	config = rest.CopyConfig(config)
	config.QPS = cmp.Or(config.QPS, -1) // client-go's default of 5 would be the bottleneck, and servers shed load themselves

	if err := checkDeclarations(runners); err != nil {
		return err
	}
	lent, hosted := host.From(ctx)
	if lent.Consult != nil {
		lent.Consult(panelOf(runners))
		return nil
	}
	var newerServer bool
	if !hosted {
		var err error
		if newerServer, err = checkServer(ctx, config, runners); err != nil {
			return unlessStopped(ctx, err)
		}
	}
	measures, err := register(opts.Metrics)
	if err != nil {
		return err
	}
	defer measures.unregister()

	var candidate *leaderelection.Candidate
	if opts.Lease != (types.NamespacedName{}) {
		candidate = &leaderelection.Candidate{Lease: opts.Lease}
	}
	r := &replica{config: config, host: lent, log: log, observer: passes.From(ctx), measures: measures, newerServer: newerServer}
	return r.run(ctx, candidate, runners)
}

func unlessStopped(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return nil
	}
	return err
}
