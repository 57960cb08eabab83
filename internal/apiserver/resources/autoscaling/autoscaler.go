package autoscaling

import (
	"cmp"
	"context"
	"slices"

	v2 "k8s.io/api/autoscaling/v2"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

type autoscaler = *v2.HorizontalPodAutoscaler

const defaultCPUUtilization = 80

var autoscalers = &registry.Kind[autoscaler]{
	Resource:   "horizontalpodautoscalers",
	ShortNames: []string{"hpa"},
	Categories: []string{"all"},
	Default:    defaultAutoscaler,
	Drop:       dropFromAutoscaler,
	// Not Generation, which cannot depend on a feature.
	PrepareCreate: func(ctx context.Context, hpa autoscaler) {
		if features.From(ctx).Enabled(features.HPAGeneration) {
			hpa.Generation = 1
		}
	},
	PrepareUpdate: func(ctx context.Context, hpa, old autoscaler) {
		if features.From(ctx).Enabled(features.HPAGeneration) && !equality.Semantic.DeepEqual(hpa.Spec, old.Spec) {
			hpa.Generation = old.Generation + 1
		}
	},
	Validate: check.Rules(validateAutoscaler),
	Columns:  autoscalerColumns,
	Status: &registry.Status[autoscaler]{
		Validate: check.UpdateRules(func(at check.Field, hpa, _ autoscaler) {
			check.Min(at.Child("status", "currentReplicas"), hpa.Status.CurrentReplicas, 0)
			check.Min(at.Child("status", "desiredReplicas"), hpa.Status.DesiredReplicas, 0)
		}),
	},
}

func defaultAutoscaler(hpa autoscaler) {
	dropCarried(hpa.Annotations)
	spec := &hpa.Spec
	spec.MinReplicas = cmp.Or(spec.MinReplicas, new(int32(1)))
	if len(spec.Metrics) == 0 {
		spec.Metrics = []v2.MetricSpec{cpuMetric(defaultCPUUtilization)}
	}
	if behavior := spec.Behavior; behavior != nil {
		double := v2.HPAScalingPolicy{Type: v2.PercentScalingPolicy, Value: 100, PeriodSeconds: 15}
		behavior.ScaleUp = defaultRules(behavior.ScaleUp, v2.HPAScalingPolicy{
			Type: v2.PodsScalingPolicy, Value: 4, PeriodSeconds: 15,
		}, double)
		behavior.ScaleUp.StabilizationWindowSeconds = cmp.Or(behavior.ScaleUp.StabilizationWindowSeconds, new(int32(0)))
		behavior.ScaleDown = defaultRules(behavior.ScaleDown, double) // its window is left to the controller's flag
	}
}

func defaultRules(rules *v2.HPAScalingRules, policies ...v2.HPAScalingPolicy) *v2.HPAScalingRules {
	rules = cmp.Or(rules, &v2.HPAScalingRules{})
	rules.SelectPolicy = cmp.Or(rules.SelectPolicy, new(v2.MaxChangePolicySelect))
	if rules.Policies == nil {
		rules.Policies = policies
	}
	return rules
}

func dropFromAutoscaler(at check.Field, hpa autoscaler) {
	if ptr.Deref(hpa.Spec.MinReplicas, 1) == 0 {
		at.Uses(features.HPAScaleToZero)
	}
	eachDirection(at.Child("spec"), &hpa.Spec, func(at check.Field, rules *v2.HPAScalingRules) {
		check.Drop(at.Child("tolerance"), features.HPAConfigurableTolerance, &rules.Tolerance)
	})
}

func eachDirection(at check.Field, spec *v2.HorizontalPodAutoscalerSpec, rule func(check.Field, *v2.HPAScalingRules)) {
	if spec.Behavior != nil {
		check.IfSet(at.Child("behavior", "scaleUp"), spec.Behavior.ScaleUp, rule)
		check.IfSet(at.Child("behavior", "scaleDown"), spec.Behavior.ScaleDown, rule)
	}
}

func validateAutoscaler(at check.Field, hpa autoscaler) {
	at, spec := at.Child("spec"), &hpa.Spec
	fewest := int32(1)
	if at.Enabled(features.HPAScaleToZero) {
		fewest = 0
	}
	check.MinIfSet(at.Child("minReplicas"), spec.MinReplicas, fewest)
	check.Min(at.Child("maxReplicas"), spec.MaxReplicas, max(*spec.MinReplicas, 1))
	target := spec.ScaleTargetRef
	if version, ok := validateReference(at.Child("scaleTargetRef"), target); ok {
		at.Child("scaleTargetRef", "apiVersion").Must(version.Group != "" || target.Kind == "ReplicationController",
			target.APIVersion, "apiVersion must specify API group")
	}
	for at, metric := range check.Each(at.Child("metrics"), spec.Metrics) {
		validateMetric(at, metric)
	}
	needsNoPods := func(m v2.MetricSpec) bool {
		return m.Type == v2.ObjectMetricSourceType || m.Type == v2.ExternalMetricSourceType
	}
	at.Child("metrics").ForbidIf(*spec.MinReplicas == 0 && !slices.ContainsFunc(spec.Metrics, needsNoPods),
		"must specify at least one Object or External metric to support scaling to zero replicas")
	eachDirection(at, spec, validateScalingRules)
}

// validateReference reports whether it has checked the apiVersion, and found it sound.
func validateReference(at check.Field, ref v2.CrossVersionObjectReference) (schema.GroupVersion, bool) {
	at.Child("kind").Need(ref.Kind, content.IsPathSegmentName)
	at.Child("name").Need(ref.Name, content.IsPathSegmentName)
	if !at.Enabled(features.HPAReferenceValidation) {
		return schema.GroupVersion{}, false
	}
	version, err := schema.ParseGroupVersion(ref.APIVersion)
	return version, at.Child("apiVersion").Must(err == nil, ref.APIVersion, "must be VERSION or GROUP/VERSION")
}

func validateScalingRules(at check.Field, rules *v2.HPAScalingRules) {
	check.RangeIfSet(at.Child("stabilizationWindowSeconds"), rules.StabilizationWindowSeconds, 0, 3600)
	check.OneOfIfSet(at.Child("selectPolicy"), rules.SelectPolicy,
		v2.DisabledPolicySelect, v2.MaxChangePolicySelect, v2.MinChangePolicySelect)
	if rules.Tolerance != nil {
		at.Child("tolerance").NotNegative(*rules.Tolerance)
	}
	at.Child("policies").Require(len(rules.Policies) > 0)
	for at, policy := range check.Each(at.Child("policies"), rules.Policies) {
		check.OneOf(at.Child("type"), policy.Type, v2.PercentScalingPolicy, v2.PodsScalingPolicy)
		check.Min(at.Child("value"), policy.Value, 1)
		check.Range(at.Child("periodSeconds"), policy.PeriodSeconds, 1, 1800)
	}
}
