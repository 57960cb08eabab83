package node

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
	"github.com/setpoint/setpoint/internal/apiserver/resources/podspec"
)

var runtimeClasses = &registry.Kind[*nodev1.RuntimeClass]{
	Resource:           "runtimeclasses",
	PlainFinalizers:    true,
	ClusterScoped:      true,
	CreateOnUpdate:     true,
	UpdateNeedsVersion: true,
	Drop: func(at check.Field, class *nodev1.RuntimeClass) {
		if class.Scheduling != nil {
			podspec.NoteTolerations(at, class.Scheduling.Tolerations)
		}
	},
	Warn:     runtimeClassWarnings,
	Validate: check.Rules(validateRuntimeClass),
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

func runtimeClassWarnings(class *nodev1.RuntimeClass, _ features.Set) (warnings []string) {
	if class.Scheduling == nil {
		return nil
	}
	for _, key := range slices.Sorted(maps.Keys(class.Scheduling.NodeSelector)) {
		warnings = append(warnings, podspec.NodeLabelWarnings(field.NewPath("scheduling", "nodeSelector"), key)...)
	}
	return warnings
}
