package core

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/api/poddefaults"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
	"github.com/setpoint/setpoint/internal/apiserver/resources/podspec"
)

var resourceQuotas = &registry.Kind[*corev1.ResourceQuota]{
	Resource:   "resourcequotas",
	ShortNames: []string{"quota"},
	Default:    func(q *corev1.ResourceQuota) { poddefaults.RoundUp(q.Spec.Hard, q.Status.Hard, q.Status.Used) },
	Validate: check.Rules(func(at check.Field, q *corev1.ResourceQuota) {
		at = at.Child("spec")
		validateQuotaAmounts(at.Child("hard"), q.Spec.Hard)
		validateScopes(at.Child("scopes"), at.Child("scopes"), q.Spec.Scopes, q.Spec.Hard)
		if selector := q.Spec.ScopeSelector; selector != nil {
			validateScopeSelector(at.Child("scopeSelector", "matchExpressions"), selector.MatchExpressions, q.Spec.Hard)
		}
	}),
	ValidateUpdate: check.UpdateRules(func(at check.Field, q, old *corev1.ResourceQuota) {
		check.Immutable(at.Child("spec", "scopes"), sets.List(sets.New(q.Spec.Scopes...)),
			sets.List(sets.New(old.Spec.Scopes...)))
	}),
	Warn:                quotaWarnings,
	DeleteReturnsObject: true,
	Columns: []registry.Column[*corev1.ResourceQuota]{
		registry.Age[*corev1.ResourceQuota]().Until(features.QuotaAgeColumnLast),
		registry.Text("Request", "What is used and allowed, of all but limits.",
			func(q *corev1.ResourceQuota) string { return quotaCell(q, false) }),
		registry.Text("Limit", "What is used and allowed, of limits.",
			func(q *corev1.ResourceQuota) string { return quotaCell(q, true) }),
		registry.Age[*corev1.ResourceQuota]().While(features.QuotaAgeColumnLast),
	},
	Status: &registry.Status[*corev1.ResourceQuota]{
		Validate: check.UpdateRules(func(at check.Field, q, _ *corev1.ResourceQuota) {
			validateQuotaAmounts(at.Child("status", "hard"), q.Status.Hard)
			validateQuotaAmounts(at.Child("status", "used"), q.Status.Used)
		}),
	},
}

func validateQuotaAmounts(at check.Field, amounts corev1.ResourceList) {
	for name, amount := range amounts {
		validateQuotaResourceName(at.Key(string(name)), name)
		podspec.ValidateQuantity(at.Key(string(name)), name, amount)
	}
}

func validateQuotaResourceName(at check.Field, name corev1.ResourceName) {
	if at.Is(string(name), check.QualifiedName) {
		at.Must(strings.Contains(string(name), "/") || isStandardQuota(name),
			name, "must be a standard resource type or fully qualified")
	}
}

func isComputeQuota(name corev1.ResourceName) bool {
	return slices.Contains([]corev1.ResourceName{
		corev1.ResourceCPU, corev1.ResourceRequestsCPU, corev1.ResourceLimitsCPU,
		corev1.ResourceMemory, corev1.ResourceRequestsMemory, corev1.ResourceLimitsMemory,
	}, name)
}

func isStandardQuota(name corev1.ResourceName) bool {
	return isComputeQuota(name) ||
		strings.HasPrefix(string(name), corev1.ResourceHugePagesPrefix) ||
		strings.HasPrefix(string(name), corev1.ResourceRequestsHugePagesPrefix) ||
		slices.Contains([]corev1.ResourceName{
			corev1.ResourceEphemeralStorage, corev1.ResourceRequestsEphemeralStorage,
			corev1.ResourceLimitsEphemeralStorage, corev1.ResourceRequestsStorage,
			corev1.ResourcePods, corev1.ResourceQuotas, corev1.ResourceServices,
			corev1.ResourceReplicationControllers, corev1.ResourceSecrets,
			corev1.ResourceConfigMaps, corev1.ResourcePersistentVolumeClaims,
			corev1.ResourceServicesNodePorts, corev1.ResourceServicesLoadBalancers,
		}, name)
}

// scopeCovers reports whether a scope can narrow the count of a standard resource, and whether it is a scope at all.
func scopeCovers(scope corev1.ResourceQuotaScope, name corev1.ResourceName) (covers, known bool) {
	switch scope {
	case corev1.ResourceQuotaScopeBestEffort:
		return name == corev1.ResourcePods, true
	case corev1.ResourceQuotaScopeNotBestEffort, corev1.ResourceQuotaScopeTerminating, corev1.ResourceQuotaScopeNotTerminating,
		corev1.ResourceQuotaScopePriorityClass, corev1.ResourceQuotaScopeCrossNamespacePodAffinity:
		return name == corev1.ResourcePods || isComputeQuota(name), true
	case corev1.ResourceQuotaScopeVolumeAttributesClass:
		return name == corev1.ResourcePersistentVolumeClaims || name == corev1.ResourceRequestsStorage, true
	default:
		return true, false
	}
}

// validateScopes reports an unknown scope at nameAt, and all else at the list.
func validateScopes(at, nameAt check.Field, scopes []corev1.ResourceQuotaScope, hard corev1.ResourceList) {
	set := sets.New(scopes...)
	for _, scope := range sets.List(set) {
		_, known := scopeCovers(scope, "")
		if scope == corev1.ResourceQuotaScopeVolumeAttributesClass {
			known = at.Enabled(features.VolumeAttributesClassQuota)
		}
		if !nameAt.Must(known, scope, "unsupported scope") {
			continue
		}
		for name := range hard {
			covers, _ := scopeCovers(scope, name)
			at.Must(covers || !isStandardQuota(name), scope, "unsupported scope applied to resource "+string(name))
		}
	}
	at.Must(!set.HasAll(corev1.ResourceQuotaScopeBestEffort, corev1.ResourceQuotaScopeNotBestEffort) &&
		!set.HasAll(corev1.ResourceQuotaScopeTerminating, corev1.ResourceQuotaScopeNotTerminating), scopes, "conflicting scopes")
}

// validateScopeSelector reports without the index of the requirement, as upstream does.
func validateScopeSelector(at check.Field, requirements []corev1.ScopedResourceSelectorRequirement, hard corev1.ResourceList) {
	var scopes []corev1.ResourceQuotaScope
	for _, r := range requirements {
		scopes = append(scopes, r.ScopeName)
		_, known := scopeCovers(r.ScopeName, "")
		if known && r.ScopeName != corev1.ResourceQuotaScopePriorityClass &&
			r.ScopeName != corev1.ResourceQuotaScopeVolumeAttributesClass {
			at.Child("operator").Must(r.Operator == corev1.ScopeSelectorOpExists,
				r.Operator, "must be 'Exists' for the scope "+string(r.ScopeName))
		}
		switch r.Operator {
		case corev1.ScopeSelectorOpIn, corev1.ScopeSelectorOpNotIn:
			at.Child("values").Require(len(r.Values) > 0)
		case corev1.ScopeSelectorOpExists, corev1.ScopeSelectorOpDoesNotExist:
			at.Child("values").Must(len(r.Values) == 0, r.Values, "must be empty when `operator` is 'Exists' or 'DoesNotExist'")
		default:
			at.Child("operator").Invalid(r.Operator, "not a valid selector operator")
		}
	}
	validateScopes(at, at.Child("scopeName"), scopes, hard)
}

func quotaWarnings(q *corev1.ResourceQuota, set features.Set) (warnings []string) {
	if !set.Enabled(features.QuotaLimitWarnings) {
		return nil
	}
	for _, name := range []corev1.ResourceName{
		corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourceStorage, corev1.ResourceEphemeralStorage,
	} {
		requestName, limitName := "requests."+name, "limits."+name
		if _, set := q.Spec.Hard[requestName]; !set && isComputeQuota(name) {
			requestName = name
		}
		request, requested := q.Spec.Hard[requestName]
		if limit, limited := q.Spec.Hard[limitName]; requested && limited && request.Cmp(limit) > 0 {
			warnings = append(warnings, fmt.Sprintf("ResourceQuota %s (%s) should be less than %s (%s)",
				requestName, &request, limitName, &limit))
		}
	}
	return warnings
}

func quotaCell(q *corev1.ResourceQuota, ofLimits bool) string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(q.Status.Hard)) {
		if strings.HasPrefix(string(name), "limits.") == ofLimits {
			used, hard := q.Status.Used[name], q.Status.Hard[name]
			parts = append(parts, fmt.Sprintf("%s: %s/%s", name, &used, &hard))
		}
	}
	return strings.Join(parts, ", ")
}
