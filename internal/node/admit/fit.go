package admit

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"

	"github.com/setpoint/setpoint/internal/node/podstatus"
)

// nodeUsage holds the admitted Pods. Their resources are added up only when a new Pod requests some.
type nodeUsage struct {
	// The resources of pods are in their specs, and those of reported in their statuses.
	pods, reported []*corev1.Pod
	used           Amounts // nil until it is needed
}

func (u *nodeUsage) add(pod *corev1.Pod) Allocation {
	u.pods = append(u.pods, pod)
	if u.used != nil {
		u.used.Add(Requests(pod))
	}
	return Allocation{Pod: pod}
}

func (u *nodeUsage) amounts() Amounts {
	if u.used == nil {
		u.used = Amounts{}
		for _, pod := range u.pods {
			u.used.Add(Requests(pod))
		}
		for _, pod := range u.reported {
			u.used.Add(Held(pod))
		}
	}
	return u.used
}

// check returns why a new Pod will never run on the node, or nil.
func (u *nodeUsage) check(node *corev1.Node, pod *corev1.Pod, unsafeSysctls []string) *podstatus.Failure {
	return cmp.Or(checkOS(node, pod), u.checkResources(node, pod), checkAffinity(node, pod), u.checkPorts(pod),
		checkTaints(node, pod), checkSysctls(pod, unsafeSysctls))
}

func rejected(reason, message string) *podstatus.Failure {
	return &podstatus.Failure{Reason: reason, Message: "Pod was rejected: " + message}
}

func checkOS(node *corev1.Node, pod *corev1.Pod) *podstatus.Failure {
	system := node.Status.NodeInfo.OperatingSystem
	switch label, labelled := pod.Labels[corev1.LabelOSStable]; {
	case system == "":
	case labelled && label != system:
		return rejected("PodOSSelectorNodeLabelDoesNotMatch",
			fmt.Sprintf("its label %s is %q, and the node runs %s", corev1.LabelOSStable, label, system))
	case pod.Spec.OS != nil && string(pod.Spec.OS.Name) != system:
		return rejected("PodOSNotSupported", fmt.Sprintf("it is for %s, and the node runs %s", pod.Spec.OS.Name, system))
	}
	return nil
}

func (u *nodeUsage) checkResources(node *corev1.Node, pod *corev1.Pod) *podstatus.Failure {
	outOf := func(name corev1.ResourceName, wanted, used, capacity int64) *podstatus.Failure {
		return rejected("OutOf"+string(name), notEnough(name, wanted, used, capacity))
	}
	wanted, capacities := Requests(pod), amounts(node.Status.Allocatable)
	if count := int64(len(u.pods) + len(u.reported)); count >= capacities[corev1.ResourcePods] {
		return outOf(corev1.ResourcePods, 1, count, capacities[corev1.ResourcePods])
	}
	usual := []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourceEphemeralStorage}
	for _, name := range append(usual, slices.Sorted(maps.Keys(wanted))...) {
		capacity, listed := capacities[name]
		// An extended resource that the node does not list may be the cluster's, or a device driver's.
		elsewhere := !listed && strings.Contains(string(name), "/")
		if wanted[name] > 0 && !elsewhere && wanted[name] > capacity-u.amounts()[name] {
			return outOf(name, wanted[name], u.used[name], capacity)
		}
	}
	return nil
}

func checkAffinity(node *corev1.Node, pod *corev1.Pod) *podstatus.Failure {
	if matches, _ := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node); !matches {
		return rejected("NodeAffinity", "Predicate NodeAffinity failed: node(s) didn't match Pod's node affinity/selector")
	}
	return nil
}

// checkTaints looks only at the effect NoExecute. The others are for the scheduler.
func checkTaints(node *corev1.Node, pod *corev1.Pod) *podstatus.Failure {
	taint, found := schedulinghelper.FindMatchingUntoleratedTaint(klog.Logger{}, node.Spec.Taints, pod.Spec.Tolerations,
		func(taint *corev1.Taint) bool { return taint.Effect == corev1.TaintEffectNoExecute }, true)
	if found {
		return rejected("TaintToleration", "Predicate TaintToleration failed: the Pod does not tolerate "+taint.ToString())
	}
	return nil
}

func (u *nodeUsage) checkPorts(pod *corev1.Pod) *podstatus.Failure {
	for _, port := range HostPorts(pod) {
		holds := func(other *corev1.Pod) bool {
			return slices.ContainsFunc(HostPorts(other), func(taken corev1.ContainerPort) bool {
				return portsConflict(port, taken)
			})
		}
		if slices.ContainsFunc(u.pods, holds) || slices.ContainsFunc(u.reported, holds) {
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
