package apps

import (
	"cmp"
	"fmt"
	"maps"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/api/objectwalk"
	"github.com/setpoint/setpoint/internal/api/poddefaults"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
	"github.com/setpoint/setpoint/internal/apiserver/resources/podspec"
)

var deployments = &registry.Kind[*appsv1.Deployment]{
	Resource:     "deployments",
	FastPath:     true,
	ShortNames:   []string{"deploy"},
	Categories:   []string{"all"},
	Default:      defaultDeployment,
	DefaultGated: podspec.DefaultGatedIn(deploymentPodSpec),
	Drop: func(at check.Field, d *appsv1.Deployment) {
		dropFromReplicated(at, &d.Spec.Template, &d.Status.TerminatingReplicas)
	},
	// Annotations count, because the controller copies them to the newest ReplicaSet.
	Generation: func(d, old *appsv1.Deployment) bool {
		return !objectwalk.Equal(&d.Spec, &old.Spec) || !maps.Equal(d.Annotations, old.Annotations)
	},
	Validate: check.Rules(validateDeployment),
	ValidateUpdate: check.UpdateRules(func(at check.Field, d, old *appsv1.Deployment) {
		check.Immutable(at.Child("spec", "selector"), d.Spec.Selector, old.Spec.Selector)
	}),
	Warn: func(d *appsv1.Deployment, set features.Set) []string { return warnings(d, &d.Spec.Template, set) },
	Columns: []registry.Column[*appsv1.Deployment]{
		registry.Text("Ready", "How many of the desired Pods are ready.", func(d *appsv1.Deployment) string {
			return fmt.Sprintf("%d/%d", d.Status.ReadyReplicas, *d.Spec.Replicas)
		}),
		registry.Number(
			"Up-to-date", "How many Pods have the newest template.",
			func(d *appsv1.Deployment) int32 { return d.Status.UpdatedReplicas }).Typed("string"),
		registry.Number(
			"Available", "How many Pods have been ready for long enough.",
			func(d *appsv1.Deployment) int32 { return d.Status.AvailableReplicas }).Typed("string"),
		registry.Age[*appsv1.Deployment](),
		podspec.ContainersColumn(deploymentPodSpec),
		podspec.ImagesColumn(deploymentPodSpec),
		registry.Text("Selector", "Which Pods belong to it.", func(d *appsv1.Deployment) string {
			return metav1.FormatLabelSelector(d.Spec.Selector)
		}).Wide(),
	},
	Status: &registry.Status[*appsv1.Deployment]{
		Prepare:  func(d, old *appsv1.Deployment) { d.Labels = old.Labels },
		Ignores:  []string{"metadata.labels"},
		Validate: check.UpdateRules(validateDeploymentStatus),
	},
	Scale: &registry.Scale[*appsv1.Deployment]{
		Parts: func(d *appsv1.Deployment) (desired, actual *int32, selector *metav1.LabelSelector) {
			return d.Spec.Replicas, &d.Status.Replicas, d.Spec.Selector
		},
	},
}

func deploymentPodSpec(d *appsv1.Deployment) *corev1.PodSpec { return &d.Spec.Template.Spec }

func defaultDeployment(d *appsv1.Deployment) {
	spec := &d.Spec
	poddefaults.Spec(&spec.Template.Spec)
	spec.Replicas = cmp.Or(spec.Replicas, new(int32(1)))
	spec.RevisionHistoryLimit = cmp.Or(spec.RevisionHistoryLimit, new(int32(10)))
	spec.ProgressDeadlineSeconds = cmp.Or(spec.ProgressDeadlineSeconds, new(int32(600)))
	strategy := &spec.Strategy
	strategy.Type = cmp.Or(strategy.Type, appsv1.RollingUpdateDeploymentStrategyType)
	if strategy.Type == appsv1.RollingUpdateDeploymentStrategyType {
		strategy.RollingUpdate = cmp.Or(strategy.RollingUpdate, &appsv1.RollingUpdateDeployment{})
		rolling := strategy.RollingUpdate
		rolling.MaxSurge = cmp.Or(rolling.MaxSurge, new(intstr.FromString("25%")))
		rolling.MaxUnavailable = cmp.Or(rolling.MaxUnavailable, new(intstr.FromString("25%")))
	}
}

func validateDeployment(at check.Field, d *appsv1.Deployment) {
	at, spec := at.Child("spec"), &d.Spec
	podspec.ValidateReplicated(at, spec.Selector, &spec.Template)
	check.MinIfSet(at.Child("replicas"), spec.Replicas, 0)
	check.Min(at.Child("minReadySeconds"), spec.MinReadySeconds, 0)
	check.MinIfSet(at.Child("revisionHistoryLimit"), spec.RevisionHistoryLimit, 0)
	deadline := *spec.ProgressDeadlineSeconds
	check.Min(at.Child("progressDeadlineSeconds"), deadline, 0)
	at.Child("progressDeadlineSeconds").Must(deadline > spec.MinReadySeconds, deadline, "must be greater than minReadySeconds")

	rolling, update := at.Child("strategy", "rollingUpdate"), spec.Strategy.RollingUpdate
	switch spec.Strategy.Type {
	case appsv1.RecreateDeploymentStrategyType:
		rolling.ForbidIf(update != nil, "may not be specified when strategy `type` is 'Recreate'")
	case appsv1.RollingUpdateDeploymentStrategyType:
		unavailable := rolling.Child("maxUnavailable").CountOrShare(*update.MaxUnavailable)
		surge := rolling.Child("maxSurge").CountOrPercent(*update.MaxSurge)
		rolling.Child("maxUnavailable").Must(unavailable != 0 || surge != 0,
			update.MaxUnavailable, "may not be 0 when `maxSurge` is 0")
	default:
		check.OneOf(at.Child("strategy"), spec.Strategy.Type,
			appsv1.RecreateDeploymentStrategyType, appsv1.RollingUpdateDeploymentStrategyType)
	}
}

func validateDeploymentStatus(at check.Field, d, old *appsv1.Deployment) {
	at, status := at.Child("status"), &d.Status
	check.Min(at.Child("observedGeneration"), status.ObservedGeneration, 0)
	validateCounts(at, status.Replicas, status.ReadyReplicas, status.AvailableReplicas)
	validateShare(at.Child("updatedReplicas"), status.UpdatedReplicas, status.Replicas)
	check.Min(at.Child("unavailableReplicas"), status.UnavailableReplicas, 0)
	check.MinIfSet(at.Child("terminatingReplicas"), status.TerminatingReplicas, 0)
	check.Min(at.Child("collisionCount"), ptr.Deref(status.CollisionCount, 0), ptr.Deref(old.Status.CollisionCount, 0))
}
