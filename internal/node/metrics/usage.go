// Package metrics serves metrics.k8s.io, in place of metrics-server. It computes usage at the time of each request:
// from a Pod's annotations on a simulated node, and from the stats summary on a real one.
package metrics

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/metrics/pkg/apis/metrics/v1beta1"

	"github.com/setpoint/setpoint/internal/node/simulated"
	"github.com/setpoint/setpoint/internal/node/simulated/behaviour"
)

// window is short, because a simulated reading is exact at once, and the HorizontalPodAutoscaler ignores a new Pod for
// one window.
var window = metav1.Duration{Duration: time.Second}

// ofPods returns the usage of the Pods that have a running container on a node that reports.
func ofPods(nodes []*corev1.Node, pods []*corev1.Pod, measured readings, now metav1.Time) *v1beta1.PodMetricsList {
	reporting := zeroTotals(nodes)
	list := &v1beta1.PodMetricsList{Items: []v1beta1.PodMetrics{}}
	for _, pod := range pods {
		if metrics, ok := measured.ofPod(pod, now); ok {
			list.Items = append(list.Items, metrics)
		}
		if reporting[pod.Spec.NodeName] == nil {
			continue
		}
		if containers := ofContainers(pod); len(containers) > 0 {
			list.Items = append(list.Items, v1beta1.PodMetrics{
				ObjectMeta: objectMeta(pod, now), Timestamp: now, Window: window, Containers: containers,
			})
		}
	}
	return list
}

// ofNodes returns the usage of the nodes that report any. That of a simulated node is the sum of its Pods'.
func ofNodes(nodes []*corev1.Node, pods []*corev1.Pod, measured readings, now metav1.Time) *v1beta1.NodeMetricsList {
	usage := zeroTotals(nodes)
	for _, pod := range pods {
		if total := usage[pod.Spec.NodeName]; total != nil {
			addUp(total, ofContainers(pod))
		}
	}
	list := &v1beta1.NodeMetricsList{Items: []v1beta1.NodeMetrics{}}
	for _, node := range nodes {
		if metrics, ok := measured.ofNode(node, now); ok {
			list.Items = append(list.Items, metrics)
		} else if total := usage[node.Name]; total != nil {
			list.Items = append(list.Items, v1beta1.NodeMetrics{
				ObjectMeta: objectMeta(node, now), Timestamp: now, Window: window, Usage: total,
			})
		}
	}
	return list
}

// zeroTotals returns a zero total for each simulated node that is not silent.
func zeroTotals(nodes []*corev1.Node) map[string]corev1.ResourceList {
	totals := make(map[string]corev1.ResourceList, len(nodes))
	for _, node := range nodes {
		if simulated.IsResponsive(node) {
			totals[node.Name] = zeroUsage()
		}
	}
	return totals
}

func ofContainers(pod *corev1.Pod) (usage []v1beta1.ContainerMetrics) {
	for _, statuses := range [][]corev1.ContainerStatus{
		pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses, pod.Status.EphemeralContainerStatuses,
	} {
		for _, status := range statuses {
			if status.State.Running != nil {
				behaves := behaviour.Of(pod, status.Name)
				usage = append(usage, v1beta1.ContainerMetrics{
					Name:  status.Name,
					Usage: corev1.ResourceList{corev1.ResourceCPU: behaves.CPU, corev1.ResourceMemory: behaves.Memory},
				})
			}
		}
	}
	return usage
}

func zeroUsage() corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceCPU: resource.Quantity{}, corev1.ResourceMemory: resource.Quantity{}}
}

func addUp(total corev1.ResourceList, containers []v1beta1.ContainerMetrics) {
	for _, container := range containers {
		for name, used := range container.Usage {
			sum := total[name]
			sum.Add(used)
			total[name] = sum
		}
	}
}

func objectMeta(obj metav1.Object, now metav1.Time) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace: obj.GetNamespace(), Name: obj.GetName(), Labels: obj.GetLabels(), CreationTimestamp: now,
	}
}
