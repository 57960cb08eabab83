package simulated

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
	"github.com/setpoint/setpoint/internal/node/admit"
	"github.com/setpoint/setpoint/internal/node/podstatus"
	"github.com/setpoint/setpoint/internal/node/registration"
	"github.com/setpoint/setpoint/internal/node/simulated/behaviour"
)

// badAnnotation is the reason of the event about an annotation that has no effect.
const badAnnotation = "InvalidSimulation"

// kubelet simulates the Pods of each node. It reconciles a whole node at once: a reconcile sees the writes of the
// earlier ones for the same object, so it knows every Pod IP and all resources that they allocated.
var kubelet = control.Controller[*corev1.Node]{
	Identity: identity("simulated-kubelet"),
	For:      kinds.Nodes,
	Uses: append(prerequisiteUses(),
		kinds.Pods.Read(control.Delete), kinds.Pods.Subresource("status", control.Update)),
	When: func(node *corev1.Node) bool { return IsResponsive(node) && internalIP(node) != "" },
	Plan: planNode,
}

// nodeState is what the Pods of one node share during a reconcile.
type nodeState struct {
	*corev1.Node
	ready     bool
	overrides nodeOverrides
	addresses *addressPool
	resizes   *resizeAdmitter
}

func planNode(v control.View, node *corev1.Node) (p control.Plan[*corev1.Node]) {
	pods := kinds.PodsByNode.Get(v, node.Name)
	h := nodeState{
		Node:      node,
		ready:     registration.IsReady(node),
		overrides: overridesOf(node),
		addresses: newAddressPool(node, pods),
		resizes:   &resizeAdmitter{allocatable: node.Status.Allocatable, pods: pods},
	}
	rejected := admit.RejectOverPodLimit(node, pods)
	for _, pod := range pods {
		switch {
		case podstate.Finished(pod):
			p.Add(finalDelete(pod)...)
		case rejected[pod.UID] != nil:
			p.Add(reject(v, pod, rejected[pod.UID]))
		case !steady(pod) || len(h.overrides.crashing) > 0 || h.addresses.addressFor(pod) != pod.Status.PodIP:
			s := simulate(v, h, pod)
			s.advance()
			p.Add(s.statusWrites()...)
			p.Events = append(p.Events, s.stateEvents...)
			p.WaitFor(s.missing...)
		}
	}
	p.Why = fmt.Sprintf("%d of %d Pods have a step to take", len(p.Writes), len(pods))
	p.Add(reportVolumesInUse(v, node, pods)...)
	return p
}

func reject(v control.View, pod *corev1.Pod, why *podstatus.Failure) control.Write {
	status := pod.Status
	status.Phase, status.Reason, status.Message = corev1.PodFailed, why.Reason, why.Message
	status.StartTime, status.ObservedGeneration = new(metav1.NewTime(v.Now())), pod.Generation
	event := control.Warning(why.Reason, why.Message)
	event.About = kinds.Pods.Ref(pod)
	return kinds.Pods.UpdateStatus(pod, &corev1.Pod{Status: status}).OnSuccess(event)
}

// steady reports whether simulating the Pod would certainly change nothing. It is a cheap check that skips most Pods of
// a full node.
func steady(pod *corev1.Pod) bool {
	return pod.Status.ObservedGeneration == pod.Generation && podstate.Ready(pod) && pod.DeletionTimestamp == nil &&
		len(pod.Spec.ReadinessGates) == 0 && len(pod.Spec.EphemeralContainers) == 0 &&
		pod.Spec.ActiveDeadlineSeconds == nil && !podstatus.ResizeIsPending(pod) && behaviour.Default(pod)
}

// finalDelete removes a deleted Pod that has finished. That is a separate write, so that watchers see the final status
// first.
func finalDelete(pod *corev1.Pod) []control.Write {
	if !podstatus.AwaitsFinalDelete(pod) {
		return nil
	}
	return []control.Write{kinds.Pods.DeleteWith(pod, *metav1.NewDeleteOptions(0))}
}
