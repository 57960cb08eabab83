package quota

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"
)

// InScope reports whether an object meets all scopes of a quota.
func InScope(quota *corev1.ResourceQuota, obj runtime.Object) bool {
	for _, scope := range quota.Spec.Scopes {
		exists := corev1.ScopedResourceSelectorRequirement{ScopeName: scope, Operator: corev1.ScopeSelectorOpExists}
		if !matchesScope(obj, exists) {
			return false
		}
	}
	for _, requirement := range ptr.Deref(quota.Spec.ScopeSelector, corev1.ScopeSelector{}).MatchExpressions {
		if !matchesScope(obj, requirement) {
			return false
		}
	}
	return true
}

func matchesScope(obj runtime.Object, requirement corev1.ScopedResourceSelectorRequirement) bool {
	switch obj := obj.(type) {
	case *corev1.Pod:
		return podMatchesScope(&obj.Spec, requirement)
	case *corev1.PersistentVolumeClaim:
		// While its VolumeAttributesClass changes, a PersistentVolumeClaim counts for both the old class and the new
		// one.
		return requirement.ScopeName == corev1.ResourceQuotaScopeVolumeAttributesClass && matchesClass(requirement,
			ptr.Deref(obj.Spec.VolumeAttributesClassName, ""),
			ptr.Deref(obj.Status.CurrentVolumeAttributesClassName, ""),
			ptr.Deref(obj.Status.ModifyVolumeStatus, corev1.ModifyVolumeStatus{}).TargetVolumeAttributesClassName)
	}
	return false
}

func podMatchesScope(spec *corev1.PodSpec, requirement corev1.ScopedResourceSelectorRequirement) bool {
	switch requirement.ScopeName {
	case corev1.ResourceQuotaScopeTerminating:
		return spec.ActiveDeadlineSeconds != nil
	case corev1.ResourceQuotaScopeNotTerminating:
		return spec.ActiveDeadlineSeconds == nil
	case corev1.ResourceQuotaScopeBestEffort:
		return isBestEffort(spec)
	case corev1.ResourceQuotaScopeNotBestEffort:
		return !isBestEffort(spec)
	case corev1.ResourceQuotaScopePriorityClass:
		return matchesClass(requirement, spec.PriorityClassName)
	case corev1.ResourceQuotaScopeCrossNamespacePodAffinity:
		return slices.ContainsFunc(affinityTerms(spec), func(t corev1.PodAffinityTerm) bool {
			return len(t.Namespaces) > 0 || t.NamespaceSelector != nil
		})
	}
	return false
}

// matchesClass reports whether one of an object's classes meets a requirement. Empty names stand for no class.
func matchesClass(requirement corev1.ScopedResourceSelectorRequirement, classes ...string) bool {
	classes = slices.DeleteFunc(classes, func(class string) bool { return class == "" })
	listed := func(class string) bool { return slices.Contains(requirement.Values, class) }
	switch requirement.Operator {
	case corev1.ScopeSelectorOpExists:
		return len(classes) > 0
	case corev1.ScopeSelectorOpDoesNotExist:
		return len(classes) == 0
	case corev1.ScopeSelectorOpIn:
		return slices.ContainsFunc(classes, listed)
	case corev1.ScopeSelectorOpNotIn:
		return len(classes) == 0 || len(slices.DeleteFunc(classes, listed)) > 0
	}
	return false
}

func isBestEffort(spec *corev1.PodSpec) bool {
	hasRequestOrLimit := func(r corev1.ResourceRequirements) bool {
		return r.Requests.Cpu().Sign() > 0 || r.Requests.Memory().Sign() > 0 || r.Limits.Cpu().Sign() > 0 ||
			r.Limits.Memory().Sign() > 0
	}
	containerHasRequestOrLimit := func(c corev1.Container) bool { return hasRequestOrLimit(c.Resources) }
	return !hasRequestOrLimit(ptr.Deref(spec.Resources, corev1.ResourceRequirements{})) &&
		!slices.ContainsFunc(spec.Containers, containerHasRequestOrLimit) &&
		!slices.ContainsFunc(spec.InitContainers, containerHasRequestOrLimit)
}

func affinityTerms(spec *corev1.PodSpec) []corev1.PodAffinityTerm {
	affinity := ptr.Deref(spec.Affinity, corev1.Affinity{})
	with := ptr.Deref(affinity.PodAffinity, corev1.PodAffinity{})
	against := ptr.Deref(affinity.PodAntiAffinity, corev1.PodAntiAffinity{})
	terms := slices.Concat(with.RequiredDuringSchedulingIgnoredDuringExecution,
		against.RequiredDuringSchedulingIgnoredDuringExecution)
	preferred := slices.Concat(with.PreferredDuringSchedulingIgnoredDuringExecution,
		against.PreferredDuringSchedulingIgnoredDuringExecution)
	for _, weighted := range preferred {
		terms = append(terms, weighted.PodAffinityTerm)
	}
	return terms
}
