package core

import (
	"cmp"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

var nodeColumns = []registry.Column[*corev1.Node]{
	registry.Text("Status", "Whether the node is ready, and takes new Pods.", nodeStatus),
	registry.Text("Roles", "The roles that the node's labels give it.", nodeRoles),
	registry.Age[*corev1.Node](),
	registry.Text("Version", "The version of the node's agent.", func(node *corev1.Node) string {
		return node.Status.NodeInfo.KubeletVersion
	}),
	registry.Text("Internal-IP", "The node's address inside the cluster.", nodeAddress(corev1.NodeInternalIP)).Wide(),
	registry.Text("External-IP", "The node's address outside the cluster.", nodeAddress(corev1.NodeExternalIP)).Wide(),
	registry.Text("OS-Image", "The node's operating system.", func(node *corev1.Node) string {
		return cmp.Or(node.Status.NodeInfo.OSImage, unknown)
	}).Wide(),
	registry.Text("Kernel-Version", "The version of the node's kernel.", func(node *corev1.Node) string {
		return cmp.Or(node.Status.NodeInfo.KernelVersion, unknown)
	}).Wide(),
	registry.Text("Container-Runtime", "What runs the node's containers.", func(node *corev1.Node) string {
		return cmp.Or(node.Status.NodeInfo.ContainerRuntimeVersion, unknown)
	}).Wide(),
}

func nodeStatus(node *corev1.Node) string {
	status := "Unknown"
	for _, condition := range node.Status.Conditions {
		switch {
		case condition.Type != corev1.NodeReady:
		case condition.Status == corev1.ConditionTrue:
			status = "Ready"
		default:
			status = "NotReady"
		}
	}
	if node.Spec.Unschedulable {
		status += ",SchedulingDisabled"
	}
	return status
}

func nodeRoles(node *corev1.Node) string {
	roles := sets.New(node.Labels["kubernetes.io/role"])
	for key := range node.Labels {
		if role, found := strings.CutPrefix(key, "node-role.kubernetes.io/"); found {
			roles.Insert(role)
		}
	}
	return cmp.Or(strings.Join(sets.List(roles.Delete("")), ","), none)
}

func nodeAddress(kind corev1.NodeAddressType) func(*corev1.Node) string {
	return func(node *corev1.Node) string {
		for _, address := range node.Status.Addresses {
			if address.Type == kind {
				return address.Address
			}
		}
		return none
	}
}
