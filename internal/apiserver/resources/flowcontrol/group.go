// Package flowcontrol declares the kinds of flowcontrol.apiserver.k8s.io, and keeps the objects that every cluster has.
// Package overload does what they say.
package flowcontrol

import (
	flowcontrolv1 "k8s.io/api/flowcontrol/v1"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

// Group is served at /apis/flowcontrol.apiserver.k8s.io/v1. The levels come first, so that no FlowSchema starts without
// its level.
var Group = registry.Group{
	Version:     flowcontrolv1.SchemeGroupVersion,
	AddToScheme: flowcontrolv1.AddToScheme,
	Kinds:       []registry.Declaration{priorityLevels, flowSchemas},
}

// keepMetadata undoes what a write of the status has changed in the metadata that clients own.
func keepMetadata[T registry.Object](obj, old T) {
	obj.SetLabels(old.GetLabels())
	obj.SetAnnotations(old.GetAnnotations())
	obj.SetFinalizers(old.GetFinalizers())
	obj.SetOwnerReferences(old.GetOwnerReferences())
}
