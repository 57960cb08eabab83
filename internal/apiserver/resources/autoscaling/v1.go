package autoscaling

import (
	"cmp"
	"encoding/json"
	"reflect"
	"strings"

	v1 "k8s.io/api/autoscaling/v1"
	v2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/api/quantity"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

// What v1 has no field for is carried in these annotations, so that a v1 client's update loses nothing.
const (
	metricsAnnotation        = "autoscaling.alpha.kubernetes.io/metrics"
	behaviorAnnotation       = "autoscaling.alpha.kubernetes.io/behavior"
	currentMetricsAnnotation = "autoscaling.alpha.kubernetes.io/current-metrics"
	conditionsAnnotation     = "autoscaling.alpha.kubernetes.io/conditions"
)

var autoscalersV1 = &registry.Version[*v1.HorizontalPodAutoscaler, autoscaler]{
	Default: func(hpa *v1.HorizontalPodAutoscaler) {
		hpa.Spec.MinReplicas = cmp.Or(hpa.Spec.MinReplicas, new(int32(1)))
	},
	ToHub:   fromV1,
	FromHub: toV1,
	FromHubGated: func(hpa *v1.HorizontalPodAutoscaler, set features.Set) {
		if behavior, has := hpa.Annotations[behaviorAnnotation]; has && !set.Enabled(features.HPAToleranceAnnotation) {
			hpa.Annotations[behaviorAnnotation] = strings.ReplaceAll(behavior, `,"Tolerance":null`, "")
		}
	},
}

func dropCarried(annotations map[string]string) {
	for _, key := range []string{metricsAnnotation, behaviorAnnotation, currentMetricsAnnotation, conditionsAnnotation} {
		delete(annotations, key)
	}
}

func carry[T any](meta *metav1.ObjectMeta, key string, value T) {
	text, err := json.Marshal(value)
	utilruntime.Must(err) // API types always encode
	metav1.SetMetaDataAnnotation(meta, key, string(text))
}

// carried ignores an annotation that is malformed, as upstream does.
func carried[T any](meta metav1.ObjectMeta, key string) T {
	var value, none T
	text := []byte(meta.Annotations[key])
	if quantity.CheckJSON(text, reflect.TypeFor[T]()) != nil || json.Unmarshal(text, &value) != nil {
		return none
	}
	return value
}

func convertAll[From, To any](items []From, convert func(From) To) (converted []To) {
	for _, item := range items {
		converted = append(converted, convert(item))
	}
	return converted
}

func toV1(in autoscaler) *v1.HorizontalPodAutoscaler {
	spec, status := &in.Spec, &in.Status
	out := &v1.HorizontalPodAutoscaler{
		ObjectMeta: in.ObjectMeta,
		Spec: v1.HorizontalPodAutoscalerSpec{
			ScaleTargetRef: v1.CrossVersionObjectReference(spec.ScaleTargetRef),
			MinReplicas:    spec.MinReplicas, MaxReplicas: spec.MaxReplicas,
		},
		Status: v1.HorizontalPodAutoscalerStatus{
			ObservedGeneration: status.ObservedGeneration, LastScaleTime: status.LastScaleTime,
			CurrentReplicas: status.CurrentReplicas, DesiredReplicas: status.DesiredReplicas,
		},
	}
	var others []v1.MetricSpec
	for _, m := range spec.Metrics {
		if r := m.Resource; r != nil && r.Name == corev1.ResourceCPU && r.Target.AverageUtilization != nil {
			out.Spec.TargetCPUUtilizationPercentage = cmp.Or(out.Spec.TargetCPUUtilizationPercentage, r.Target.AverageUtilization)
		} else {
			others = append(others, metricToV1(m))
		}
	}
	for _, m := range status.CurrentMetrics {
		if r := m.Resource; r != nil && r.Name == corev1.ResourceCPU && r.Current.AverageUtilization != nil {
			out.Status.CurrentCPUUtilizationPercentage = r.Current.AverageUtilization
		}
	}
	if len(others) > 0 {
		carry(&out.ObjectMeta, metricsAnnotation, others)
	}
	if b := spec.Behavior; b != nil {
		carry(&out.ObjectMeta, behaviorAnnotation,
			struct{ ScaleUp, ScaleDown *carriedRules }{rulesToV1(b.ScaleUp), rulesToV1(b.ScaleDown)})
	}
	if len(status.CurrentMetrics) > 0 {
		carry(&out.ObjectMeta, currentMetricsAnnotation, convertAll(status.CurrentMetrics, readingToV1))
	}
	if len(status.Conditions) > 0 {
		carry(&out.ObjectMeta, conditionsAnnotation, status.Conditions)
	}
	return out
}

func fromV1(in *v1.HorizontalPodAutoscaler) autoscaler {
	spec, status := &in.Spec, &in.Status
	out := &v2.HorizontalPodAutoscaler{
		ObjectMeta: in.ObjectMeta,
		Spec: v2.HorizontalPodAutoscalerSpec{
			ScaleTargetRef: v2.CrossVersionObjectReference(spec.ScaleTargetRef),
			MinReplicas:    spec.MinReplicas, MaxReplicas: spec.MaxReplicas,
			Metrics: convertAll(carried[[]v1.MetricSpec](in.ObjectMeta, metricsAnnotation), metricFromV1),
		},
		Status: v2.HorizontalPodAutoscalerStatus{
			ObservedGeneration: status.ObservedGeneration, LastScaleTime: status.LastScaleTime,
			CurrentReplicas: status.CurrentReplicas, DesiredReplicas: status.DesiredReplicas,
			CurrentMetrics: convertAll(carried[[]v1.MetricStatus](in.ObjectMeta, currentMetricsAnnotation), readingFromV1),
			Conditions:     carried[[]v2.HorizontalPodAutoscalerCondition](in.ObjectMeta, conditionsAnnotation),
		},
	}
	if behavior := carried[v2.HorizontalPodAutoscalerBehavior](in.ObjectMeta,
		behaviorAnnotation); behavior.ScaleUp != nil || behavior.ScaleDown != nil {
		out.Spec.Behavior = &behavior
	}
	if target := spec.TargetCPUUtilizationPercentage; target != nil {
		out.Spec.Metrics = append(out.Spec.Metrics, cpuMetric(*target))
	} else if len(out.Spec.Metrics) == 0 {
		out.Spec.Metrics = []v2.MetricSpec{cpuMetric(defaultCPUUtilization)}
	}
	if current := status.CurrentCPUUtilizationPercentage; current != nil && len(out.Status.CurrentMetrics) == 0 {
		out.Status.CurrentMetrics = []v2.MetricStatus{{
			Type: v2.ResourceMetricSourceType,
			Resource: &v2.ResourceMetricStatus{
				Name: corev1.ResourceCPU, Current: v2.MetricValueStatus{AverageUtilization: current},
			},
		}}
	}
	dropCarried(out.Annotations)
	return out
}

// carriedRules have the capitalised keys that upstream writes. Decoding ignores case, so it needs no such type.
type carriedRules struct {
	StabilizationWindowSeconds *int32
	SelectPolicy               *v2.ScalingPolicySelect
	Policies                   []carriedPolicy
	Tolerance                  *resource.Quantity
}

type carriedPolicy struct {
	Type                 v2.HPAScalingPolicyType
	Value, PeriodSeconds int32
}

func rulesToV1(rules *v2.HPAScalingRules) *carriedRules {
	if rules == nil {
		return nil
	}
	policies := convertAll(rules.Policies, func(p v2.HPAScalingPolicy) carriedPolicy { return carriedPolicy(p) })
	return &carriedRules{rules.StabilizationWindowSeconds, rules.SelectPolicy, policies, rules.Tolerance}
}
