package ipam

import (
	"cmp"
	"fmt"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

// NodeOptions are the tunables of [Nodes]. A zero field has the default.
type NodeOptions struct {
	// ClusterCIDR is the IPv4 range of all Pods. The default has room for 8,192 nodes, and is clear
	// of the Services' 10.96.0.0/16 and the simulated nodes' 10.128.0.0/9.
	ClusterCIDR netip.Prefix
	// MaskSize is the prefix length of one node's range, and not less than that of ClusterCIDR.
	MaskSize int
	// Reserved is optional, and overlaps no node's range.
	Reserved netip.Prefix
}

// Nodes gives a range for its Pods to each node that has none.
func Nodes(o NodeOptions) control.Runner {
	o = NodeOptions{cmp.Or(o.ClusterCIDR, netip.MustParsePrefix("10.64.0.0/11")), cmp.Or(o.MaskSize, 24), o.Reserved}
	return control.Controller[*control.Cluster]{
		Identity: control.Identity{Name: "nodeipam", Component: "node-controller"},
		For:      control.WholeCluster,
		Uses:     []control.Access{kinds.Nodes.Read(control.Update)},
		Plan:     o.plan,
	}
}

var nodeRanges = kinds.Nodes.Only(func(old, cur *corev1.Node) bool { return old.Spec.PodCIDR != cur.Spec.PodCIDR })

func (o NodeOptions) plan(v control.View, _ *control.Cluster) (p control.Plan[*control.Cluster]) {
	ranges := newPool(o.ClusterCIDR, o.MaskSize)
	ranges.occupy(o.Reserved)
	var unassigned []*corev1.Node
	var owners []types.UID
	for _, node := range nodeRanges.List(v, "", labels.Everything()) {
		for _, cidr := range node.Spec.PodCIDRs {
			if used, err := netip.ParsePrefix(cidr); err == nil {
				ranges.occupy(used)
			}
		}
		if len(node.Spec.PodCIDRs) == 0 && node.DeletionTimestamp == nil {
			unassigned, owners = append(unassigned, node), append(owners, node.UID)
		}
	}
	earlier, _ := control.Recall[assignments](v)
	assigned := ranges.assign(owners, earlier)
	p.Memory = control.Remember(assigned)
	for _, node := range unassigned {
		block, found := assigned[node.UID]
		if !found {
			p.Events = append(p.Events, nodeEvent(node, "CIDRNotAvailable"))
			p.WaitFor(kinds.Nodes.Ref(node))
			continue
		}
		p.Add(kinds.Nodes.Update(node, func(node *corev1.Node) {
			node.Spec.PodCIDR, node.Spec.PodCIDRs = block.String(), []string{block.String()}
		}).OnFailure(nodeEvent(node, "CIDRAssignmentFailed")))
	}
	p.Why = fmt.Sprintf("%d nodes have no range, and %s has room for %d of them", len(unassigned), o.ClusterCIDR,
		len(assigned))
	return p
}

func nodeEvent(node *corev1.Node, reason string) control.Event {
	event := control.Normal(reason, fmt.Sprintf("Node %s status is now: %s", node.Name, reason))
	event.About = kinds.Nodes.Ref(node)
	return event
}
