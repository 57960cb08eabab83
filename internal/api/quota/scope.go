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
		if !meets(obj, corev1.ScopedResourceSelectorRequirement{ScopeName: scope, Operator: corev1.ScopeSelectorOpExists}) {
			return false
		}
	}
	for _, requirement := range ptr.Deref(quota.Spec.ScopeSelector, corev1.ScopeSelector{}).MatchExpressions {
		if !meets(obj, requirement) {
			return false
		}
	}
	return true
}

func meets(obj runtime.Object, requirement corev1.ScopedResourceSelectorRequirement) bool {
	switch obj := obj.(type) {
	case *corev1.Pod:
		return podMeets(&obj.Spec, requirement)
	case *corev1.PersistentVolumeClaim:
		// During a change of class, a claim counts for the old one and the new one.
		return requirement.ScopeName == corev1.ResourceQuotaScopeVolumeAttributesClass && selects(requirement,
			ptr.Deref(obj.Spec.VolumeAttributesClassName, ""),
			ptr.Deref(obj.Status.CurrentVolumeAttributesClassName, ""),
			ptr.Deref(obj.Status.ModifyVolumeStatus, corev1.ModifyVolumeStatus{}).TargetVolumeAttributesClassName)
	}
	return false
}

func podMeets(spec *corev1.PodSpec, requirement corev1.ScopedResourceSelectorRequirement) bool {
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
		return selects(requirement, spec.PriorityClassName)
	case corev1.ResourceQuotaScopeCrossNamespacePodAffinity:
		return slices.ContainsFunc(affinityTerms(spec), func(t corev1.PodAffinityTerm) bool { return len(t.Namespaces) > 0 || t.NamespaceSelector != nil })
	}
	return false
}

// selects reports whether one of an object's classes meets a requirement. Empty names stand for no class.
func selects(requirement corev1.ScopedResourceSelectorRequirement, classes ...string) bool {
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
	asks := func(r corev1.ResourceRequirements) bool {
		return r.Requests.Cpu().Sign() > 0 || r.Requests.Memory().Sign() > 0 || r.Limits.Cpu().Sign() > 0 || r.Limits.Memory().Sign() > 0
	}
	containerAsks := func(c corev1.Container) bool { return asks(c.Resources) }
	return !asks(ptr.Deref(spec.Resources, corev1.ResourceRequirements{})) &&
		!slices.ContainsFunc(spec.Containers, containerAsks) && !slices.ContainsFunc(spec.InitContainers, containerAsks)
}

func affinityTerms(spec *corev1.PodSpec) []corev1.PodAffinityTerm {
	affinity := ptr.Deref(spec.Affinity, corev1.Affinity{})
	with, against := ptr.Deref(affinity.PodAffinity, corev1.PodAffinity{}), ptr.Deref(affinity.PodAntiAffinity, corev1.PodAntiAffinity{})
	terms := slices.Concat(with.RequiredDuringSchedulingIgnoredDuringExecution, against.RequiredDuringSchedulingIgnoredDuringExecution)
	for _, weighted := range slices.Concat(with.PreferredDuringSchedulingIgnoredDuringExecution, against.PreferredDuringSchedulingIgnoredDuringExecution) {
		terms = append(terms, weighted.PodAffinityTerm)
	}
	return terms
}
