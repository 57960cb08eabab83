package ipam

import (
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

// NodeOptions are the tunables of [Nodes].
type NodeOptions struct {
	// Ranges has one range for each family, the primary one first. The default is DefaultRange of IPv4.
	Ranges []PodRange
	// Reserved overlap no node's range.
	Reserved []netip.Prefix
}

// A PodRange is the addresses of all Pods in one family.
type PodRange struct {
	ClusterCIDR netip.Prefix
	// MaskSize is the prefix length of one node's part. It is from 0 to MaxNodeBits more than that of ClusterCIDR.
	MaskSize int
}

// MaxNodeBits limits the number of parts into which a range is divided, as upstream does.
const MaxNodeBits = 16

// DefaultRange has room for 8,192 nodes, and is clear of the default Service range and of the simulated nodes. Its
// MaskSize is upstream's default.
func DefaultRange(family corev1.IPFamily) PodRange {
	if family == corev1.IPv6Protocol {
		return PodRange{netip.MustParsePrefix("fd00:10:64::/51"), 64}
	}
	return PodRange{netip.MustParsePrefix("10.64.0.0/11"), 24}
}

// Nodes gives a range of each family to each node that has none.
func Nodes(o NodeOptions) control.Runner {
	if len(o.Ranges) == 0 {
		o.Ranges = []PodRange{DefaultRange(corev1.IPv4Protocol)}
	}
	return control.Controller[*control.Cluster]{
		Identity: control.Identity{Name: "nodeipam", Component: "node-controller"},
		For:      control.WholeCluster,
		Uses:     []control.Access{kinds.Nodes.Read(control.Update)},
		Plan:     o.plan,
	}
}

var nodeRanges = kinds.Nodes.Only(func(old, cur *corev1.Node) bool { return old.Spec.PodCIDR != cur.Spec.PodCIDR })

func (o NodeOptions) plan(v control.View, _ *control.Cluster) (p control.Plan[*control.Cluster]) {
	used := slices.Clone(o.Reserved)
	var unassigned []*corev1.Node
	var owners []types.UID
	for _, node := range nodeRanges.List(v, "", labels.Everything()) {
		for _, cidr := range node.Spec.PodCIDRs {
			if prefix, err := netip.ParsePrefix(cidr); err == nil {
				used = append(used, prefix)
			}
		}
		if len(node.Spec.PodCIDRs) == 0 && node.DeletionTimestamp == nil {
			unassigned, owners = append(unassigned, node), append(owners, node.UID)
		}
	}
	earlier, _ := control.Recall[map[PodRange]assignments](v)
	assigned, cidrs := map[PodRange]assignments{}, map[types.UID][]string{}
	for _, r := range o.Ranges {
		blocks := newPool(r.ClusterCIDR, r.MaskSize)
		for _, prefix := range used {
			blocks.occupy(prefix)
		}
		assigned[r] = blocks.assign(owners, earlier[r])
		// A node's ranges cannot change later, so it gets one of each family or none.
		owners = slices.DeleteFunc(owners, func(owner types.UID) bool { return !assigned[r][owner].IsValid() })
		for _, owner := range owners {
			cidrs[owner] = append(cidrs[owner], assigned[r][owner].String())
		}
	}
	p.Memory = control.Remember(assigned)
	for _, node := range unassigned {
		if len(cidrs[node.UID]) < len(o.Ranges) {
			p.Events = append(p.Events, nodeEvent(node, "CIDRNotAvailable"))
			p.WaitFor(kinds.Nodes.Ref(node))
			continue
		}
		p.Add(kinds.Nodes.Update(node, func(node *corev1.Node) {
			node.Spec.PodCIDR, node.Spec.PodCIDRs = cidrs[node.UID][0], cidrs[node.UID]
		}).OnFailure(nodeEvent(node, "CIDRAssignmentFailed")))
	}
	p.Why = fmt.Sprintf("%d nodes have no range, and there is room for %d of them", len(unassigned), len(p.Writes))
	return p
}

func nodeEvent(node *corev1.Node, reason string) control.Event {
	event := control.Normal(reason, fmt.Sprintf("Node %s status is now: %s", node.Name, reason))
	event.About = kinds.Nodes.Ref(node)
	return event
}
