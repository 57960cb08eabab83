package core

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/setpoint/setpoint/internal/api/objectwalk"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
	"github.com/setpoint/setpoint/internal/apiserver/resources/podspec"
)

func same[T any](a, b T) bool { return objectwalk.Equal(&a, &b) }

// validatePodUpdate checks each change that is allowed and undoes it on a copy. Whatever still differs is refused.
func validatePodUpdate(at check.Field, pod, old *corev1.Pod) {
	validateFixedAnnotations(at, pod, old)
	at, rest, was := at.Child("spec"), pod.Spec.DeepCopy(), &old.Spec
	if !undoImages(at.Child("containers"), rest.Containers, was.Containers) ||
		!undoImages(at.Child("initContainers"), rest.InitContainers, was.InitContainers) {
		return
	}
	if now, before := rest.ActiveDeadlineSeconds, was.ActiveDeadlineSeconds; before != nil &&
		!at.Child("activeDeadlineSeconds").Must(now != nil && *now <= *before, now, "may only be lowered") {
		return
	}
	for _, before := range was.Tolerations {
		if !slices.ContainsFunc(rest.Tolerations, func(now corev1.Toleration) bool {
			now.TolerationSeconds = before.TolerationSeconds
			return now == before
		}) {
			at.Child("tolerations").Forbidden("existing toleration can not be modified except its tolerationSeconds")
			break
		}
	}
	for at, gate := range check.Each(at.Child("schedulingGates"), rest.SchedulingGates) {
		at.Child("name").ForbidIf(!slices.Contains(was.SchedulingGates, gate), "gates may only be removed")
	}
	rest.ActiveDeadlineSeconds, rest.Tolerations, rest.SchedulingGates = was.ActiveDeadlineSeconds,
		was.Tolerations, was.SchedulingGates
	if len(was.SchedulingGates) > 0 {
		undoNarrowing(at, rest, was)
	}
	at.ForbidIf(!same(rest, was),
		"pod updates may not change fields other than `spec.containers[*].image`, `spec.initContainers[*].image`, "+
			"`spec.activeDeadlineSeconds` and `spec.tolerations` (only additions)")
}

func undoImages(at check.Field, containers, old []corev1.Container) bool {
	if len(containers) != len(old) {
		at.Forbidden("pod updates may not add or remove containers")
		return false
	}
	for i := range containers {
		containers[i].Image = old[i].Image
	}
	return true
}

// undoNarrowing lets a gated Pod narrow its node selector and affinity.
func undoNarrowing(at check.Field, rest, was *corev1.PodSpec) {
	for key, before := range was.NodeSelector {
		if now, kept := rest.NodeSelector[key]; !at.Child("nodeSelector").Must(
			kept && now == before, rest.NodeSelector, "only additions are allowed") {
			break
		}
	}
	rest.NodeSelector = was.NodeSelector

	at = at.Child("affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution", "nodeSelectorTerms")
	terms, oldTerms := requiredNodeTerms(rest), requiredNodeTerms(was)
	if len(oldTerms) > 0 && at.Must(len(terms) == len(oldTerms), terms, "terms may not be added or removed") {
		for i, term := range terms {
			at.Index(i).Must(extends(term.MatchExpressions, oldTerms[i].MatchExpressions) && extends(
				term.MatchFields, oldTerms[i].MatchFields),
				term, "only additions are allowed")
		}
	}
	affinity, before := cmp.Or(rest.Affinity, &corev1.Affinity{}), cmp.Or(was.Affinity, &corev1.Affinity{})
	affinity.NodeAffinity = before.NodeAffinity
	if same(affinity, before) {
		rest.Affinity = was.Affinity
	}
}

func requiredNodeTerms(spec *corev1.PodSpec) []corev1.NodeSelectorTerm {
	if a := spec.Affinity; a != nil && a.NodeAffinity != nil &&
		a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution != nil {
		return a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms
	}
	return nil
}

func extends[T any](list, start []T) bool {
	return len(list) >= len(start) && same(list[:len(start)], start)
}

// validateFixedAnnotations guards those that the node has already acted on.
func validateFixedAnnotations(at check.Field, pod, old *corev1.Pod) {
	for key := range sets.KeySet(pod.Annotations).Union(sets.KeySet(old.Annotations)) {
		if key == corev1.MirrorPodAnnotationKey ||
			strings.HasPrefix(key, corev1.DeprecatedAppArmorBetaContainerAnnotationKeyPrefix) {
			now, has := pod.Annotations[key]
			before, had := old.Annotations[key]
			at.Child("metadata", "annotations").Key(key).ForbidIf(
				has != had || now != before, "may not be added, removed or changed")
		}
	}
}

func isMirror(pod *corev1.Pod) bool {
	_, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]
	return mirror
}

var ephemeralContainers = registry.Part[*corev1.Pod]{
	Take:    func(next, sent *corev1.Pod) { next.Spec.EphemeralContainers = sent.Spec.EphemeralContainers },
	Ignores: []string{"status"},
	Validate: check.UpdateRules(func(at check.Field, pod, old *corev1.Pod) {
		podspec.ValidatePod(at, pod)
		at = at.Child("spec", "ephemeralContainers")
		at.ForbidIf(isMirror(pod), "static pods do not support ephemeral containers")
		for _, before := range old.Spec.EphemeralContainers {
			kept := slices.ContainsFunc(pod.Spec.EphemeralContainers,
				func(now corev1.EphemeralContainer) bool { return same(now, before) })
			at.ForbidIf(!kept, "the ephemeral container "+before.Name+" may not be changed or removed")
		}
	}),
}

var resize = registry.Part[*corev1.Pod]{
	Take: func(next, sent *corev1.Pod) {
		next.Spec.Containers = withSizes(next.Spec.Containers, sent.Spec.Containers)
		next.Spec.InitContainers = withSizes(next.Spec.InitContainers, sent.Spec.InitContainers)
	},
	Ignores:  []string{"status"},
	Validate: check.UpdateRules(validateResize),
}

func sameName(a, b corev1.Container) bool { return a.Name == b.Name }

// withSizes takes only the sizes from sent, unless it lists other containers, which validation then refuses.
func withSizes(containers, sent []corev1.Container) []corev1.Container {
	if !slices.EqualFunc(containers, sent, sameName) {
		return sent
	}
	for i, c := range sent {
		containers[i].Resources, containers[i].ResizePolicy = c.Resources, c.ResizePolicy
	}
	return containers
}

func validateResize(at check.Field, pod, old *corev1.Pod) {
	podspec.ValidatePod(at, pod)
	at, spec, was := at.Child("spec"), &pod.Spec, &old.Spec
	switch {
	case isMirror(pod):
		at.Forbidden("static pods cannot be resized")
	case spec.OS != nil && spec.OS.Name == corev1.Windows:
		at.Forbidden("windows pods cannot be resized")
	case spec.Resources != nil:
		at.Forbidden("pods with pod-level resources cannot be resized")
	case !slices.EqualFunc(spec.Containers, was.Containers, sameName) ||
		!slices.EqualFunc(spec.InitContainers, was.InitContainers, sameName):
		at.Forbidden("a resize may not add, remove, rename or reorder containers")
	default:
		class := podspec.QOSClass(spec)
		at.Must(class == podspec.QOSClass(was), class, "Pod QOS Class may not change as a result of resizing")
		for i, c := range spec.Containers {
			validateNewSize(at, at.Child("containers").Index(i), c.Resources, was.Containers[i].Resources)
		}
		for i, c := range spec.InitContainers {
			at.ForbidIf(!podspec.IsSidecar(&c) && !same(c, was.InitContainers[i]),
				"resources for non-sidecar init containers are immutable")
			validateNewSize(at, at.Child("initContainers").Index(i), c.Resources, was.InitContainers[i].Resources)
		}
	}
}

func validateNewSize(spec, container check.Field, now, before corev1.ResourceRequirements) {
	keeps := func(now, before corev1.ResourceList) bool { return sets.KeySet(now).IsSuperset(sets.KeySet(before)) }
	container.Child("resources", "requests").ForbidIf(
		!keeps(now.Requests, before.Requests), "resource requests cannot be removed")
	container.Child("resources", "limits").ForbidIf(!keeps(now.Limits, before.Limits), "resource limits cannot be removed")
	fixed := func(list corev1.ResourceList) corev1.ResourceList {
		list = maps.Clone(list)
		delete(list, corev1.ResourceCPU)
		delete(list, corev1.ResourceMemory)
		return list
	}
	spec.ForbidIf(!same(fixed(now.Requests), fixed(before.Requests)) ||
		!same(fixed(now.Limits), fixed(before.Limits)) || !same(now.Claims, before.Claims),
		"only cpu and memory resources are mutable")
}
