// Package nodelifecycle implements the node lifecycle controller. It notices when a node stops sending heartbeats,
// taints nodes according to their conditions, and marks the Pods of a node that is down as not ready. It evicts
// nothing: package tainteviction acts on the taints.
package nodelifecycle

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/control"
)

// Options configure the controller, as kube-controller-manager's flags do.
type Options struct {
	// GracePeriod is how long a node may send no heartbeat.
	GracePeriod time.Duration
	// StartupGracePeriod takes its place for a node that has never posted a Ready condition.
	StartupGracePeriod time.Duration
	// EvictionRate is how many nodes of a zone may get a NoExecute taint in a second.
	EvictionRate float64
	// SecondaryEvictionRate takes its place in a zone that is unhealthy and large.
	SecondaryEvictionRate float64
	// UnhealthyZoneThreshold is the share of nodes that must be down, and at least three, for a zone to be unhealthy.
	UnhealthyZoneThreshold float64
	// LargeZoneThreshold is the number of nodes up to which an unhealthy zone gets no NoExecute taints.
	LargeZoneThreshold int
}

// DefaultOptions returns upstream's defaults.
func DefaultOptions() Options {
	return Options{
		GracePeriod: 50 * time.Second, StartupGracePeriod: time.Minute,
		EvictionRate: 0.1, SecondaryEvictionRate: 0.01, UnhealthyZoneThreshold: 0.55, LargeZoneThreshold: 50,
	}
}

// Runners returns the parts of the controller. A heartbeat causes a reconcile only in the monitor, for that node.
func Runners(o Options) []control.Runner {
	return []control.Runner{noScheduleTainter, o.monitor(), o.noExecuteTainter(), podReadiness}
}

func identity(name string) control.Identity {
	return control.Identity{Name: name, Component: "node-controller"}
}

// readiness returns the Ready condition, whose Status is empty if the node has none.
func readiness(node *corev1.Node) corev1.NodeCondition {
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady {
			return condition
		}
	}
	return corev1.NodeCondition{}
}

// isDown reports whether the Ready condition is False or Unknown. A new node that has none yet is not down.
func isDown(node *corev1.Node) bool {
	status := readiness(node).Status
	return status == corev1.ConditionFalse || status == corev1.ConditionUnknown
}
