// Package crtest runs a controller-runtime manager against a setpointtest cluster, in virtual or real time.
// The operator's reconcilers and webhooks need no change.
package crtest

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/setpoint/setpoint/internal/engine"
	"github.com/setpoint/setpoint/setpointtest"
)

// Options describe an operator.
type Options struct {
	// Scheme has the operator's types. The default is client-go's.
	Scheme *runtime.Scheme
	// As is "NAMESPACE/NAME" of the ServiceAccount to run as. A right that it lacks fails the test.
	// The default is an administrator.
	As string
	// Setup adds the controllers and webhooks. It is called with a new manager at each start, and should
	// make new reconcilers too, so that a restart loses what a real one would.
	Setup func(manager.Manager) error
	// Manager optionally has further options, such as for the cache. Start replaces those for metrics,
	// probes, profiling, leader election, the webhook server, logging and the base context.
	Manager manager.Options
}

// Start runs a manager until the test ends. It opens no socket: the cluster's calls to webhooks reach its
// handlers by their paths.
//
// Settle learns of reconciles from the manager's logger, so a controller with a LogConstructor of its own
// must derive its logger from mgr.GetLogger(), and add values that tell its requests apart.
func Start(c *setpointtest.Cluster, opts Options) *setpointtest.Operator {
	c.T().Helper()
	if opts.Setup == nil {
		c.T().Fatalf("crtest.Options has no Setup")
	}
	return c.StartOperator(opts.As, func(ctx context.Context, config *rest.Config) error {
		webhooks := http.NewServeMux()
		base, endRunnables := context.WithCancel(context.WithoutCancel(ctx))
		defer endRunnables()
		mgr, err := manager.New(config, opts.forManager(base, engine.ObserverOf(config), webhooks))
		if err != nil {
			return fmt.Errorf("making the manager: %w", err)
		}
		if err := opts.Setup(mgr); err != nil {
			return fmt.Errorf("in Setup: %w", err)
		}
		c.ServeWebhooks(ctx, webhooks)
		return run(ctx, mgr)
	})
}

// startTimeout is how long a manager that is to stop gets to finish starting.
const startTimeout = 5 * time.Second

// run never cancels a manager that still waits for its caches. That one would spin until they have
// synced, which in virtual time is forever. It is left behind instead.
func run(ctx context.Context, mgr manager.Manager) error {
	running, stop := context.WithCancel(context.WithoutCancel(ctx))
	ended := make(chan error, 1)
	go func() {
		defer stop()
		ended <- mgr.Start(running)
	}()
	select {
	case err := <-ended:
		return err
	case <-ctx.Done():
	}
	select {
	case <-mgr.Elected():
		stop()
		return <-ended
	case <-time.After(startTimeout):
		return nil
	}
}

func (o Options) forManager(ctx context.Context, observer engine.Observer, webhooks *http.ServeMux) manager.Options {
	const off = "0"
	m := o.Manager
	m.Scheme = cmp.Or(o.Scheme, m.Scheme)
	m.Metrics, m.HealthProbeBindAddress, m.PprofBindAddress = metricsserver.Options{BindAddress: off}, off, off
	m.WebhookServer = webhook.NewServer(webhook.Options{Port: -1, WebhookMux: webhooks})
	mayShareNames := ptr.Deref(m.Controller.SkipNameValidation, false)
	m.Logger = logr.New(newListener(logr.FromContextOrDiscard(ctx), observer, mayShareNames))
	m.Controller.Logger = m.Logger
	m.BaseContext = func() context.Context { return ctx }
	// The manager would compare names with all managers of this process, so the listener checks them instead.
	m.Controller.SkipNameValidation = new(true)
	m.LeaderElection = false // a restart would wait for the Lease, and seem to do nothing
	return m
}
