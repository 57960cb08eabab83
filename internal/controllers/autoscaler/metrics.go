package autoscaler

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

// A recommendation is the replica count that one metric calls for.
type recommendation struct {
	replicas int32
	metric   string // as conditions and events name it
	status   autoscalingv2.MetricStatus
}

// highestRecommendation evaluates every metric. If some fail, the others may still scale up, but not down.
func (r *reconciler) highestRecommendation(scale *autoscalingv1.Scale) (highest recommendation, err error) {
	w, err := r.workload(scale)
	if err != nil {
		return highest, err
	}
	specs := r.hpa.Spec.Metrics
	r.status.CurrentMetrics = make([]autoscalingv2.MetricStatus, len(specs)) // kubectl pairs them by position
	var (
		failed   int
		first    conditionText
		firstErr error
	)
	for i, spec := range specs {
		p, err := w.recommend(spec)
		if err != nil {
			reason := fmt.Sprintf("FailedGet%sMetric", spec.Type)
			r.report.Warn(reason, err.Error())
			failed++
			first = cmp.Or(first, conditionText{reason, "the HPA was unable to compute the replica count: " + err.Error()})
			firstErr = cmp.Or(firstErr, fmt.Errorf("failed to get %s metric value: %w", metricName(spec), err))
			continue
		}
		r.status.CurrentMetrics[i] = p.status
		if highest.metric == "" || p.replicas > highest.replicas {
			highest = p
		}
	}
	if failed > 0 && (failed == len(specs) || highest.replicas < w.current) {
		r.fail(autoscalingv2.ScalingActive, first.reason, first.message)
		return highest, fmt.Errorf("invalid metrics (%d invalid out of %d), first error is: %w", failed, len(specs), firstErr)
	}
	r.set(autoscalingv2.ScalingActive, corev1.ConditionTrue, "ValidMetricFound",
		"the HPA was able to successfully calculate a replica count from "+highest.metric)
	return highest, nil
}

// workload finds the target's Pods. It fails if another HorizontalPodAutoscaler's target selects any of them.
func (r *reconciler) workload(scale *autoscalingv1.Scale) (*workload, error) {
	refuse := func(reason, message string) error {
		r.report.Warn(reason, message)
		r.fail(autoscalingv2.ScalingActive, reason, message)
		return errors.New(message)
	}
	if scale.Status.Selector == "" {
		err := errors.New("selector is required")
		r.report.Warn("SelectorRequired", err.Error())
		r.fail(autoscalingv2.ScalingActive, "InvalidSelector", "the HPA target's scale is missing a selector")
		return nil, err
	}
	selector, err := labels.Parse(scale.Status.Selector)
	if err != nil {
		return nil, refuse("InvalidSelector",
			"couldn't convert selector into a corresponding internal selector object: "+err.Error())
	}
	pods := kinds.Pods.List(r.view, r.hpa.Namespace, selector)
	if all := autoscalersOf(r.view, r.hpa, pods); len(all) > 1 {
		names := make([]string, len(all))
		for i, hpa := range all {
			names[i] = hpa.Namespace + "/" + hpa.Name
			if hpa.UID != r.hpa.UID {
				r.report.WaitFor(autoscalers.Ref(hpa))
			}
		}
		return nil, refuse("AmbiguousSelector",
			fmt.Sprintf("pods by selector %s are controlled by multiple HPAs: %v", scale.Status.Selector, names))
	}
	return &workload{
		Options: r.Options, behavior: r.behavior(r.hpa), sources: sources{r.view, r.hpa.Namespace, selector},
		now: r.view.Now(), pods: pods, current: scale.Spec.Replicas, existing: scale.Status.Replicas,
	}, nil
}

// metricName names a metric in an error.
func metricName(spec autoscalingv2.MetricSpec) string {
	switch spec.Type {
	case autoscalingv2.ResourceMetricSourceType:
		return string(spec.Resource.Name) + " resource"
	case autoscalingv2.ContainerResourceMetricSourceType:
		return spec.ContainerResource.Container + " container"
	case autoscalingv2.ExternalMetricSourceType:
		return spec.External.Metric.Name + " external"
	default:
		return strings.ToLower(string(spec.Type))
	}
}

func (w *workload) recommend(spec autoscalingv2.MetricSpec) (p recommendation, err error) {
	p.status.Type = spec.Type
	switch spec.Type {
	case autoscalingv2.ResourceMetricSourceType:
		m := spec.Resource
		p.metric = string(m.Name) + " resource" + utilizationSuffix(m.Target)
		p.status.Resource = &autoscalingv2.ResourceMetricStatus{Name: m.Name}
		p.replicas, p.status.Resource.Current, err = w.byResource(m.Name, "", m.Target)
	case autoscalingv2.ContainerResourceMetricSourceType:
		m := spec.ContainerResource
		p.metric = string(m.Name) + " container resource" + utilizationSuffix(m.Target)
		p.status.ContainerResource = &autoscalingv2.ContainerResourceMetricStatus{Name: m.Name, Container: m.Container}
		p.replicas, p.status.ContainerResource.Current, err = w.byResource(m.Name, m.Container, m.Target)
	case autoscalingv2.PodsMetricSourceType:
		m := spec.Pods
		p.metric, p.status.Pods = "pods metric "+m.Metric.Name, &autoscalingv2.PodsMetricStatus{Metric: m.Metric}
		p.replicas, p.status.Pods.Current, err = w.byPodsMetric(m)
	case autoscalingv2.ObjectMetricSourceType:
		m := spec.Object
		p.metric = m.DescribedObject.Kind + " metric " + m.Metric.Name
		p.status.Object = &autoscalingv2.ObjectMetricStatus{Metric: m.Metric, DescribedObject: m.DescribedObject}
		p.replicas, p.status.Object.Current, err = w.byObjectMetric(m)
	case autoscalingv2.ExternalMetricSourceType:
		m := spec.External
		p.metric = fmt.Sprintf("external metric %s(%v)", m.Metric.Name, m.Metric.Selector)
		p.status.External = &autoscalingv2.ExternalMetricStatus{Metric: m.Metric}
		p.replicas, p.status.External.Current, err = w.byExternalMetric(m)
	default:
		err = fmt.Errorf("unknown metric source type %q", spec.Type)
	}
	return p, err
}

func utilizationSuffix(target autoscalingv2.MetricTarget) string {
	if target.AverageValue != nil {
		return ""
	}
	return " utilization (percentage of request)"
}

func (w *workload) byResource(
	name corev1.ResourceName, container string, target autoscalingv2.MetricTarget,
) (int32, value, error) {
	if target.AverageValue == nil && target.AverageUtilization == nil {
		return 0, value{}, errors.New("invalid resource metric source: " +
			"neither an average utilization target nor an average value (usage) target was set")
	}
	samples, err := w.resourceSamples(name, container)
	if err != nil {
		return 0, value{}, fmt.Errorf("failed to get %s %s: unable to get metrics for resource %s: %w", name,
			usageOrUtilization(target), name, err)
	}
	replicas, current, err := w.byPodSamples(samples, name, container, target)
	if err != nil {
		err = fmt.Errorf("failed to get %s %s: %w", name, usageOrUtilization(target), err)
	}
	return replicas, current, err
}

func usageOrUtilization(target autoscalingv2.MetricTarget) string {
	if target.AverageValue != nil {
		return "usage"
	}
	return "utilization"
}

func (w *workload) byPodsMetric(m *autoscalingv2.PodsMetricSource) (int32, value, error) {
	if m.Target.AverageValue == nil {
		return 0, value{}, errors.New("invalid pods metric source: no average value target was set")
	}
	samples, err := w.podSamples(m.Metric)
	if err != nil {
		return 0, value{}, fmt.Errorf("unable to get metric %s: %w", m.Metric.Name, err)
	}
	return w.byPodSamples(samples, "", "", m.Target)
}

func (w *workload) byObjectMetric(m *autoscalingv2.ObjectMetricSource) (int32, value, error) {
	total, err := w.objectValue(m.DescribedObject, m.Metric)
	if err != nil {
		return 0, value{}, fmt.Errorf("unable to get metric %s: %s on %s %s/%w", m.Metric.Name, m.DescribedObject.Kind,
			w.namespace, m.DescribedObject.Name, err)
	}
	return w.byTotal(total, m.Target)
}

func (w *workload) byExternalMetric(m *autoscalingv2.ExternalMetricSource) (int32, value, error) {
	total, err := w.externalValue(m.Metric)
	if err != nil {
		return 0, value{},
			fmt.Errorf("unable to get external metric %s/%s/%v: %w", w.namespace, m.Metric.Name, m.Metric.Selector, err)
	}
	return w.byTotal(total, m.Target)
}
