// Package admit is the kubelet's admission: it decides whether a Pod fits on its node, and whether an in-place resize
// does. Real and simulated nodes share it.
package admit

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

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
// restart, and then a Pod with a startTime counts as admitted. A Pod can be bound without the scheduler, so resources,
// node affinity and host ports are checked again here.
func (last Allocations) Next(node *corev1.Node, pods []*corev1.Pod) Allocations {
	pods = oldestFirst(pods)
	next, taken := Allocations{}, nodeUsage{used: Amounts{}}
	for _, pod := range pods {
		allocation, decided := last[pod.UID]
		switch {
		case allocation.Rejection != nil || podstate.Finished(pod):
			next[pod.UID] = Allocation{Pod: WithAllocatedResources(pod), Rejection: allocation.Rejection}
		case decided:
			next[pod.UID] = taken.add(withResources(pod, resourcesOf(allocation.Pod)))
		case pod.Status.StartTime != nil:
			next[pod.UID] = taken.add(WithAllocatedResources(pod))
		}
	}
	for _, pod := range pods {
		allocation, decided := next[pod.UID]
		switch {
		case !decided:
			allocation = Allocation{Pod: pod, Rejection: taken.checkFit(node, pod)}
			if allocation.Rejection == nil {
				taken.add(pod)
			}
		case allocation.Rejection == nil && !podstate.Finished(pod):
			allocation.ResizePending = taken.used.Resize(Requests(pod), Requests(allocation.Pod), node.Status.Allocatable)
			if allocation.ResizePending == nil {
				allocation.Pod = pod
			}
		}
		next[pod.UID] = allocation
	}
	return next
}

func oldestFirst(pods []*corev1.Pod) []*corev1.Pod {
	return slices.SortedFunc(slices.Values(pods), func(a, b *corev1.Pod) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.UID, b.UID))
	})
}

// RejectOverPodLimit rejects the new Pods that exceed the node's allocatable number of Pods, and checks nothing else.
// Only Pods that bypassed the scheduler can exceed it.
func RejectOverPodLimit(node *corev1.Node, pods []*corev1.Pod) map[types.UID]*podstatus.Failure {
	allowed, limited := node.Status.Allocatable[corev1.ResourcePods]
	if !limited || int64(len(pods)) <= allowed.Value() {
		return nil
	}
	var admitted int64
	var waiting []*corev1.Pod
	for _, pod := range pods {
		if podstate.Finished(pod) {
			continue
		}
		if pod.Status.StartTime != nil {
			admitted++
		} else {
			waiting = append(waiting, pod)
		}
	}
	rejections := map[types.UID]*podstatus.Failure{}
	for _, pod := range oldestFirst(waiting) {
		if admitted < allowed.Value() {
			admitted++
		} else {
			rejections[pod.UID] = outOf(corev1.ResourcePods, 1, admitted, allowed.Value())
		}
	}
	return rejections
}

func rejected(reason, message string) *podstatus.Failure {
	return &podstatus.Failure{Reason: reason, Message: "Pod was rejected: " + message}
}

func outOf(name corev1.ResourceName, wanted, used, capacity int64) *podstatus.Failure {
	return rejected("OutOf"+string(name), notEnough(name, wanted, used, capacity))
}

func resourcesOf(pod *corev1.Pod) map[string]*corev1.ResourceRequirements {
	resources := map[string]*corev1.ResourceRequirements{}
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		resources[c.Name] = &c.Resources
	}
	return resources
}

// nodeUsage holds the resources and host ports of the admitted Pods.
type nodeUsage struct {
	used  Amounts
	ports []corev1.ContainerPort
}

func (u *nodeUsage) add(pod *corev1.Pod) Allocation {
	u.used.Add(requestsWithPodSlot(pod))
	u.ports = append(u.ports, HostPorts(pod)...)
	return Allocation{Pod: pod}
}

func requestsWithPodSlot(pod *corev1.Pod) Amounts {
	amounts := Requests(pod)
	amounts[corev1.ResourcePods] = 1
	return amounts
}

func (u *nodeUsage) checkFit(node *corev1.Node, pod *corev1.Pod) *podstatus.Failure {
	wanted, capacity := requestsWithPodSlot(pod), amounts(node.Status.Allocatable)
	for _, name := range []corev1.ResourceName{
		corev1.ResourcePods, corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourceEphemeralStorage,
	} {
		if wanted[name] > 0 && wanted[name] > capacity[name]-u.used[name] {
			return outOf(name, wanted[name], u.used[name], capacity[name])
		}
	}
	if matches, _ := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node); !matches {
		return rejected("NodeAffinity", "Predicate NodeAffinity failed: node(s) didn't match Pod's node affinity/selector")
	}
	for _, port := range HostPorts(pod) {
		if slices.ContainsFunc(u.ports, func(taken corev1.ContainerPort) bool { return portsConflict(port, taken) }) {
			return rejected("NodePorts",
				fmt.Sprintf("Predicate NodePorts failed: another Pod has the host port %d/%s", port.HostPort, port.Protocol))
		}
	}
	return nil
}

// HostPorts lists the ports that a Pod takes on its node.
func HostPorts(pod *corev1.Pod) (ports []corev1.ContainerPort) {
	for _, c := range podstatus.AllContainers(pod) {
		for _, port := range c.Spec.Ports {
			if port.HostPort != 0 && c.Role != podstatus.Init {
				ports = append(ports, port)
			}
		}
	}
	return ports
}

func portsConflict(a, b corev1.ContainerPort) bool {
	anyAddress := func(port corev1.ContainerPort) bool { return port.HostIP == "" || port.HostIP == "0.0.0.0" }
	return a.HostPort == b.HostPort && a.Protocol == b.Protocol && (a.HostIP == b.HostIP || anyAddress(a) || anyAddress(b))
}
