package core

import (
	"cmp"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/api/objectwalk"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
	"github.com/setpoint/setpoint/internal/apiserver/resources/podspec"
)

func same[T any](a, b T) bool { return objectwalk.Equal(&a, &b) }

// validatePodUpdate checks each change that is allowed and undoes it on a copy. Whatever still differs is refused.
func validatePodUpdate(at check.Field, pod, old *corev1.Pod) {
	validateFixedAnnotations(at, pod, old)
	if !at.Enabled(features.ResizeSubresource) && len(pod.Spec.Containers) == len(old.Spec.Containers) {
		validateSameClass(at.Child("metadata"), &pod.Spec, &old.Spec) // upstream reports this field path
	}
	at, rest, was := at.Child("spec"), pod.Spec.DeepCopy(), &old.Spec
	if !undoImages(at.Child("containers"), rest.Containers, was.Containers) ||
		!undoImages(at.Child("initContainers"), rest.InitContainers, was.InitContainers) {
		return
	}
	if now, before := rest.ActiveDeadlineSeconds, was.ActiveDeadlineSeconds; before != nil &&
		!at.Child("activeDeadlineSeconds").Must(now != nil && *now <= *before, now, "may only be lowered") {
		return
	}
	at.Child("tolerations").ForbidIf(!untimed(rest.Tolerations).IsSuperset(untimed(was.Tolerations)),
		"existing toleration can not be modified except its tolerationSeconds")
	gates := sets.New(was.SchedulingGates...)
	for at, gate := range check.Each(at.Child("schedulingGates"), rest.SchedulingGates) {
		at.Child("name").ForbidIf(!gates.Has(gate), "gates may only be removed")
	}
	rest.ActiveDeadlineSeconds, rest.Tolerations, rest.SchedulingGates = was.ActiveDeadlineSeconds,
		was.Tolerations, was.SchedulingGates
	if len(was.SchedulingGates) > 0 {
		undoNarrowing(at, rest, was)
	}
	if at.Enabled(features.InPlacePodVerticalScaling) && !at.Enabled(features.ResizeSubresource) {
		rest.Containers = undoSizes(at, at.Child("containers"), rest.Containers, was.Containers)
	}
	at.ForbidIf(!same(rest, was),
		"pod updates may not change fields other than `spec.containers[*].image`, `spec.initContainers[*].image`, "+
			"`spec.activeDeadlineSeconds` and `spec.tolerations` (only additions)")
}

func untimed(tolerations []corev1.Toleration) sets.Set[corev1.Toleration] {
	all := sets.New[corev1.Toleration]()
	for _, t := range tolerations {
		t.TolerationSeconds = nil
		all.Insert(t)
	}
	return all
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

func ephemeralContainersFor(set features.Set) registry.Part[*corev1.Pod] {
	part := ephemeralContainers
	if !set.Enabled(features.EphemeralContainerOwners) {
		part.Ignores = []string{"metadata", "spec", "status"}
	}
	return part
}

var ephemeralContainers = registry.Part[*corev1.Pod]{
	Take:    func(next, sent *corev1.Pod) { next.Spec.EphemeralContainers = sent.Spec.EphemeralContainers },
	Ignores: []string{"status"},
	Validate: check.UpdateRules(func(at check.Field, pod, old *corev1.Pod) {
		check.Ratcheted(at, podspec.ValidatePod, pod, old)
		at = at.Child("spec", "ephemeralContainers")
		at.ForbidIf(isMirror(pod), "static pods do not support ephemeral containers")
		byName := map[string]corev1.EphemeralContainer{}
		for _, now := range pod.Spec.EphemeralContainers {
			byName[now.Name] = now
		}
		for _, before := range old.Spec.EphemeralContainers {
			at.ForbidIf(!same(byName[before.Name], before), "the ephemeral container "+before.Name+" may not be changed or removed")
		}
	}),
}
