package policy

import (
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/setpoint/setpoint/internal/api/objectwalk"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

type budget = *policyv1.PodDisruptionBudget

var disruptionBudgets = &registry.Kind[budget]{
	Resource:           "poddisruptionbudgets",
	PlainFinalizers:    true,
	FastPath:           true,
	ShortNames:         []string{"pdb"},
	UpdateNeedsVersion: true,
	Generation:         func(b, old budget) bool { return !objectwalk.Equal(&b.Spec, &old.Spec) },
	ValidName:          func(name string, _ bool) []string { return content.IsPathSegmentName(name) },
	Validate:           check.Rules(validateBudget),
	Columns: []registry.Column[budget]{
		registry.Text("Min Available", "How many Pods must stay.", func(b budget) string {
			return formatBound(b.Spec.MinAvailable)
		}),
		registry.Text("Max Unavailable", "How many Pods may be missing.", func(b budget) string {
			return formatBound(b.Spec.MaxUnavailable)
		}),
		registry.Number("Allowed Disruptions", "How many Pods may be evicted now.", func(b budget) int32 {
			return b.Status.DisruptionsAllowed
		}),
		registry.Age[budget](),
	},
	Status: &registry.Status[budget]{Validate: check.UpdateRules(validateBudgetStatus)},
}

func formatBound(bound *intstr.IntOrString) string {
	if bound == nil {
		return "N/A"
	}
	return bound.String()
}

func validateBudget(at check.Field, b budget) {
	at, spec := at.Child("spec"), &b.Spec
	at.Must(spec.MinAvailable == nil || spec.MaxUnavailable == nil, spec, "minAvailable and maxUnavailable cannot be both set")
	if spec.MinAvailable != nil {
		at.Child("minAvailable").CountOrShare(*spec.MinAvailable)
	}
	if spec.MaxUnavailable != nil {
		at.Child("maxUnavailable").CountOrShare(*spec.MaxUnavailable)
	}
	at.Child("selector").Selector(spec.Selector)
	check.OneOfIfSet(at.Child("unhealthyPodEvictionPolicy"),
		spec.UnhealthyPodEvictionPolicy, policyv1.AlwaysAllow, policyv1.IfHealthyBudget)
}

func validateBudgetStatus(at check.Field, b, _ budget) {
	at, status := at.Child("status"), &b.Status
	at.Add(metavalidation.ValidateConditions(status.Conditions, at.Child("conditions").Path)...)
	check.Min(at.Child("disruptionsAllowed"), status.DisruptionsAllowed, 0)
	check.Min(at.Child("currentHealthy"), status.CurrentHealthy, 0)
	check.Min(at.Child("desiredHealthy"), status.DesiredHealthy, 0)
	check.Min(at.Child("expectedPods"), status.ExpectedPods, 0)
}
