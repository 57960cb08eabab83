// Package standalone runs built-in controllers against any cluster, in the place of
// kube-controller-manager or kube-scheduler. It decides as whom they act, and which probes and metrics the process serves.
package standalone

import (
	"context"
	"log/slog"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/app/builtin"
	"github.com/setpoint/setpoint/internal/engine"
	"github.com/setpoint/setpoint/internal/engine/leaderelection"
)

// Options describe the process.
type Options struct {
	Cluster *rest.Config
	builtin.Selection
	Elections builtin.Elections
	// Gates are those of the cluster that differ from its version's defaults.
	Gates map[string]bool
	// OwnAccounts has each controller write as its ServiceAccount.
	OwnAccounts bool
	// DryRun is optionally given the writes in place of the cluster. No Lease is taken then.
	DryRun  func(control.DryRunStep)
	Serving Serving
	Log     *slog.Logger
}

// Run returns once the context has ended, the controllers have stopped and their Lease is handed over.
// It waits for a cluster that cannot be reached, and refuses one that is newer than its types or needs a controller
// that it lacks.
func Run(ctx context.Context, o Options) error {
	for _, candidate := range []*leaderelection.Candidate{o.Elections.Manager, o.Elections.Scheduler} {
		if candidate != nil { // it stays the same when the controllers start again
			candidate.Identity = leaderelection.NewIdentity()
		}
	}
	inspector, err := o.newInspector()
	if err != nil {
		return err
	}
	if o.DryRun != nil {
		o.Elections = builtin.Elections{}
	}
	writer, err := o.writers()
	if err != nil {
		return err
	}
	metrics := prometheus.NewRegistry()
	metrics.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	var uncached atomic.Pointer[func() []string]
	s := &supervisor{inspector: inspector}
	s.run = func(ctx context.Context, found *inspection) error {
		host := &engine.Host{
			Writer: writer, Settings: o.Settings(o.Elections), Unserved: found.unserved,
			CacheOpened: func(unsynced func() []string) { uncached.Store(&unsynced) },
		}
		opts := control.Options{Log: o.Log, Metrics: metrics, DryRun: o.DryRun, Host: host}
		return control.Run(ctx, o.Tuning.Limit(o.Cluster), opts, o.For(found.features).Runners()...)
	}
	stop, err := o.serve(metrics, s.unmet, func() []string {
		if missing := uncached.Load(); missing != nil {
			return (*missing)()
		}
		return []string{"everything"}
	})
	if err != nil {
		return err
	}
	defer stop()
	return s.supervise(ctx)
}
