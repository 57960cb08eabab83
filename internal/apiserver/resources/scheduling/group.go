// Package scheduling declares the kinds of scheduling.k8s.io/v1.
package scheduling

import (
	schedulingv1 "k8s.io/api/scheduling/v1"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

// Group is served at /apis/scheduling.k8s.io/v1.
var Group = registry.Group{
	Version:     schedulingv1.SchemeGroupVersion,
	AddToScheme: schedulingv1.AddToScheme,
	Kinds:       []registry.Declaration{priorityClasses},
}
