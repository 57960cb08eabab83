package podspec

import (
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/api/features"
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
	if group := spec.SchedulingGroup; group != nil {
		if at := at.Child("schedulingGroup", "podGroupName"); at.Require(group.PodGroupName != nil) {
			at.Is(*group.PodGroupName, check.DNSSubdomain)
		}
	}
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
		switch {
		case t.Operator == corev1.TolerationOpEqual || t.Operator == "":
			operator.Is(t.Value, check.LabelValue)
		case t.Operator == corev1.TolerationOpExists:
			operator.Must(t.Value == "", t.Value, "Exists takes no value")
		case comparesNumbers(t) && at.Enabled(features.TaintTolerationComparisonOperators):
			n, err := strconv.ParseInt(t.Value, 10, 64)
			at.Child("value").Must(err == nil && strconv.FormatInt(n, 10) == t.Value,
				t.Value, "must be a 64-bit integer, without a plus sign or leading zeros")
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

func comparesNumbers(t corev1.Toleration) bool {
	return t.Operator == corev1.TolerationOpLt || t.Operator == corev1.TolerationOpGt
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
		if at.Enabled(features.NodeSelectorValueValidation) {
			validateNodeTerm(at, term, check.LabelValue)
		} else {
			validateNodeTerm(at, term)
		}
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
