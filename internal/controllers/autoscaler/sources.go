package autoscaler

import (
	"errors"
	"fmt"
	"math"
	"net/url"
	"time"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	externalv1beta1 "k8s.io/metrics/pkg/apis/external_metrics/v1beta1"
	metricsv1beta1 "k8s.io/metrics/pkg/apis/metrics/v1beta1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

var podMetrics = control.Resource{GroupVersionResource: metricsv1beta1.SchemeGroupVersion.WithResource("pods")}

func customMetrics(version, of string) control.Resource {
	return control.Resource{
		GroupVersionResource: schema.GroupVersionResource{Group: "custom.metrics.k8s.io", Version: version, Resource: of},
	}
}

func externalMetrics(name string) control.Resource {
	return control.Resource{GroupVersionResource: externalv1beta1.SchemeGroupVersion.WithResource(name)}
}

// milli converts a quantity to whole thousandths. They are held as floats so that no sum or product overflows.
func milli(q resource.Quantity) float64 {
	if rough := q.AsApproximateFloat64(); math.Abs(rough) > float64(resource.MaxMilliValue) {
		return rough * 1000
	}
	return float64(q.MilliValue())
}

func quantity(milli float64, format resource.Format) *resource.Quantity {
	const largest = 1 << 62
	if math.Abs(milli) < largest {
		return resource.NewMilliQuantity(int64(milli), format)
	}
	return resource.NewQuantity(int64(max(-largest, min(milli/1000, largest))), format)
}

// A sample is one Pod's amount, and when its measurement began.
type sample struct {
	amount float64
	since  time.Time
}

// sources queries the resource, custom and external metrics APIs about one target.
type sources struct {
	view      control.View
	namespace string
	selector  labels.Selector
}

// resourceSamples returns, by name, the use of each Pod or of one container in it.
func (s sources) resourceSamples(name corev1.ResourceName, container string) (map[string]sample, error) {
	list, err := control.Question[metricsv1beta1.PodMetricsList]{
		Resource: podMetrics, Namespace: s.namespace, Query: url.Values{"labelSelector": {s.selector.String()}},
	}.Ask(s.view)
	if err != nil {
		return nil, fmt.Errorf("unable to fetch metrics from resource metrics API: %w", err)
	}
	if len(list.Items) == 0 {
		return nil, errors.New("no metrics returned from resource metrics API")
	}
	samples := make(map[string]sample, len(list.Items))
	for _, pod := range list.Items {
		if amount, complete := usage(pod.Containers, name, container); complete {
			samples[pod.Name] = sample{amount, pod.Timestamp.Add(-pod.Window.Duration)}
		}
	}
	return samples, nil
}

func usage(containers []metricsv1beta1.ContainerMetrics, name corev1.ResourceName, only string) (sum float64, complete bool) {
	for _, c := range containers {
		if only != "" && c.Name != only {
			continue
		}
		amount, measured := c.Usage[name]
		if !measured {
			return 0, false
		}
		sum, complete = sum+milli(amount), true
	}
	return sum, complete
}

// customValues is what both versions of custom.metrics.k8s.io have in common.
type customValues struct {
	Items []struct {
		DescribedObject corev1.ObjectReference `json:"describedObject"`
		Value           resource.Quantity      `json:"value"`
	} `json:"items"`
}

// custom falls back on the older version of the API, which is all that many adapters register.
func (s sources) custom(
	of, name, subresource string, metric autoscalingv2.MetricIdentifier, query url.Values,
) (*customValues, error) {
	if err := addSelector(query, "metricLabelSelector", metric.Selector); err != nil {
		return nil, err
	}
	ask := func(version string) (*customValues, error) {
		return control.Question[customValues]{
			Resource: customMetrics(version, of), Namespace: s.namespace, Name: name, Subresource: subresource, Query: query,
		}.Ask(s.view)
	}
	values, err := ask("v1beta2")
	if apierrors.IsNotFound(err) {
		// If both versions fail, prefer an error that an adapter wrote to a bare 404.
		if older, olderErr := ask("v1beta1"); olderErr == nil || !apierrors.IsUnexpectedServerError(olderErr) {
			values, err = older, olderErr
		}
	}
	switch {
	case err != nil:
		return nil, fmt.Errorf("unable to fetch metrics from custom metrics API: %w", err)
	case len(values.Items) == 0:
		return nil, errors.New("no metrics returned from custom metrics API")
	}
	return values, nil
}

func addSelector(query url.Values, parameter string, stated *metav1.LabelSelector) error {
	selector, err := metav1.LabelSelectorAsSelector(stated)
	if err == nil && selector.String() != "" {
		query.Set(parameter, selector.String())
	}
	return err
}

func (s sources) podSamples(metric autoscalingv2.MetricIdentifier) (map[string]sample, error) {
	values, err := s.custom(kinds.Pods.String(), "*", metric.Name, metric, url.Values{"labelSelector": {s.selector.String()}})
	if err != nil {
		return nil, err
	}
	samples := make(map[string]sample, len(values.Items))
	for _, item := range values.Items {
		samples[item.DescribedObject.Name] = sample{amount: milli(item.Value)}
	}
	return samples, nil
}

func (s sources) objectValue(
	object autoscalingv2.CrossVersionObjectReference, metric autoscalingv2.MetricIdentifier,
) (float64, error) {
	kind, err := s.view.Catalog().Served(groupKind(object))
	if err != nil {
		return 0, err
	}
	of, name, subresource := kind.String(), object.Name, metric.Name
	if kind.GroupResource() == kinds.Namespaces.GroupResource() { // always the autoscaler's own, whichever it names
		of, name, subresource = "metrics", metric.Name, ""
	}
	values, err := s.custom(of, name, subresource, metric, url.Values{})
	switch {
	case err != nil:
		return 0, err
	case len(values.Items) > 1:
		return 0, fmt.Errorf("the custom metrics API returned %d values for one object", len(values.Items))
	}
	return milli(values.Items[0].Value), nil
}

// externalValue adds up all series that match.
func (s sources) externalValue(metric autoscalingv2.MetricIdentifier) (sum float64, err error) {
	query := url.Values{}
	if err := addSelector(query, "labelSelector", metric.Selector); err != nil {
		return 0, err
	}
	list, err := control.Question[externalv1beta1.ExternalMetricValueList]{
		Resource: externalMetrics(metric.Name), Namespace: s.namespace, Query: query,
	}.Ask(s.view)
	if err != nil {
		return 0, fmt.Errorf("unable to fetch metrics from external metrics API: %w", err)
	}
	if len(list.Items) == 0 {
		return 0, errors.New("no metrics returned from external metrics API")
	}
	for _, item := range list.Items {
		sum += milli(item.Value)
	}
	return sum, nil
}
