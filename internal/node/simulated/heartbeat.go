package simulated

import (
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/kinds"
)

const (
	leaseSeconds  = 40
	renewInterval = 10 * time.Second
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
	renew := func(lease *coordinationv1.Lease) {
		lease.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID}}
		lease.Spec.HolderIdentity = new(node.Name)
		lease.Spec.LeaseDurationSeconds = new(int32(leaseSeconds))
		lease.Spec.RenewTime = new(metav1.NewMicroTime(v.Now()))
	}
	lease, exists := kinds.Leases.Get(v, corev1.NamespaceNodeLease, node.Name)
	switch {
	case !exists:
		lease = &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: corev1.NamespaceNodeLease, Name: node.Name}}
		renew(lease)
		p.Add(kinds.Leases.Create(lease))
		p.Why = "the Lease is missing"
	case renewalDue(v, lease, node):
		p.Add(kinds.Leases.Update(lease, renew))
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
	return renewed == nil || renewed.After(v.Now()) || v.Reached(renewed.Add(renewInterval))
}
