package cluster

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/node/simulated"
	"github.com/setpoint/setpoint/internal/storage/datadir"
)

// A LocalNode is a real node in the cluster's own process.
type LocalNode struct {
	// Flags are those that made it one, for RememberLocalNode.
	Flags []string
	// CheckAuthority refuses a cluster that the machine does not belong to, before that cluster is changed.
	CheckAuthority func(certificatePEM []byte) error
}

// simulation returns the settings of the simulated nodes. Nothing is stood in for while a real node is about to join.
func (o Options) simulation() simulated.Settings {
	settings := o.Simulation
	settings.StandIn = settings.StandIn && o.LocalNode == nil
	return settings
}

// NodeCounts are how many nodes a cluster started with.
type NodeCounts struct{ Simulated, Real int }

// Nodes returns the numbered simulated nodes that the start has decided on, and the real ones that it found.
func (c *Cluster) Nodes() NodeCounts { return c.nodes }

// countNodes counts those that are stored.
func (c *Cluster) countNodes() (counts NodeCounts) {
	stored := c.server.Stored(corev1.Resource("nodes"))
	for _, obj := range stored.PeekAll(stored.Prefix()) {
		if node := obj.(*corev1.Node); simulated.IsManaged(node) {
			counts.Simulated++
		} else if simulated.IsReal(node) {
			counts.Real++
		}
	}
	return counts
}

// decideSettings keeps simulated nodes out of a cluster with real ones, unless they were asked for in just such a
// cluster. A local node may yet fail to start, so an existing cluster loses nothing before that has registered.
func (c *Cluster) decideSettings(opts Options, found NodeCounts) datadir.Settings {
	var settings datadir.Settings
	if opts.LocalNode != nil && c.remembered != nil {
		settings.NodeFlags = c.remembered.NodeFlags
	}
	switch {
	case !opts.NodesByDefault:
		settings.SimulatedNodes = opts.Nodes
		settings.BesideRealNodes = opts.Nodes > 0 && (opts.LocalNode != nil || found.Real > 0)
	case c.remembered != nil && (c.remembered.BesideRealNodes || found.Real == 0):
		settings.SimulatedNodes, settings.BesideRealNodes = c.remembered.SimulatedNodes, c.remembered.BesideRealNodes
	case found.Real > 0:
	case c.isNew && opts.LocalNode == nil:
		settings.SimulatedNodes = opts.Nodes
	default: // the cluster is on etcd, was restored, or is from before folders had settings
		settings.SimulatedNodes = found.Simulated
	}
	return settings
}

// remember changes the settings, and writes them to the data folder if the cluster has one.
func (c *Cluster) remember(change func(*datadir.Settings)) error {
	c.settingsMu.Lock()
	defer c.settingsMu.Unlock()
	change(&c.settings)
	if !c.durable {
		return nil
	}
	return c.dir.WriteSettings(c.settings)
}

// RememberLocalNode has the folder's next start make this machine a node again, with these flags. Call it once the
// node is ready, so that flags which do not work are not remembered.
func (c *Cluster) RememberLocalNode(flags []string) error {
	return c.remember(func(s *datadir.Settings) { s.NodeFlags = flags })
}

// registerNodes gives the cluster its simulated nodes, and returns the controllers that simulate them.
func (c *Cluster) registerNodes(ctx context.Context, opts Options) ([]control.Runner, error) {
	found := c.countNodes()
	settings := c.decideSettings(opts, found)
	c.nodes = NodeCounts{Simulated: settings.SimulatedNodes, Real: found.Real}
	config := c.asComponent(simulated.Account)
	simulation := opts.simulation()
	simulation.Features = c.features
	if settings.SimulatedNodes == 0 && slices.Equal(opts.Controllers, []string{"none"}) {
		simulation.StandIn = false // a bare API server, as under envtest, should not cache every kind
	}
	simulation.Families = c.server.ServiceRanges().Families()
	runners, err := simulated.Register(ctx, config, settings.SimulatedNodes, simulation)
	if err != nil {
		return nil, err
	}
	if err := c.remember(func(s *datadir.Settings) { *s = settings }); err != nil {
		return nil, err
	}
	if !opts.NodesByDefault || settings.BesideRealNodes || settings.SimulatedNodes == 0 {
		return runners, nil
	}
	if opts.LocalNode != nil {
		c.nodes.Simulated = 0 // by the time that node is ready
	}
	withdrawal, err := simulated.RemoveWhenRealNodeJoins(config, func() error {
		return c.remember(func(s *datadir.Settings) { s.SimulatedNodes = 0 })
	})
	return append(runners, withdrawal), err
}
