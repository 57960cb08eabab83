// Package admit is the kubelet's admission: it decides whether a Pod may run on its node, whether an in-place resize
// fits, and what keeps a container from starting by its spec alone. Real and simulated nodes share it.
package admit

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/node/podstatus"
)

// An Allocation is the node's decision about one Pod that is bound to it.
type Allocation struct {
	// Pod is the Pod with the allocated resources in its spec.
	Pod *corev1.Pod
	// Rejection is why the Pod will never run here. ResizePending is why it does not have the resources that it now
	// asks for.
	Rejection, ResizePending *podstatus.Failure
}

// Allocations holds a node's decisions by the UID of the Pod.
type Allocations map[types.UID]Allocation

// Next decides about all Pods of a node. The receiver holds the previous decisions, which stand. It is nil after a
// restart, and then a Pod with a startTime counts as admitted. A Pod can be bound without the scheduler, so what that
// checks is checked again here.
func (last Allocations) Next(node *corev1.Node, pods []*corev1.Pod) Allocations {
	pods = oldestFirst(pods)
	next, taken := Allocations{}, &nodeUsage{}
	for _, pod := range pods {
		allocation, decided := last[pod.UID]
		switch {
		case allocation.Rejection != nil || podstate.Finished(pod):
			next[pod.UID] = Allocation{Pod: WithAllocatedResources(pod), Rejection: allocation.Rejection}
		case decided:
			next[pod.UID] = taken.add(withResources(pod, resourcesOf(allocation.Pod)))
		case pod.Status.StartTime != nil && !waitsToBeRefused(node, pod):
			next[pod.UID] = taken.add(WithAllocatedResources(pod))
		}
	}
	for _, pod := range pods {
		allocation, decided := next[pod.UID]
		switch {
		case !decided:
			allocation = Allocation{Pod: pod, Rejection: taken.check(node, pod, nil)}
			if allocation.Rejection == nil {
				taken.add(pod)
			}
		case allocation.Rejection == nil && !podstate.Finished(pod):
			allocation.ResizePending = taken.amounts().Resize(Requests(pod), Requests(allocation.Pod), node.Status.Allocatable)
			if allocation.ResizePending == nil {
				allocation.Pod = pod
			}
		}
		next[pod.UID] = allocation
	}
	return next
}

// waitsToBeRefused reports whether a Pod has a startTime although its spec must never run here. It was then held back by
// other means, or admitted by a kubelet with other flags.
func waitsToBeRefused(node *corev1.Node, pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodPending && cmp.Or(checkOS(node, pod), checkSysctls(pod, nil)) != nil
}

func oldestFirst(pods []*corev1.Pod) []*corev1.Pod {
	return slices.SortedFunc(slices.Values(pods), func(a, b *corev1.Pod) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.UID, b.UID))
	})
}

// Rejections is the part of Next that decides about new Pods, for a node that keeps no Allocations. It costs little if
// there are none. The unsafe sysctls are those that the node allows, and may end in a star.
func Rejections(node *corev1.Node, pods []*corev1.Pod, unsafeSysctls []string) map[types.UID]*podstatus.Failure {
	isNew := func(pod *corev1.Pod) bool {
		return pod.Status.StartTime == nil && pod.DeletionTimestamp == nil && !podstate.Finished(pod)
	}
	if !slices.ContainsFunc(pods, isNew) {
		return nil
	}
	var arrived []*corev1.Pod
	taken := &nodeUsage{}
	for _, pod := range pods {
		if isNew(pod) {
			arrived = append(arrived, pod)
		} else if pod.Status.StartTime != nil && !podstate.Finished(pod) {
			taken.reported = append(taken.reported, pod)
		}
	}
	rejections := map[types.UID]*podstatus.Failure{}
	for _, pod := range oldestFirst(arrived) {
		if why := taken.check(node, pod, unsafeSysctls); why != nil {
			rejections[pod.UID] = why
		} else {
			taken.add(pod)
		}
	}
	return rejections
}

func resourcesOf(pod *corev1.Pod) map[string]*corev1.ResourceRequirements {
	resources := map[string]*corev1.ResourceRequirements{}
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		resources[c.Name] = &c.Resources
	}
	return resources
}
