package autoscaling

import (
	v2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"

	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
	"github.com/setpoint/setpoint/internal/apiserver/resources/podspec"
)

func cpuMetric(utilization int32) v2.MetricSpec {
	return v2.MetricSpec{Type: v2.ResourceMetricSourceType, Resource: &v2.ResourceMetricSource{
		Name:   corev1.ResourceCPU,
		Target: v2.MetricTarget{Type: v2.UtilizationMetricType, AverageUtilization: &utilization},
	}}
}

func validateMetric(at check.Field, m v2.MetricSpec) {
	sources := []struct {
		kind     v2.MetricSourceType
		name     string
		set      bool
		validate func(check.Field)
	}{
		{v2.ObjectMetricSourceType, "object", m.Object != nil, func(at check.Field) { validateObjectMetric(at, m.Object) }},
		{v2.ExternalMetricSourceType, "external", m.External != nil,
			func(at check.Field) { validateExternalMetric(at, m.External) }},
		{v2.PodsMetricSourceType, "pods", m.Pods != nil, func(at check.Field) { validatePodsMetric(at, m.Pods) }},
		{v2.ResourceMetricSourceType, "resource", m.Resource != nil,
			func(at check.Field) { validateUsage(at, m.Resource.Name, m.Resource.Target) }},
		{v2.ContainerResourceMetricSourceType, "containerResource", m.ContainerResource != nil,
			func(at check.Field) { validateContainerMetric(at, m.ContainerResource) }},
	}
	var kinds []v2.MetricSourceType
	set := 0
	for _, source := range sources {
		kinds = append(kinds, source.kind)
		if source.set {
			set++
			if set == 1 {
				source.validate(at.Child(source.name))
			}
		}
	}
	check.NeedOneOf(at.Child("type"), m.Type, kinds...)
	for _, source := range sources {
		if source.kind != m.Type {
			at.Child(source.name).ForbidIf(source.set && set > 1, "must populate the given metric source only")
		} else if !source.set {
			at.Child(source.name).Required("must populate information for the given metric source")
		}
	}
}

func validateObjectMetric(at check.Field, s *v2.ObjectMetricSource) {
	validateReference(at.Child("describedObject"), s.DescribedObject)
	validateNamedMetric(at, s.Metric, s.Target)
	if s.Target.Value == nil && s.Target.AverageValue == nil {
		at.Child("target", "averageValue").Required("must set either a target value or averageValue")
	}
}

func validateExternalMetric(at check.Field, s *v2.ExternalMetricSource) {
	validateNamedMetric(at, s.Metric, s.Target)
	if s.Target.Value == nil && s.Target.AverageValue == nil {
		at.Child("target", "averageValue").Required("must set either a target value or averageValue")
	}
	at.Child("target", "value").ForbidIf(s.Target.Value != nil && s.Target.AverageValue != nil,
		"may not be set together with averageValue")
}

func validatePodsMetric(at check.Field, s *v2.PodsMetricSource) {
	validateNamedMetric(at, s.Metric, s.Target)
	at.Child("target", "averageValue").Require(s.Target.AverageValue != nil)
}

func validateContainerMetric(at check.Field, s *v2.ContainerResourceMetricSource) {
	validateUsage(at, s.Name, s.Target)
	if s.Name != "" {
		podspec.ValidateContainerResourceName(at.Child("name"), s.Name)
	}
	at.Child("container").Need(s.Container, check.DNSLabel)
}

func validateUsage(at check.Field, name corev1.ResourceName, target v2.MetricTarget) {
	at.Child("name").Need(string(name))
	at = at.Child("target")
	validateTarget(at, target)
	if target.AverageUtilization == nil && target.AverageValue == nil {
		at.Child("averageUtilization").Required("must set either a target raw value or a target utilization")
	}
	at.Child("averageValue").ForbidIf(target.AverageUtilization != nil && target.AverageValue != nil,
		"may not be set together with averageUtilization")
}

func validateNamedMetric(at check.Field, metric v2.MetricIdentifier, target v2.MetricTarget) {
	at.Child("metric", "name").Need(metric.Name, content.IsPathSegmentName)
	validateTarget(at.Child("target"), target)
}

func validateTarget(at check.Field, target v2.MetricTarget) {
	if kind := target.Type; at.Child("type").Need(string(kind)) {
		at.Child("type").Must(kind == v2.UtilizationMetricType || kind == v2.ValueMetricType || kind == v2.AverageValueMetricType,
			kind, "must be either Utilization, Value, or AverageValue")
	}
	if target.Value != nil {
		at.Child("value").Positive(*target.Value)
	}
	if target.AverageValue != nil {
		at.Child("averageValue").Positive(*target.AverageValue)
	}
	check.MinIfSet(at.Child("averageUtilization"), target.AverageUtilization, 1)
}
