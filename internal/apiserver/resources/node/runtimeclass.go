package node

import (
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
	"github.com/setpoint/setpoint/internal/apiserver/resources/podspec"
)

var runtimeClasses = &registry.Kind[*nodev1.RuntimeClass]{
	Resource:           "runtimeclasses",
	ClusterScoped:      true,
	CreateOnUpdate:     true,
	UpdateNeedsVersion: true,
	Validate:           check.Rules(validateRuntimeClass),
	ValidateUpdate: check.UpdateRules(func(at check.Field, class, old *nodev1.RuntimeClass) {
		check.Immutable(at.Child("handler"), class.Handler, old.Handler)
	}),
	Columns: []registry.Column[*nodev1.RuntimeClass]{
		registry.Text("Handler", "The configuration of the container runtime.",
			func(class *nodev1.RuntimeClass) string { return class.Handler }),
		registry.Age[*nodev1.RuntimeClass](),
	},
}

func validateRuntimeClass(at check.Field, class *nodev1.RuntimeClass) {
	at.Child("handler").Is(class.Handler, check.DNSLabel)
	if class.Overhead != nil {
		podspec.ValidateOverhead(at.Child("overhead"), class.Overhead.PodFixed)
	}
	if class.Scheduling == nil {
		return
	}
	at = at.Child("scheduling")
	at.Child("nodeSelector").Labels(class.Scheduling.NodeSelector)
	// upstream reports this field path
	podspec.ValidateTolerations(at.Child("tolerations", "tolerations"), class.Scheduling.Tolerations)
	seen := check.Unique[corev1.Toleration]{}
	for at, toleration := range check.Each(at.Child("tolerations"), class.Scheduling.Tolerations) {
		toleration.TolerationSeconds = nil
		seen.Add(at, toleration)
	}
}
