package apps

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
	"github.com/setpoint/setpoint/internal/apiserver/resources/podspec"
)

func warnings(name string, template *corev1.PodTemplateSpec) []string {
	return append(podspec.NameWarnings(name), podspec.Warnings(field.NewPath("spec", "template"), template)...)
}

// validateCounts checks the counts of Pods that the status of every workload has.
func validateCounts(status check.Field, replicas, ready, available int32) {
	check.Min(status.Child("replicas"), replicas, 0)
	validateShare(status.Child("readyReplicas"), ready, replicas)
	validateShare(status.Child("availableReplicas"), available, replicas)
	status.Child("availableReplicas").Must(available <= ready, available, "cannot be greater than readyReplicas")
}

func validateShare(at check.Field, count, replicas int32) {
	check.Min(at, count, 0)
	at.Must(count <= replicas, count, "cannot be greater than status.replicas")
}
