package metrics

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	statsv1 "k8s.io/kubelet/pkg/apis/stats/v1alpha1"
	"k8s.io/metrics/pkg/apis/metrics/v1beta1"

	"github.com/setpoint/setpoint/internal/node/kubeletclient"
	"github.com/setpoint/setpoint/internal/node/registration"
	"github.com/setpoint/setpoint/internal/node/simulated"
)

// A Meter fetches the stats summary of a real node.
type Meter func(context.Context, *corev1.Node) (*statsv1.Summary, error)

const concurrentReadings = 32

// measuredWindow is the time between two samples of a node, over which CPU is averaged.
var measuredWindow = metav1.Duration{Duration: 10 * time.Second}

// Reports reports whether the node can have metrics: it is simulated, or it serves the kubelet API.
func Reports(node *corev1.Node) bool {
	return simulated.IsSimulated(node) || kubeletclient.Address(node) != ""
}

// readings holds stats summaries by the name of the node.
type readings map[string]*statsv1.Summary

// read fetches the summaries of the real nodes that are Ready. It leaves out those that do not answer, which the
// HorizontalPodAutoscaler then treats as missing metrics.
func (m Meter) read(ctx context.Context, nodes []*corev1.Node) readings {
	if m == nil {
		return nil
	}
	summaries := make([]*statsv1.Summary, len(nodes))
	var asking errgroup.Group
	asking.SetLimit(concurrentReadings)
	for i, node := range nodes {
		if !simulated.IsSimulated(node) && Reports(node) && registration.IsReady(node) {
			asking.Go(func() error {
				if summary, err := m(ctx, node); err == nil {
					summaries[i] = summary
				}
				return nil
			})
		}
	}
	_ = asking.Wait()
	all := readings{}
	for i, summary := range summaries {
		if summary != nil {
			all[nodes[i].Name] = summary
		}
	}
	return all
}

// nodesWithPods returns those of the nodes that have one of the Pods.
func nodesWithPods(nodes []*corev1.Node, pods []*corev1.Pod) []*corev1.Node {
	used := map[string]bool{}
	for _, pod := range pods {
		used[pod.Spec.NodeName] = true
	}
	return slices.DeleteFunc(slices.Clone(nodes), func(node *corev1.Node) bool { return !used[node.Name] })
}

func (r readings) ofNode(node *corev1.Node, now metav1.Time) (v1beta1.NodeMetrics, bool) {
	summary := r[node.Name]
	if summary == nil {
		return v1beta1.NodeMetrics{}, false
	}
	usage, ok := usageOf(summary.Node.CPU, summary.Node.Memory)
	if !ok {
		return v1beta1.NodeMetrics{}, false
	}
	return v1beta1.NodeMetrics{
		ObjectMeta: objectMeta(node, now), Timestamp: summary.Node.CPU.Time, Window: measuredWindow, Usage: usage,
	}, true
}

// ofPod returns a Pod's metrics from the summary of its own node, so that no other node can forge them. It returns none
// if a container in the summary has no measurement yet, because a partial sum would look like the Pod's total.
func (r readings) ofPod(pod *corev1.Pod, now metav1.Time) (metrics v1beta1.PodMetrics, ok bool) {
	summary := r[pod.Spec.NodeName]
	if summary == nil {
		return metrics, false
	}
	at := slices.IndexFunc(summary.Pods, func(p statsv1.PodStats) bool { return p.PodRef.UID == string(pod.UID) })
	if at < 0 {
		return metrics, false
	}
	metrics = v1beta1.PodMetrics{ObjectMeta: objectMeta(pod, now), Window: measuredWindow}
	for _, c := range summary.Pods[at].Containers {
		usage, ok := usageOf(c.CPU, c.Memory)
		if !ok {
			return metrics, false
		}
		metrics.Timestamp = c.CPU.Time
		metrics.Containers = append(metrics.Containers, v1beta1.ContainerMetrics{Name: c.Name, Usage: usage})
	}
	return metrics, len(metrics.Containers) > 0
}

func usageOf(cpu *statsv1.CPUStats, memory *statsv1.MemoryStats) (corev1.ResourceList, bool) {
	if cpu == nil || cpu.UsageNanoCores == nil || memory == nil || memory.WorkingSetBytes == nil {
		return nil, false
	}
	return corev1.ResourceList{
		corev1.ResourceCPU:    *resource.NewScaledQuantity(int64(*cpu.UsageNanoCores), resource.Nano),
		corev1.ResourceMemory: *resource.NewQuantity(int64(*memory.WorkingSetBytes), resource.BinarySI),
	}, true
}
