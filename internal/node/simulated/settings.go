package simulated

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

// Settings apply to all simulated nodes of a cluster. With the zero value Pods take no time, and stand in for nothing.
type Settings struct {
	Pace Pace
	// StandIn has a simulated Pod stand in for its program, while the cluster has no real node. It then admits as a
	// webhook, is an aggregated server without resources, is assumed to make Secrets, and ends if it is a bare task.
	StandIn bool
	// Features say which fields of a status the server keeps.
	Features features.Set
	// Families are those of the cluster's addresses, the primary one first. The default is IPv4.
	Families []corev1.IPFamily
}

// Defaults returns the settings that users get.
func Defaults() Settings { return Settings{Pace: Quick, StandIn: true} }

// ParseSettings returns the settings for the options of the public packages. An empty pace is the default.
func ParseSettings(pace string, standIn bool) (Settings, error) {
	settings := Defaults()
	settings.StandIn = standIn
	if pace == "" {
		return settings, nil
	}
	if err := settings.Pace.Set(pace); err != nil {
		return settings, fmt.Errorf("the PodPace is %q: %w", pace, err)
	}
	return settings, nil
}

const isReal = "real"

var realNodes = kinds.Nodes.Index(func(node *corev1.Node) []string {
	if IsReal(node) {
		return []string{isReal}
	}
	return nil
})

func (s Settings) standsIn(v control.View) bool {
	return s.StandIn && len(realNodes.Get(v, isReal)) == 0
}

func (s Settings) serves(r control.Resource) bool {
	if r.Group == resourcev1.GroupName { // in the server's process, v1 can be read where clients get only a beta version
		return s.Features.Enabled(features.DynamicResourceAllocation)
	}
	return s.Features.Serves(r.GroupVersion(), r.Resource)
}
