// Package simulated implements nodes that run no containers. It registers them, and reports for their Pods what a
// kubelet would report if the containers behaved as package behaviour describes.
//
// All its state is in the API, so a restart changes nothing.
package simulated

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/node/registration"
	"github.com/setpoint/setpoint/internal/node/simulated/behaviour"
)

const (
	// Label is "true" on the nodes that this package simulates.
	Label = registration.SimulatedLabel

	// Silent is the annotation that makes a node stop all reports and heartbeats while it is "true".
	Silent = behaviour.Prefix + "silent"

	component = registration.Component
)

// IsSimulated reports whether the node has the Label.
func IsSimulated(node *corev1.Node) bool { return node.Labels[Label] == "true" }

// IsResponsive reports whether the node is simulated and not silent.
func IsResponsive(node *corev1.Node) bool {
	return IsSimulated(node) && node.Annotations[Silent] != "true"
}

func identity(name string) control.Identity {
	return control.Identity{Name: name, Component: component, FieldManager: component}
}

func (s Settings) runners() []control.Runner {
	runners := []control.Runner{s.kubelet(), s.nodeStatus(), heartbeat, attacher, s.deviceDriver()}
	if s.StandIn {
		runners = append(runners, s.secretAssumer())
	}
	return runners
}
