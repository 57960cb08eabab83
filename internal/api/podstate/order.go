package podstate

import (
	"cmp"
	"math/bits"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// SortForDeletion sorts pods so that those to delete first come first, by the criteria of upstream's ReplicaSet
// controller. The slice related holds all Pods of the same workload, including pods: a Pod that shares its node with
// more of them is deleted sooner.
func SortForDeletion(pods, related []*corev1.Pod, now time.Time) {
	onNode := map[string]int{}
	for _, pod := range related {
		if Active(pod) {
			onNode[pod.Spec.NodeName]++
		}
	}
	ranks := make(map[*corev1.Pod][]int, len(pods))
	for _, pod := range pods {
		ranks[pod] = deletionRank(pod, onNode[pod.Spec.NodeName], now)
	}
	slices.SortFunc(pods, func(a, b *corev1.Pod) int {
		return cmp.Or(slices.Compare(ranks[a], ranks[b]), cmp.Compare(a.UID, b.UID))
	})
}

// deletionRank returns a Pod's sort key, with the most significant criterion first. A lower key is deleted sooner.
func deletionRank(pod *corev1.Pod, podsOnNode int, now time.Time) []int {
	since, ready := readySince(pod)
	regular, sidecar := maxRestarts(pod)
	return []int{
		oneIf(pod.Spec.NodeName != ""),
		slices.Index([]corev1.PodPhase{corev1.PodUnknown, corev1.PodRunning}, pod.Status.Phase),
		oneIf(ready),
		deletionCost(pod),
		-podsOnNode,
		logAge(since, now),
		-regular,
		-sidecar,
		logAge(pod.CreationTimestamp.Time, now),
	}
}

func oneIf(fact bool) int {
	if fact {
		return 1
	}
	return 0
}

func deletionCost(pod *corev1.Pod) int {
	cost, err := strconv.ParseInt(pod.Annotations[corev1.PodDeletionCost], 10, 32)
	if err != nil {
		return 0
	}
	return int(cost)
}

// logAge returns the base-2 logarithm of an age, so that Pods of about the same age tie. Always deleting the very
// newest would empty the zone that last came back from an outage.
func logAge(since, now time.Time) int {
	if since.IsZero() || since.After(now) {
		return 0
	}
	return bits.Len64(uint64(now.Sub(since)))
}

func maxRestarts(pod *corev1.Pod) (regular, sidecar int) {
	for _, status := range pod.Status.ContainerStatuses {
		regular = max(regular, int(status.RestartCount))
	}
	for _, status := range pod.Status.InitContainerStatuses {
		if slices.ContainsFunc(pod.Spec.InitContainers, func(c corev1.Container) bool {
			return c.Name == status.Name && c.RestartPolicy != nil && *c.RestartPolicy == corev1.ContainerRestartPolicyAlways
		}) {
			sidecar = max(sidecar, int(status.RestartCount))
		}
	}
	return regular, sidecar
}
