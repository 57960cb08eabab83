package podspec

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

const (
	requiredTerms  = "requiredDuringSchedulingIgnoredDuringExecution"
	preferredTerms = "preferredDuringSchedulingIgnoredDuringExecution"
)

func validateScheduling(at check.Field, spec *corev1.PodSpec) {
	at.Child("nodeSelector").Labels(spec.NodeSelector)
	check.IfSet(at.Child("affinity"), spec.Affinity, validateAffinity)
	validateSpread(at.Child("topologySpreadConstraints"), spec.TopologySpreadConstraints)
	ValidateTolerations(at.Child("tolerations"), spec.Tolerations)
	check.OneOfIfSet(at.Child("preemptionPolicy"), spec.PreemptionPolicy, corev1.PreemptLowerPriority, corev1.PreemptNever)
	gates := check.Unique[string]{}
	for at, gate := range check.Each(at.Child("schedulingGates"), spec.SchedulingGates) {
		at.Is(gate.Name, check.QualifiedName)
		gates.Add(at, gate.Name)
	}
}

// ValidateTaintEffect checks the effect of a taint or a toleration.
func ValidateTaintEffect(at check.Field, effect corev1.TaintEffect) {
	check.NeedOneOf(at, effect, corev1.TaintEffectNoSchedule, corev1.TaintEffectPreferNoSchedule, corev1.TaintEffectNoExecute)
}

// ValidateTolerations checks a list of tolerations.
func ValidateTolerations(at check.Field, tolerations []corev1.Toleration) {
	for at, t := range check.Each(at, tolerations) {
		at.Child("key").IsIfSet(t.Key, check.QualifiedName)
		operator := at.Child("operator")
		operator.Must(t.Key != "" || t.Operator == corev1.TolerationOpExists, t.Operator, "must be Exists when `key` is empty")
		switch t.Operator {
		case corev1.TolerationOpEqual, "":
			operator.Is(t.Value, check.LabelValue)
		case corev1.TolerationOpExists:
			operator.Must(t.Value == "", t.Value, "Exists takes no value")
		default:
			check.OneOf(operator, t.Operator, corev1.TolerationOpEqual, corev1.TolerationOpExists)
		}
		at.Child("effect").Must(t.TolerationSeconds == nil || t.Effect == corev1.TaintEffectNoExecute,
			t.Effect, "must be NoExecute when `tolerationSeconds` is set")
		if t.Effect != "" {
			ValidateTaintEffect(at.Child("effect"), t.Effect)
		}
	}
}

func validateAffinity(at check.Field, affinity *corev1.Affinity) {
	if a := affinity.NodeAffinity; a != nil {
		check.IfSet(at.Child("nodeAffinity", requiredTerms),
			a.RequiredDuringSchedulingIgnoredDuringExecution, ValidateNodeSelector)
		for at, term := range check.Each(at.Child("nodeAffinity", preferredTerms),
			a.PreferredDuringSchedulingIgnoredDuringExecution) {
			check.Range(at.Child("weight"), term.Weight, 1, 100)
			validateNodeTerm(at.Child("preference"), term.Preference)
		}
	}
	check.IfSet(at.Child("podAffinity"), affinity.PodAffinity, validatePodAffinity)
	check.IfSet(at.Child("podAntiAffinity"), (*corev1.PodAffinity)(affinity.PodAntiAffinity), validatePodAffinity)
}

// ValidateNodeSelector checks the terms that a node must match.
func ValidateNodeSelector(at check.Field, selector *corev1.NodeSelector) {
	at = at.Child("nodeSelectorTerms")
	at.Require(len(selector.NodeSelectorTerms) > 0)
	for at, term := range check.Each(at, selector.NodeSelectorTerms) {
		validateNodeTerm(at, term, check.LabelValue)
	}
}

func validateNodeTerm(at check.Field, term corev1.NodeSelectorTerm, valueFormats ...check.Format) {
	for at, r := range check.Each(at.Child("matchExpressions"), term.MatchExpressions) {
		at.Child("key").Is(r.Key, check.QualifiedName)
		switch values := at.Child("values"); r.Operator {
		case corev1.NodeSelectorOpIn, corev1.NodeSelectorOpNotIn:
			values.Require(len(r.Values) > 0)
		case corev1.NodeSelectorOpExists, corev1.NodeSelectorOpDoesNotExist:
			values.ForbidIf(len(r.Values) > 0, "this operator takes no values")
		case corev1.NodeSelectorOpGt, corev1.NodeSelectorOpLt:
			requireOneValue(values, r.Values)
		default:
			at.Child("operator").Invalid(r.Operator, "not a valid selector operator")
		}
		for at, value := range check.Each(at.Child("values"), r.Values) {
			at.Is(value, valueFormats...)
		}
	}
	for at, r := range check.Each(at.Child("matchFields"), term.MatchFields) {
		if at.Child("operator").Must(r.Operator == corev1.NodeSelectorOpIn || r.Operator == corev1.NodeSelectorOpNotIn,
			r.Operator, "must be In or NotIn") {
			requireOneValue(at.Child("values"), r.Values)
		}
		if at.Child("key").Must(r.Key == metav1.ObjectNameField, r.Key, "must be "+metav1.ObjectNameField) {
			for at, name := range check.Each(at.Child("values"), r.Values) {
				at.Is(name, check.DNSSubdomain)
			}
		}
	}
}

func requireOneValue(at check.Field, values []string) {
	if len(values) != 1 {
		at.Required("this operator takes exactly one value")
	}
}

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
	validatePeers(at, term.LabelSelector, term.MatchLabelKeys, term.MismatchLabelKeys)
}

// validatePeers checks a selector of Pods, and the keys that MergeLabelKeys adds to it.
func validatePeers(at check.Field, selector *metav1.LabelSelector, match, mismatch []string) {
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
	for i, key := range match {
		at.Child("matchLabelKeys").Index(i).Must(!slices.Contains(mismatch, key), key, "is also in mismatchLabelKeys")
		at.Index(i).Must(slices.Contains(match[i+1:], key) || !selectsAgain(selector, key),
			key, "is in both matchLabelKeys and labelSelector")
	}
}

// selectsAgain reports whether an expression repeats a key. One mention may stem from MergeLabelKeys.
func selectsAgain(selector *metav1.LabelSelector, key string) bool {
	if selector == nil {
		return false
	}
	_, seen := selector.MatchLabels[key]
	for _, r := range selector.MatchExpressions {
		if r.Key == key && seen {
			return true
		}
		seen = seen || r.Key == key
	}
	return false
}

func validateSpread(at check.Field, constraints []corev1.TopologySpreadConstraint) {
	for i, c := range constraints {
		at := at.Index(i)
		check.Min(at.Child("maxSkew"), c.MaxSkew, 1)
		at.Child("topologyKey").Need(c.TopologyKey)
		check.OneOf(at.Child("whenUnsatisfiable"), c.WhenUnsatisfiable, corev1.DoNotSchedule, corev1.ScheduleAnyway)
		if slices.ContainsFunc(constraints[i+1:], func(later corev1.TopologySpreadConstraint) bool {
			return later.TopologyKey == c.TopologyKey && later.WhenUnsatisfiable == c.WhenUnsatisfiable
		}) {
			at.Child("{topologyKey, whenUnsatisfiable}").Duplicate("{" + c.TopologyKey + ", " + string(c.WhenUnsatisfiable) + "}")
		}
		check.MinIfSet(at.Child("minDomains"), c.MinDomains, 1)
		at.Child("minDomains").Must(c.MinDomains == nil || c.WhenUnsatisfiable == corev1.DoNotSchedule,
			c.MinDomains, "may be set only with DoNotSchedule")
		check.OneOfIfSet(at.Child("nodeAffinityPolicy"), c.NodeAffinityPolicy,
			corev1.NodeInclusionPolicyHonor, corev1.NodeInclusionPolicyIgnore)
		check.OneOfIfSet(at.Child("nodeTaintsPolicy"), c.NodeTaintsPolicy,
			corev1.NodeInclusionPolicyHonor, corev1.NodeInclusionPolicyIgnore)
		validatePeers(at, c.LabelSelector, c.MatchLabelKeys, nil)
	}
}

// MergeLabelKeys writes a new Pod's values for matchLabelKeys and mismatchLabelKeys into the selectors beside them.
func MergeLabelKeys(pod *corev1.Pod) {
	merge := func(selector *metav1.LabelSelector, operator metav1.LabelSelectorOperator, keys []string) {
		for _, key := range keys {
			if value, labelled := pod.Labels[key]; labelled && selector != nil {
				selector.MatchExpressions = append(selector.MatchExpressions,
					metav1.LabelSelectorRequirement{Key: key, Operator: operator, Values: []string{value}})
			}
		}
	}
	for _, term := range podTerms(pod.Spec.Affinity) {
		merge(term.LabelSelector, metav1.LabelSelectorOpIn, term.MatchLabelKeys)
		merge(term.LabelSelector, metav1.LabelSelectorOpNotIn, term.MismatchLabelKeys)
	}
	for _, c := range pod.Spec.TopologySpreadConstraints {
		merge(c.LabelSelector, metav1.LabelSelectorOpIn, c.MatchLabelKeys)
	}
}

func podTerms(affinity *corev1.Affinity) (terms []corev1.PodAffinityTerm) {
	if affinity == nil {
		return nil
	}
	for _, a := range []*corev1.PodAffinity{affinity.PodAffinity, (*corev1.PodAffinity)(affinity.PodAntiAffinity)} {
		if a == nil {
			continue
		}
		terms = append(terms, a.RequiredDuringSchedulingIgnoredDuringExecution...)
		for _, weighted := range a.PreferredDuringSchedulingIgnoredDuringExecution {
			terms = append(terms, weighted.PodAffinityTerm)
		}
	}
	return terms
}
