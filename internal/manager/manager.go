// Package manager runs built-in controllers against somebody else's cluster, in the place of
// kube-controller-manager or kube-scheduler. It decides as whom they act, and what the process tells of itself.
package manager

import (
	"context"
	"log/slog"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/builtin"
	"github.com/setpoint/setpoint/internal/host"
)

// Options describe the process.
type Options struct {
	Cluster *rest.Config
	builtin.Selection
	Elections builtin.Elections
	// OwnAccounts has each controller write as its ServiceAccount.
	OwnAccounts bool
	// DryRun optionally hears of each step in place of the cluster. No Lease is taken then.
	DryRun  func(host.Step)
	Serving Serving
	Log     *slog.Logger
}

// Run returns once the context has ended, the controllers have stopped and their Lease is handed over.
// It waits for a cluster that cannot be reached.
func Run(ctx context.Context, o Options) error {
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
	stop, err := o.serve(metrics, func() []string {
		if missing := uncached.Load(); missing != nil {
			return (*missing)()
		}
		return []string{"everything"}
	})
	if err != nil {
		return err
	}
	defer stop()
	ctx = host.With(ctx, host.Host{
		Writer: writer, Settings: o.Settings(o.Elections), DryRun: o.DryRun,
		Caching: func(missing func() []string) { uncached.Store(&missing) },
	})
	return control.Run(ctx, o.Tuning.Limit(o.Cluster), control.Options{Log: o.Log, Metrics: metrics}, o.Runners()...)
}
