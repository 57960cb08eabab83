package cluster

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/inprocess"
	"github.com/setpoint/setpoint/internal/app/builtin"
	"github.com/setpoint/setpoint/internal/engine"
	"github.com/setpoint/setpoint/internal/engine/apiclient"
	"github.com/setpoint/setpoint/internal/engine/leaderelection"
	"github.com/setpoint/setpoint/internal/node/simulated"
)

// replicaLease is held by the replica that runs the simulated nodes, and that the Service default/kubernetes
// leads to. It is not the controllers' Lease, which somebody else's controller manager may hold.
var replicaLease = types.NamespacedName{Namespace: metav1.NamespaceSystem, Name: "setpoint"}

// soleIdentity holds the Leases on a store that has only one server. A Lease under that name is from an earlier run, so a
// restart need not wait for it.
const soleIdentity = "setpoint-up"

func (c *Cluster) startControllers(
	ctx context.Context, opts Options, selection builtin.Selection, metrics prometheus.Registerer,
) error {
	own, err := c.registerNodes(ctx, opts)
	if err != nil {
		return err
	}
	candidate := func(lease types.NamespacedName) *leaderelection.Candidate {
		switch {
		case opts.Election == nil:
			return nil
		case c.store.IsShared():
			return &leaderelection.Candidate{Lease: lease, Timing: *opts.Election}
		}
		return &leaderelection.Candidate{Lease: lease, Timing: *opts.Election, Identity: soleIdentity}
	}
	config := c.tunedControl(selection.Tuning)
	config.Metrics = metrics
	config.Settings = selection.Settings(builtin.Elections{
		Manager: candidate(builtin.ManagerLease), Scheduler: candidate(builtin.SchedulerLease),
	})
	if c.store.IsShared() {
		own = append(own, c.advertiser())
		replica := candidate(replicaLease)
		for _, runner := range own {
			id, _ := runner.Describe()
			config.Settings[id.Name] = engine.Settings{Election: replica}
		}
	}
	run := opts.RunControllers
	if run == nil {
		run = Control.Start
	}
	c.onClose(run(config, slices.Concat(selection.Runners(), opts.Extra, own)...))
	return nil
}

// advertiser points the Service default/kubernetes at this replica.
func (c *Cluster) advertiser() control.Runner {
	return control.Loop{Identity: control.Identity{Name: "advertiser"}, Run: func(ctx context.Context, h *control.Handle) {
		for err := c.server.Advertise(ctx); err != nil && ctx.Err() == nil; err = c.server.Advertise(ctx) {
			h.Log.Warn("Cannot advertise this replica", "err", err)
			select {
			case <-time.After(time.Second):
			case <-ctx.Done():
			}
		}
	}}
}

// A Control is what controllers need to run inside a cluster's process.
type Control struct {
	engine.Host
	// Reader lists and watches for the shared cache, and holds the Leases.
	Reader  *rest.Config
	Metrics prometheus.Registerer // optional
	Log     *slog.Logger
}

// Control returns this cluster's, with the default tuning and no election.
func (c *Cluster) Control() Control { return c.tunedControl(builtin.DefaultTuning()) }

func (c *Cluster) tunedControl(tuning builtin.Tuning) Control {
	return Control{Reader: tuning.Limit(c.asComponent(cacheAccount)), Log: c.log, Host: engine.Host{
		Writer: func(_, component string) *rest.Config {
			if component == simulated.Account { // a node is not part of the controller manager
				return c.asComponent(component)
			}
			return tuning.Limit(c.asComponent(component))
		},
		FastPath: func(component, manager string) apiclient.FastPath {
			return c.server.FastPath(accountOf(component), manager).Write
		},
		LocalLags: c.store.IsShared(),
		Local: func(resource schema.GroupResource, into inprocess.Subscriber) (func(), bool) {
			stored := c.server.Stored(resource)
			if stored == nil || !stored.IsDecoded() {
				return nil, false
			}
			return stored.Subscribe(into), true
		},
	}}
}

// Start runs controllers until stop is called, which waits for them.
func (c Control) Start(runners ...control.Runner) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		opts := control.Options{Log: c.Log, Metrics: c.Metrics, Host: &c.Host}
		if err := control.Run(ctx, c.Reader, opts, runners...); err != nil {
			c.Log.Error("The controllers cannot run", "err", err)
		}
	})
	return func() { cancel(); running.Wait() }
}
