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

// A Grant is a node's answer to one of the Pods that are bound to it.
type Grant struct {
	// Pod has the resources that were granted in its spec.
	Pod *corev1.Pod
	// Rejection is why the Pod will never run here, and ResizePending why it does not have what it now asks for.
	Rejection, ResizePending *podstatus.Failure
}

// Grants are by the Pod's UID.
type Grants map[types.UID]Grant

// Next answers all the Pods of a node. The receiver is its last answer, which binds it, and is nil after a restart.
// A Pod can be bound without the scheduler, so nothing is taken for granted.
func (last Grants) Next(node *corev1.Node, pods []*corev1.Pod) Grants {
	pods = oldestFirst(pods)
	next, taken := Grants{}, books{used: Amounts{}}
	for _, pod := range pods {
		grant, answered := last[pod.UID]
		switch {
		case grant.Rejection != nil || podstate.Finished(pod):
			next[pod.UID] = Grant{Pod: AsReported(pod), Rejection: grant.Rejection}
		case answered:
			next[pod.UID] = taken.book(sized(pod, resourcesOf(grant.Pod)))
		case pod.Status.StartTime != nil:
			next[pod.UID] = taken.book(AsReported(pod))
		}
	}
	for _, pod := range pods {
		grant, answered := next[pod.UID]
		switch {
		case !answered:
			if grant = (Grant{Pod: pod, Rejection: taken.objection(node, pod)}); grant.Rejection == nil {
				taken.book(pod)
			}
		case grant.Rejection == nil && !podstate.Finished(pod):
			if grant.ResizePending = taken.used.Grow(Requests(pod), Requests(grant.Pod), node.Status.Allocatable); grant.ResizePending == nil {
				grant.Pod = pod
			}
		}
		next[pod.UID] = grant
	}
	return next
}

func oldestFirst(pods []*corev1.Pod) []*corev1.Pod {
	return slices.SortedFunc(slices.Values(pods), func(a, b *corev1.Pod) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.UID, b.UID))
	})
}

// BeyondPodLimit rejects the new Pods that exceed the number which a node allows, and checks nothing else.
// Only Pods that were bound without the scheduler can.
func BeyondPodLimit(node *corev1.Node, pods []*corev1.Pod) map[types.UID]*podstatus.Failure {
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

// books hold what the admitted Pods take.
type books struct {
	used  Amounts
	ports []corev1.ContainerPort
}

func (b *books) book(pod *corev1.Pod) Grant {
	b.used.Add(needs(pod))
	b.ports = append(b.ports, HostPorts(pod)...)
	return Grant{Pod: pod}
}

func needs(pod *corev1.Pod) Amounts {
	amounts := Requests(pod)
	amounts[corev1.ResourcePods] = 1
	return amounts
}

func (b *books) objection(node *corev1.Node, pod *corev1.Pod) *podstatus.Failure {
	wanted, capacity := needs(pod), amounts(node.Status.Allocatable)
	for _, name := range []corev1.ResourceName{corev1.ResourcePods, corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourceEphemeralStorage} {
		if wanted[name] > 0 && wanted[name] > capacity[name]-b.used[name] {
			return outOf(name, wanted[name], b.used[name], capacity[name])
		}
	}
	if matches, _ := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node); !matches {
		return rejected("NodeAffinity", "Predicate NodeAffinity failed: node(s) didn't match Pod's node affinity/selector")
	}
	for _, port := range HostPorts(pod) {
		if slices.ContainsFunc(b.ports, func(taken corev1.ContainerPort) bool { return clash(port, taken) }) {
			return rejected("NodePorts", fmt.Sprintf("Predicate NodePorts failed: another Pod has the host port %d/%s", port.HostPort, port.Protocol))
		}
	}
	return nil
}

// HostPorts lists the ports that a Pod takes on its node.
func HostPorts(pod *corev1.Pod) (ports []corev1.ContainerPort) {
	for _, c := range podstatus.Enlist(pod, &podstatus.Observation{}) {
		for _, port := range c.Spec.Ports {
			if port.HostPort != 0 && c.Role != podstatus.Init {
				ports = append(ports, port)
			}
		}
	}
	return ports
}

func clash(a, b corev1.ContainerPort) bool {
	anyAddress := func(port corev1.ContainerPort) bool { return port.HostIP == "" || port.HostIP == "0.0.0.0" }
	return a.HostPort == b.HostPort && a.Protocol == b.Protocol && (a.HostIP == b.HostIP || anyAddress(a) || anyAddress(b))
}
