package podspec

import (
	"iter"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

// These are the rules for the other Pods that a Pod wants to be near to, or away from.

func validatePodAffinity(at check.Field, affinity *corev1.PodAffinity) {
	for at, term := range check.Each(at.Child(requiredTerms), affinity.RequiredDuringSchedulingIgnoredDuringExecution) {
		validatePodTerm(at, term)
	}
	for at, term := range check.Each(at.Child(preferredTerms), affinity.PreferredDuringSchedulingIgnoredDuringExecution) {
		check.Range(at.Child("weight"), term.Weight, 1, 100)
		validatePodTerm(at.Child("podAffinityTerm"), term.PodAffinityTerm)
	}
}

func validatePodTerm(at check.Field, term corev1.PodAffinityTerm) {
	at.Child("namespaceSelector").Selector(term.NamespaceSelector)
	for _, name := range term.Namespaces {
		at.Child("namespace").Is(name, check.DNSLabel)
	}
	at.Child("topologyKey").Need(term.TopologyKey, check.QualifiedName)
	validatePeers(at, term.LabelSelector, term.MatchLabelKeys, term.MismatchLabelKeys, true)
}

// validatePeers checks a selector of Pods, and the keys that narrow it. Merged says that MergeLabelKeys adds those.
func validatePeers(at check.Field, selector *metav1.LabelSelector, match, mismatch []string, merged bool) {
	at.Child("labelSelector").Selector(selector)
	validateKeys := func(at check.Field, keys []string) {
		if selector == nil {
			at.ForbidIf(len(keys) > 0, "needs a labelSelector")
			return
		}
		for at, key := range check.Each(at, keys) {
			at.Is(key, check.QualifiedName)
		}
	}
	validateKeys(at.Child("matchLabelKeys"), match)
	validateKeys(at.Child("mismatchLabelKeys"), mismatch)
	if len(match) == 0 {
		return
	}
	mismatched, mentions, last := sets.New(mismatch...), countKeys(selector), map[string]int{}
	for i, key := range match {
		last[key] = i
	}
	for i, key := range match {
		const twice = "is in both matchLabelKeys and labelSelector"
		at.Child("matchLabelKeys").Index(i).Must(!mismatched.Has(key), key, "is also in mismatchLabelKeys")
		if merged { // one mention may stem from MergeLabelKeys
			at.Index(i).Must(last[key] != i || mentions[key] < 2, key, twice)
		} else {
			at.Child("matchLabelKeys").Index(i).Must(mentions[key] == 0, key, twice)
		}
	}
}

// countKeys says how often a selector, which may be nil, mentions each key.
func countKeys(selector *metav1.LabelSelector) map[string]int {
	if selector == nil {
		return nil
	}
	counts := map[string]int{}
	for key := range selector.MatchLabels {
		counts[key]++
	}
	for _, r := range selector.MatchExpressions {
		counts[r.Key]++
	}
	return counts
}

func validateSpread(at check.Field, constraints []corev1.TopologySpreadConstraint) {
	pair := func(c corev1.TopologySpreadConstraint) [2]string {
		return [2]string{c.TopologyKey, string(c.WhenUnsatisfiable)}
	}
	last := map[[2]string]int{}
	for i, c := range constraints {
		last[pair(c)] = i
	}
	for i, c := range constraints {
		at := at.Index(i)
		check.Min(at.Child("maxSkew"), c.MaxSkew, 1)
		at.Child("topologyKey").Need(c.TopologyKey)
		check.OneOf(at.Child("whenUnsatisfiable"), c.WhenUnsatisfiable, corev1.DoNotSchedule, corev1.ScheduleAnyway)
		if last[pair(c)] != i {
			at.Child("{topologyKey, whenUnsatisfiable}").Duplicate("{" + c.TopologyKey + ", " + string(c.WhenUnsatisfiable) + "}")
		}
		check.MinIfSet(at.Child("minDomains"), c.MinDomains, 1)
		at.Child("minDomains").Must(c.MinDomains == nil || c.WhenUnsatisfiable == corev1.DoNotSchedule,
			c.MinDomains, "may be set only with DoNotSchedule")
		check.OneOfIfSet(at.Child("nodeAffinityPolicy"), c.NodeAffinityPolicy,
			corev1.NodeInclusionPolicyHonor, corev1.NodeInclusionPolicyIgnore)
		check.OneOfIfSet(at.Child("nodeTaintsPolicy"), c.NodeTaintsPolicy,
			corev1.NodeInclusionPolicyHonor, corev1.NodeInclusionPolicyIgnore)
		validatePeers(at, c.LabelSelector, c.MatchLabelKeys, nil,
			at.Enabled(features.MatchLabelKeysInPodTopologySpreadSelectorMerge))
	}
}

// MergeLabelKeys writes a new Pod's values for matchLabelKeys and mismatchLabelKeys into the selectors beside them.
func MergeLabelKeys(pod *corev1.Pod, set features.Set) {
	merge := func(selector *metav1.LabelSelector, operator metav1.LabelSelectorOperator, keys []string) {
		for _, key := range keys {
			if value, labelled := pod.Labels[key]; labelled && selector != nil {
				selector.MatchExpressions = append(selector.MatchExpressions,
					metav1.LabelSelectorRequirement{Key: key, Operator: operator, Values: []string{value}})
			}
		}
	}
	for _, term := range podTerms(nil, pod.Spec.Affinity) {
		merge(term.LabelSelector, metav1.LabelSelectorOpIn, term.MatchLabelKeys)
		merge(term.LabelSelector, metav1.LabelSelectorOpNotIn, term.MismatchLabelKeys)
	}
	if !set.Enabled(features.MatchLabelKeysInPodTopologySpreadSelectorMerge) {
		return
	}
	for _, c := range pod.Spec.TopologySpreadConstraints {
		merge(c.LabelSelector, metav1.LabelSelectorOpIn, c.MatchLabelKeys)
	}
}

// podTerms yields each term of Pod affinity and anti-affinity with its path, given that of the spec.
func podTerms(spec *field.Path, affinity *corev1.Affinity) iter.Seq2[*field.Path, *corev1.PodAffinityTerm] {
	return func(yield func(*field.Path, *corev1.PodAffinityTerm) bool) {
		visit := func(name string, a *corev1.PodAffinity) bool {
			if a == nil {
				return true
			}
			at := spec.Child("affinity", name)
			required, preferred := a.RequiredDuringSchedulingIgnoredDuringExecution, a.PreferredDuringSchedulingIgnoredDuringExecution
			for i := range required {
				if !yield(at.Child(requiredTerms).Index(i), &required[i]) {
					return false
				}
			}
			for i := range preferred {
				if !yield(at.Child(preferredTerms).Index(i).Child("podAffinityTerm"), &preferred[i].PodAffinityTerm) {
					return false
				}
			}
			return true
		}
		if affinity != nil && visit("podAffinity", affinity.PodAffinity) {
			visit("podAntiAffinity", (*corev1.PodAffinity)(affinity.PodAntiAffinity))
		}
	}
}
