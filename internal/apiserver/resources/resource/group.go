// Package resource declares the kinds of resource.k8s.io.
package resource

import (
	resourcev1 "k8s.io/api/resource/v1"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

// Group is served at /apis/resource.k8s.io/v1.
var Group = registry.Group{
	Version:     resourcev1.SchemeGroupVersion,
	AddToScheme: resourcev1.AddToScheme,
	Kinds:       []registry.Declaration{classes, claims, claimTemplates, resourceSlices, taintRules},
}
