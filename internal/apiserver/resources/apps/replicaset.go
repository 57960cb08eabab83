package apps

import (
	"cmp"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/api/objectwalk"
	"github.com/setpoint/setpoint/internal/api/poddefaults"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
	"github.com/setpoint/setpoint/internal/apiserver/resources/podspec"
)

var replicaSets = &registry.Kind[*appsv1.ReplicaSet]{
	Resource:   "replicasets",
	FastPath:   true,
	ShortNames: []string{"rs"},
	Categories: []string{"all"},
	Default: func(rs *appsv1.ReplicaSet) {
		rs.Spec.Replicas = cmp.Or(rs.Spec.Replicas, new(int32(1)))
		poddefaults.Spec(&rs.Spec.Template.Spec)
	},
	DefaultGated: podspec.DefaultGatedIn(replicaSetPodSpec),
	Drop: func(at check.Field, rs *appsv1.ReplicaSet) {
		dropFromReplicated(at, &rs.Spec.Template, &rs.Status.TerminatingReplicas)
	},
	Generation: func(rs, old *appsv1.ReplicaSet) bool { return !objectwalk.Equal(&rs.Spec, &old.Spec) },
	Validate:   check.Rules(validateReplicaSet),
	ValidateUpdate: check.UpdateRules(func(at check.Field, rs, old *appsv1.ReplicaSet) {
		check.Immutable(at.Child("spec", "selector"), rs.Spec.Selector, old.Spec.Selector)
	}),
	Warn: func(rs *appsv1.ReplicaSet, set features.Set) []string { return warnings(rs, &rs.Spec.Template, set) },
	Fields: map[string]func(*appsv1.ReplicaSet) string{
		"status.replicas": func(rs *appsv1.ReplicaSet) string { return strconv.Itoa(int(rs.Status.Replicas)) },
	},
	FieldsNeed: map[string]features.Feature{"status.replicas": features.ReplicaSetReplicasSelector},
	Columns: []registry.Column[*appsv1.ReplicaSet]{
		registry.Number("Desired", "How many Pods there should be.",
			func(rs *appsv1.ReplicaSet) int32 { return *rs.Spec.Replicas }),
		registry.Number("Current", "How many Pods there are.", func(rs *appsv1.ReplicaSet) int32 { return rs.Status.Replicas }),
		registry.Number("Ready", "How many Pods are ready.", func(rs *appsv1.ReplicaSet) int32 {
			return rs.Status.ReadyReplicas
		}),
		registry.Age[*appsv1.ReplicaSet](),
		podspec.ContainersColumn(replicaSetPodSpec),
		podspec.ImagesColumn(replicaSetPodSpec),
		registry.Text("Selector", "Which Pods belong to it.", func(rs *appsv1.ReplicaSet) string {
			return metav1.FormatLabelSelector(rs.Spec.Selector)
		}).Wide(),
	},
	Status: &registry.Status[*appsv1.ReplicaSet]{Validate: check.UpdateRules(validateReplicaSetStatus)},
	Scale: &registry.Scale[*appsv1.ReplicaSet]{
		Parts: func(rs *appsv1.ReplicaSet) (desired, actual *int32, selector *metav1.LabelSelector) {
			return rs.Spec.Replicas, &rs.Status.Replicas, rs.Spec.Selector
		},
	},
}

func replicaSetPodSpec(rs *appsv1.ReplicaSet) *corev1.PodSpec { return &rs.Spec.Template.Spec }

func validateReplicaSet(at check.Field, rs *appsv1.ReplicaSet) {
	at, spec := at.Child("spec"), &rs.Spec
	podspec.ValidateReplicated(at, spec.Selector, &spec.Template)
	check.MinIfSet(at.Child("replicas"), spec.Replicas, 0)
	check.Min(at.Child("minReadySeconds"), spec.MinReadySeconds, 0)
}

func validateReplicaSetStatus(at check.Field, rs, _ *appsv1.ReplicaSet) {
	at, status := at.Child("status"), &rs.Status
	check.Min(at.Child("observedGeneration"), status.ObservedGeneration, 0)
	validateCounts(at, status.Replicas, status.ReadyReplicas, status.AvailableReplicas)
	validateShare(at.Child("fullyLabeledReplicas"), status.FullyLabeledReplicas, status.Replicas)
	check.MinIfSet(at.Child("terminatingReplicas"), status.TerminatingReplicas, 0)
}
