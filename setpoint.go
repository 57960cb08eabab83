// Package setpoint starts a whole Kubernetes control plane inside the calling process: API server,
// store, controllers, scheduler and simulated nodes.
//
// A cluster without a socket or a folder also runs inside a [testing/synctest] bubble.
package setpoint

import (
	"context"
	"log/slog"

	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/app/cluster"
	"github.com/setpoint/setpoint/internal/node/simulated"
)

// Options describe a cluster. The zero value is one in memory, with all controllers, no nodes and no socket.
type Options struct {
	// DataDir is a folder in which the cluster outlives the process. It is created if need be.
	// With Listen, it holds a file named kubeconfig while the cluster runs.
	DataDir string
	// Listen is the HOST:PORT on which to serve HTTPS. Port 0 picks a free one.
	Listen string
	// Nodes is the number of simulated nodes. Their Pods go through all states, and run nothing.
	Nodes int
	// PodPace is how long simulated Pods take to start and to stop: "none", "quick", "realistic", or times as in
	// "start=2s,stop=1s". The default is "quick", with which a Pod starts at once and stops in half a second.
	PodPace string
	// NoStandIn keeps simulated Pods from standing in for the webhooks, aggregated servers and Secrets of their
	// programs, and keeps bare Pods running.
	NoStandIn bool
	// Controllers selects controllers, as in {"*", "-deployment"} or {"none"}. Nil means all.
	Controllers []string
	// KubernetesVersion is the version that the cluster is, from "1.31" to "1.37". The default is that of
	// the last start in DataDir, or else the newest.
	KubernetesVersion string
	// FeatureGates and RuntimeConfig are kube-apiserver's flags of those names, as in {"ImageVolume": true} and
	// {"resource.k8s.io/v1beta2": true}. A setting that cannot be honoured fails the start. The guide is docs/versions.md.
	FeatureGates, RuntimeConfig map[string]bool
	// ServiceClusterIPRange and ServiceNodePortRange are kube-apiserver's flags of those names, as in
	// "10.96.0.0/16,fd00:10:96::/112" for a dual-stack cluster, and "30000-32767". DataDir remembers them.
	ServiceClusterIPRange, ServiceNodePortRange string
	// Log receives what the cluster has to say. Nil discards it.
	Log *slog.Logger
}

// A Cluster is a running control plane. Its methods are safe for concurrent use.
type Cluster struct{ running *cluster.Cluster }

// Start returns a cluster that is ready for requests. The context bounds only the start: the cluster
// runs until Close.
func Start(ctx context.Context, opts Options) (*Cluster, error) {
	ranges, err := registry.ParseServiceRanges(opts.ServiceClusterIPRange, opts.ServiceNodePortRange)
	if err != nil {
		return nil, err
	}
	simulation, err := simulated.ParseSettings(opts.PodPace, !opts.NoStandIn)
	if err != nil {
		return nil, err
	}
	running, err := cluster.Start(ctx, cluster.Options{
		Simulation: simulation,
		Ranges:     ranges,
		Kubernetes: features.Config{Version: opts.KubernetesVersion, Gates: opts.FeatureGates, RuntimeConfig: opts.RuntimeConfig},
		DataDir:    opts.DataDir, Listen: opts.Listen, Nodes: opts.Nodes, Controllers: opts.Controllers, Log: opts.Log,
	})
	if err != nil {
		return nil, err
	}
	return &Cluster{running}, nil
}

// Config returns a new client configuration with an administrator's rights and no rate limit.
// Without Listen, its requests go straight to the server's handler.
func (c *Cluster) Config() *rest.Config { return c.running.Config() }

// Kubeconfig returns the text of an administrator's kubeconfig file. It fails without Listen.
func (c *Cluster) Kubeconfig() ([]byte, error) { return c.running.Kubeconfig() }

// Close stops the cluster and waits for it. Calling it again does nothing.
func (c *Cluster) Close() error { return c.running.Close() }
