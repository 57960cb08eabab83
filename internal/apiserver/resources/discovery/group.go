// Package discovery declares the kinds of discovery.k8s.io/v1.
package discovery

import (
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

// Group is served at /apis/discovery.k8s.io/v1.
var Group = registry.Group{
	Version:     discoveryv1.SchemeGroupVersion,
	AddToScheme: discoveryv1.AddToScheme,
	Kinds:       []registry.Declaration{endpointSlices},
}
