package autoscaling

import (
	"fmt"
	"strconv"
	"strings"

	v2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

const unknown = "<unknown>"

var autoscalerColumns = []registry.Column[autoscaler]{
	registry.Text("Reference", "What it scales.", func(hpa autoscaler) string {
		return hpa.Spec.ScaleTargetRef.Kind + "/" + hpa.Spec.ScaleTargetRef.Name
	}),
	registry.Text("Targets", "The current and the wanted value of each metric.", formatMetrics),
	registry.Text("MinPods", "The fewest replicas.", func(hpa autoscaler) string {
		return strconv.Itoa(int(*hpa.Spec.MinReplicas))
	}),
	registry.Number("MaxPods", "The most replicas.", func(hpa autoscaler) int32 { return hpa.Spec.MaxReplicas }).Typed("string"),
	registry.Number(
		"Replicas", "How many replicas there are.",
		func(hpa autoscaler) int32 { return hpa.Status.CurrentReplicas }).Typed("string"),
	registry.Age[autoscaler](),
}

func formatMetrics(hpa autoscaler) string {
	const shown = 2
	metrics, statuses := hpa.Spec.Metrics, hpa.Status.CurrentMetrics
	var parts []string
	for i, metric := range metrics[:min(len(metrics), shown)] {
		var status v2.MetricStatus
		if i < len(statuses) {
			status = statuses[i]
		}
		parts = append(parts, formatMetric(metric, status))
	}
	text := strings.Join(parts, ", ")
	if len(metrics) > shown {
		text += fmt.Sprintf(" + %d more...", len(metrics)-shown)
	}
	return text
}

func formatMetric(m v2.MetricSpec, s v2.MetricStatus) string {
	switch {
	case m.External != nil:
		return formatTotal(ptr.Deref(s.External, v2.ExternalMetricStatus{}).Current, m.External.Target)
	case m.Object != nil:
		return formatTotal(ptr.Deref(s.Object, v2.ObjectMetricStatus{}).Current, m.Object.Target)
	case m.Pods != nil:
		return formatRatio(ptr.Deref(s.Pods, v2.PodsMetricStatus{}).Current.AverageValue, m.Pods.Target.AverageValue)
	case m.Resource != nil:
		return formatUsage(m.Resource.Name, ptr.Deref(s.Resource, v2.ResourceMetricStatus{}).Current, m.Resource.Target)
	case m.ContainerResource != nil:
		return formatUsage(m.ContainerResource.Name,
			ptr.Deref(s.ContainerResource, v2.ContainerResourceMetricStatus{}).Current, m.ContainerResource.Target)
	default:
		return unknown
	}
}

func formatTotal(current v2.MetricValueStatus, target v2.MetricTarget) string {
	if target.AverageValue != nil {
		return formatRatio(current.AverageValue, target.AverageValue) + " (avg)"
	}
	return formatRatio(current.Value, target.Value)
}

func formatUsage(name corev1.ResourceName, current v2.MetricValueStatus, target v2.MetricTarget) string {
	if target.AverageValue != nil {
		return string(name) + ": " + formatRatio(current.AverageValue, target.AverageValue)
	}
	return string(name) + ": " + formatPercent(current.AverageUtilization) + "/" + formatPercent(target.AverageUtilization)
}

func formatRatio(current, target *resource.Quantity) string {
	if current == nil {
		return unknown + "/" + target.String()
	}
	return current.String() + "/" + target.String()
}

func formatPercent(n *int32) string {
	if n == nil {
		return unknown
	}
	return fmt.Sprintf("%d%%", *n)
}
