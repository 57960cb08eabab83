package simulated

import (
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
	"github.com/setpoint/setpoint/internal/node/registration"
)

// heartbeat keeps each node's Lease fresh.
var heartbeat = control.Controller[*corev1.Node]{
	Identity: identity("simulated-heartbeat"),
	For:      kinds.Nodes,
	Uses:     []control.Access{kinds.Leases.Read(control.Create, control.Update), kinds.Namespaces.Read()},
	When:     func(node *corev1.Node) bool { return IsResponsive(node) && node.DeletionTimestamp == nil },
	Plan:     planHeartbeat,
}

func planHeartbeat(v control.View, node *corev1.Node) (p control.Plan[*corev1.Node]) {
	lease, exists := kinds.Leases.Get(v, corev1.NamespaceNodeLease, node.Name)
	switch {
	case exists && !renewalDue(v, lease, node):
	case exists:
		p.Add(postStatusIfRefused(v, node)...)
		p.Add(kinds.Leases.Update(lease, func(lease *coordinationv1.Lease) { registration.Renew(lease, node, v.Now()) }))
		p.Why = "the Lease is due for renewal"
	case takesLeases(v):
		p.Add(postStatusIfRefused(v, node)...)
		p.Add(kinds.Leases.Create(registration.NewLease(node, v.Now())))
		p.Why = "the Lease is missing"
	default:
		p.Add(postStatus(v, node)...)
		p.Why = "the namespace " + corev1.NamespaceNodeLease + " is being deleted, and takes no Lease"
	}
	return p
}

func takesLeases(v control.View) bool {
	namespace, exists := kinds.Namespaces.Get(v, "", corev1.NamespaceNodeLease)
	return exists && namespace.DeletionTimestamp == nil
}

func postStatusIfRefused(v control.View, node *corev1.Node) []control.Write {
	refused := slices.ContainsFunc(v.Failures(), func(f control.Failure) bool {
		return f.Target.Resource == kinds.Leases.Resource
	})
	if !refused {
		return nil
	}
	return postStatus(v, node)
}

// postStatus updates lastHeartbeatTime, which the node lifecycle controller also accepts as a heartbeat. Without it, a
// node that cannot write its Lease would be marked unreachable after each grace period, and its Pods would turn not
// ready.
func postStatus(v control.View, node *corev1.Node) []control.Write {
	ready := registration.Condition(&node.Status, corev1.NodeReady)
	if ready == nil || !isDue(v, ready.LastHeartbeatTime.Time) {
		return nil
	}
	return []control.Write{kinds.Nodes.UpdateSubresource(node, "status", func(node *corev1.Node) {
		registration.Condition(&node.Status, corev1.NodeReady).LastHeartbeatTime = metav1.NewTime(v.Now())
	})}
}

func renewalDue(v control.View, lease *coordinationv1.Lease, node *corev1.Node) bool {
	if len(lease.OwnerReferences) == 0 || lease.OwnerReferences[0].UID != node.UID {
		return true // left by an earlier node of this name, and about to be collected
	}
	return lease.Spec.RenewTime == nil || isDue(v, lease.Spec.RenewTime.Time)
}

// isDue reports whether the next heartbeat is due. A last one in the future means that the clock was set back.
func isDue(v control.View, last time.Time) bool {
	return last.After(v.Now()) || v.Reached(last.Add(registration.RenewInterval))
}
