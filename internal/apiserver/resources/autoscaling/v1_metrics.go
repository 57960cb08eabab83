package autoscaling

import (
	v1 "k8s.io/api/autoscaling/v1"
	v2 "k8s.io/api/autoscaling/v2"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/ptr"
)

func orZero(q *resource.Quantity) resource.Quantity { return ptr.Deref(q, resource.Quantity{}) }

// unlessAveraged drops the zero that v1 has to write for the total of a metric that has only an average.
func unlessAveraged(total resource.Quantity, average *resource.Quantity) *resource.Quantity {
	if average != nil && total.IsZero() {
		return nil
	}
	return &total
}

// targetOf infers the type, which v1 does not have.
func targetOf(total, average *resource.Quantity, utilization *int32) v2.MetricTarget {
	target := v2.MetricTarget{
		Type: v2.AverageValueMetricType, Value: total, AverageValue: average, AverageUtilization: utilization,
	}
	if utilization != nil {
		target.Type = v2.UtilizationMetricType
	} else if total != nil && average == nil {
		target.Type = v2.ValueMetricType
	}
	return target
}

func metricToV1(in v2.MetricSpec) v1.MetricSpec {
	out := v1.MetricSpec{Type: v1.MetricSourceType(in.Type)}
	if s := in.Object; s != nil {
		out.Object = &v1.ObjectMetricSource{
			Target: v1.CrossVersionObjectReference(s.DescribedObject), MetricName: s.Metric.Name, Selector: s.Metric.Selector,
			TargetValue: orZero(s.Target.Value), AverageValue: s.Target.AverageValue,
		}
	}
	if s := in.Pods; s != nil {
		out.Pods = &v1.PodsMetricSource{
			MetricName: s.Metric.Name, Selector: s.Metric.Selector, TargetAverageValue: orZero(s.Target.AverageValue),
		}
	}
	if s := in.Resource; s != nil {
		out.Resource = &v1.ResourceMetricSource{
			Name: s.Name, TargetAverageUtilization: s.Target.AverageUtilization, TargetAverageValue: s.Target.AverageValue,
		}
	}
	if s := in.ContainerResource; s != nil {
		out.ContainerResource = &v1.ContainerResourceMetricSource{
			Name: s.Name, Container: s.Container, TargetAverageUtilization: s.Target.AverageUtilization,
			TargetAverageValue: s.Target.AverageValue,
		}
	}
	if s := in.External; s != nil {
		out.External = &v1.ExternalMetricSource{
			MetricName: s.Metric.Name, MetricSelector: s.Metric.Selector,
			TargetValue: s.Target.Value, TargetAverageValue: s.Target.AverageValue,
		}
	}
	return out
}

func metricFromV1(in v1.MetricSpec) v2.MetricSpec {
	out := v2.MetricSpec{Type: v2.MetricSourceType(in.Type)}
	if s := in.Object; s != nil {
		out.Object = &v2.ObjectMetricSource{
			DescribedObject: v2.CrossVersionObjectReference(s.Target),
			Metric:          v2.MetricIdentifier{Name: s.MetricName, Selector: s.Selector},
			Target:          targetOf(unlessAveraged(s.TargetValue, s.AverageValue), s.AverageValue, nil),
		}
	}
	if s := in.Pods; s != nil {
		out.Pods = &v2.PodsMetricSource{
			Metric: v2.MetricIdentifier{
				Name: s.MetricName, Selector: s.Selector,
			}, Target: targetOf(nil, &s.TargetAverageValue, nil),
		}
	}
	if s := in.Resource; s != nil {
		out.Resource = &v2.ResourceMetricSource{
			Name: s.Name, Target: targetOf(nil, s.TargetAverageValue, s.TargetAverageUtilization),
		}
	}
	if s := in.ContainerResource; s != nil {
		out.ContainerResource = &v2.ContainerResourceMetricSource{
			Name: s.Name, Container: s.Container, Target: targetOf(nil, s.TargetAverageValue, s.TargetAverageUtilization),
		}
	}
	if s := in.External; s != nil {
		out.External = &v2.ExternalMetricSource{
			Metric: v2.MetricIdentifier{Name: s.MetricName, Selector: s.MetricSelector},
			Target: targetOf(s.TargetValue, s.TargetAverageValue, nil),
		}
	}
	return out
}

func readingToV1(in v2.MetricStatus) v1.MetricStatus {
	out := v1.MetricStatus{Type: v1.MetricSourceType(in.Type)}
	if s := in.Object; s != nil {
		out.Object = &v1.ObjectMetricStatus{
			Target: v1.CrossVersionObjectReference(s.DescribedObject), MetricName: s.Metric.Name, Selector: s.Metric.Selector,
			CurrentValue: orZero(s.Current.Value), AverageValue: s.Current.AverageValue,
		}
	}
	if s := in.Pods; s != nil {
		out.Pods = &v1.PodsMetricStatus{
			MetricName: s.Metric.Name, Selector: s.Metric.Selector, CurrentAverageValue: orZero(s.Current.AverageValue),
		}
	}
	if s := in.Resource; s != nil {
		out.Resource = &v1.ResourceMetricStatus{
			Name: s.Name, CurrentAverageUtilization: s.Current.AverageUtilization,
			CurrentAverageValue: orZero(s.Current.AverageValue),
		}
	}
	if s := in.ContainerResource; s != nil {
		out.ContainerResource = &v1.ContainerResourceMetricStatus{
			Name: s.Name, Container: s.Container, CurrentAverageUtilization: s.Current.AverageUtilization,
			CurrentAverageValue: orZero(s.Current.AverageValue),
		}
	}
	if s := in.External; s != nil {
		out.External = &v1.ExternalMetricStatus{
			MetricName: s.Metric.Name, MetricSelector: s.Metric.Selector,
			CurrentValue: orZero(s.Current.Value), CurrentAverageValue: s.Current.AverageValue,
		}
	}
	return out
}

func readingFromV1(in v1.MetricStatus) v2.MetricStatus {
	out := v2.MetricStatus{Type: v2.MetricSourceType(in.Type)}
	if s := in.Object; s != nil {
		out.Object = &v2.ObjectMetricStatus{
			DescribedObject: v2.CrossVersionObjectReference(s.Target),
			Metric:          v2.MetricIdentifier{Name: s.MetricName, Selector: s.Selector},
			Current: v2.MetricValueStatus{
				Value: unlessAveraged(s.CurrentValue, s.AverageValue), AverageValue: s.AverageValue,
			},
		}
	}
	if s := in.Pods; s != nil {
		out.Pods = &v2.PodsMetricStatus{
			Metric:  v2.MetricIdentifier{Name: s.MetricName, Selector: s.Selector},
			Current: v2.MetricValueStatus{AverageValue: &s.CurrentAverageValue},
		}
	}
	if s := in.Resource; s != nil {
		out.Resource = &v2.ResourceMetricStatus{
			Name: s.Name, Current: v2.MetricValueStatus{
				AverageValue: &s.CurrentAverageValue, AverageUtilization: s.CurrentAverageUtilization,
			},
		}
	}
	if s := in.ContainerResource; s != nil {
		out.ContainerResource = &v2.ContainerResourceMetricStatus{
			Name: s.Name, Container: s.Container,
			Current: v2.MetricValueStatus{AverageValue: &s.CurrentAverageValue, AverageUtilization: s.CurrentAverageUtilization},
		}
	}
	if s := in.External; s != nil {
		out.External = &v2.ExternalMetricStatus{
			Metric: v2.MetricIdentifier{Name: s.MetricName, Selector: s.MetricSelector},
			Current: v2.MetricValueStatus{
				Value: unlessAveraged(s.CurrentValue, s.CurrentAverageValue), AverageValue: s.CurrentAverageValue,
			},
		}
	}
	return out
}
