package apps

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
	"github.com/setpoint/setpoint/internal/apiserver/resources/podspec"
)

func warnings(obj metav1.Object, template *corev1.PodTemplateSpec, set features.Set) []string {
	return append(podspec.NameWarnings(obj), podspec.Warnings(field.NewPath("spec", "template"), template, set)...)
}

// dropFromReplicated is the Drop of Deployments and ReplicaSets.
func dropFromReplicated(at check.Field, template *corev1.PodTemplateSpec, terminating **int32) {
	podspec.Drop(at.Child("spec", "template", "spec"), &template.Spec)
	check.Drop(at.Child("status", "terminatingReplicas"), features.DeploymentReplicaSetTerminatingReplicas, terminating)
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
