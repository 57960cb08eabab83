package batch

import (
	"cmp"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

// validateTemplateUpdate lets a queue place and size a Job while it holds that back. No other template may change.
func validateTemplateUpdate(at check.Field, template corev1.PodTemplateSpec, old *batchv1.Job) {
	was, neverStarted := old.Spec.Template, old.Status.StartTime == nil
	stopped := *old.Spec.Suspend && old.Status.Active == 0 && (neverStarted || is(old, batchv1.JobSuspended))
	mayPlace := *old.Spec.Suspend && neverStarted
	if at.Enabled(features.MutableSchedulingDirectivesForSuspendedJobs) {
		mayPlace = stopped
	}
	if mayPlace {
		template = withPlacementOf(template, was)
	}
	if stopped && at.Enabled(features.MutablePodResourcesForSuspendedJobs) {
		template.Spec.Containers = withResourcesOf(template.Spec.Containers, was.Spec.Containers)
		template.Spec.InitContainers = withResourcesOf(template.Spec.InitContainers, was.Spec.InitContainers)
		check.Immutable(at.Child("spec"), template.Spec, was.Spec)
		template.Spec = was.Spec
	}
	check.Immutable(at, template, was)
}

// withPlacementOf undoes what a queue may change before it lets a Job start.
func withPlacementOf(template, old corev1.PodTemplateSpec) corev1.PodTemplateSpec {
	spec, was := &template.Spec, &old.Spec
	template.Labels, template.Annotations = old.Labels, old.Annotations
	spec.NodeSelector, spec.Tolerations, spec.SchedulingGates = was.NodeSelector, was.Tolerations, was.SchedulingGates
	affinity, before := *cmp.Or(spec.Affinity, &corev1.Affinity{}), *cmp.Or(was.Affinity, &corev1.Affinity{})
	affinity.NodeAffinity = before.NodeAffinity
	if equality.Semantic.DeepEqual(affinity, before) {
		spec.Affinity = was.Affinity
	}
	return template
}

func withResourcesOf(containers, old []corev1.Container) []corev1.Container {
	containers = slices.Clone(containers)
	for i := range min(len(containers), len(old)) {
		containers[i].Resources = old[i].Resources
	}
	return containers
}
