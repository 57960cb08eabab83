// Package registration defines what a node reports about itself: its labels, its conditions and its Lease. Real and
// simulated nodes share it.
package registration

import (
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/api/identities"
)

const (
	// Component is the source of a node's Events and its field manager. Tools expect the kubelet's name there.
	Component = identities.NodeComponent

	// SimulatedLabel is "true" on a node that runs nothing, and whose addresses are made up.
	SimulatedLabel = identities.SimulatedNodeLabel

	// EndpointAnnotation holds the HOST:PORT at which Setpoint's agent serves the kubelet API, with the node's client
	// certificate.
	EndpointAnnotation = "setpoint.dev/endpoint"

	// RenewInterval is the time between two renewals of a node's Lease.
	RenewInterval = 10 * time.Second
	leaseSeconds  = 40
)

// UserName returns the user name with which a node authenticates.
func UserName(node string) string { return "system:node:" + node }

// Labels returns the well-known labels that every node has.
func Labels(name, operatingSystem, architecture string) map[string]string {
	labels := map[string]string{
		corev1.LabelOSStable: operatingSystem, "beta.kubernetes.io/os": operatingSystem,
		corev1.LabelArchStable: architecture, "beta.kubernetes.io/arch": architecture,
	}
	if len(content.IsLabelValue(name)) == 0 { // a Node's name can be too long for a label
		labels[corev1.LabelHostname] = name
	}
	return labels
}

// NewLease returns a new Lease for the node.
func NewLease(node *corev1.Node, now time.Time) *coordinationv1.Lease {
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: corev1.NamespaceNodeLease, Name: node.Name}}
	Renew(lease, node, now)
	return lease
}

// Renew sets a Lease's renewal time, holder and owner.
func Renew(lease *coordinationv1.Lease, node *corev1.Node, now time.Time) {
	lease.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID}}
	lease.Spec.HolderIdentity = new(node.Name)
	lease.Spec.LeaseDurationSeconds = new(int32(leaseSeconds))
	lease.Spec.RenewTime = new(metav1.NewMicroTime(now))
}

// Healthy returns the conditions of a healthy node. Their messages begin with the subject, such as "the node".
func Healthy(subject string) []corev1.NodeCondition {
	return []corev1.NodeCondition{
		{
			Type:    corev1.NodeMemoryPressure,
			Status:  corev1.ConditionFalse,
			Reason:  "KubeletHasSufficientMemory",
			Message: subject + " has enough memory",
		},
		{
			Type:    corev1.NodeDiskPressure,
			Status:  corev1.ConditionFalse,
			Reason:  "KubeletHasNoDiskPressure",
			Message: subject + " has enough disk space",
		},
		{
			Type:    corev1.NodePIDPressure,
			Status:  corev1.ConditionFalse,
			Reason:  "KubeletHasSufficientPID",
			Message: subject + " has enough process IDs",
		},
		{Type: corev1.NodeReady, Status: corev1.ConditionTrue, Reason: "KubeletReady", Message: subject + " is ready"},
	}
}

// Condition returns the condition of that type, or nil.
func Condition(status *corev1.NodeStatus, wanted corev1.NodeConditionType) *corev1.NodeCondition {
	if i := slices.IndexFunc(status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == wanted }); i >= 0 {
		return &status.Conditions[i]
	}
	return nil
}

// SetCondition adds or updates a condition. Its times change only if its content does.
func SetCondition(status *corev1.NodeStatus, condition corev1.NodeCondition, now metav1.Time) {
	condition.LastHeartbeatTime, condition.LastTransitionTime = now, now
	switch old := Condition(status, condition.Type); {
	case old == nil:
		status.Conditions = append(status.Conditions, condition)
	case old.Status != condition.Status:
		*old = condition
	case old.Reason != condition.Reason || old.Message != condition.Message:
		old.Reason, old.Message, old.LastHeartbeatTime = condition.Reason, condition.Message, now
	}
}

// IsReady reports whether the node's Ready condition is True.
func IsReady(node *corev1.Node) bool {
	ready := Condition(&node.Status, corev1.NodeReady)
	return ready != nil && ready.Status == corev1.ConditionTrue
}

// Address returns the node's first address of that type, or "".
func Address(node *corev1.Node, wanted corev1.NodeAddressType) string {
	for _, address := range node.Status.Addresses {
		if address.Type == wanted {
			return address.Address
		}
	}
	return ""
}
