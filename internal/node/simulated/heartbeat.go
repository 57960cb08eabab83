package simulated

import (
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/kinds"
	"github.com/setpoint/setpoint/internal/node/registration"
)

// heartbeat keeps each node's Lease fresh.
var heartbeat = control.Controller[*corev1.Node]{
	Identity: identity("simulated-heartbeat"),
	For:      kinds.Nodes,
	Uses:     []control.Access{kinds.Leases.Read(control.Create, control.Update)},
	When:     func(node *corev1.Node) bool { return IsPlayed(node) && node.DeletionTimestamp == nil },
	Plan:     planHeartbeat,
}

func planHeartbeat(v control.View, node *corev1.Node) (p control.Plan[*corev1.Node]) {
	lease, exists := kinds.Leases.Get(v, corev1.NamespaceNodeLease, node.Name)
	switch {
	case !exists:
		p.Add(kinds.Leases.Create(registration.NewLease(node, v.Now())))
		p.Why = "the Lease is missing"
	case renewalDue(v, lease, node):
		p.Add(kinds.Leases.Update(lease, func(lease *coordinationv1.Lease) { registration.Renew(lease, node, v.Now()) }))
		p.Why = "the Lease is due for renewal"
	}
	return p
}

func renewalDue(v control.View, lease *coordinationv1.Lease, node *corev1.Node) bool {
	if len(lease.OwnerReferences) == 0 || lease.OwnerReferences[0].UID != node.UID {
		return true // left by an earlier node of this name, and about to be collected
	}
	renewed := lease.Spec.RenewTime
	// A renewal in the future means that the clock was set back.
	return renewed == nil || renewed.After(v.Now()) || v.Reached(renewed.Add(registration.RenewInterval))
}
