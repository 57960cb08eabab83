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

// kubelet runs the Pods of each node. It plans a whole node at once because a pass sees the writes
// of the passes before it, and so knows every address and all the room that they gave out.
var kubelet = control.Controller[*corev1.Node]{
	Identity: identity("simulated-kubelet"),
	For:      kinds.Nodes,
	Uses: []control.Access{
		kinds.Pods.Read(control.Delete), kinds.Pods.Subresource("status", control.Update),
		kinds.ConfigMaps.Read(), kinds.Secrets.Read(),
	},
	When: func(node *corev1.Node) bool { return IsPlayed(node) && internalIP(node) != "" },
	Plan: planNode,
}

// A host is what the Pods of one node share during a pass.
type host struct {
	ready     bool
	quirks    quirks
	addresses *addressPool
	room      *spare
}

func planNode(v control.View, node *corev1.Node) (p control.Plan[*corev1.Node]) {
	pods := kinds.PodsByNode.Get(v, node.Name)
	h := host{registration.IsReady(node), quirksOf(node), newAddressPool(node, pods), &spare{allocatable: node.Status.Allocatable, pods: pods}}
	rejected := admit.BeyondPodLimit(node, pods)
	for _, pod := range pods {
		switch {
		case podstate.Finished(pod):
			p.Add(release(pod)...)
		case rejected[pod.UID] != nil:
			p.Add(reject(v, pod, rejected[pod.UID]))
		case !steady(pod) || len(h.quirks.crashing) > 0 || h.addresses.addressFor(pod) != pod.Status.PodIP:
			s := simulate(v, h, pod)
			s.advance()
			p.Add(s.report()...)
			p.Events = append(p.Events, s.notices...)
			p.WaitFor(s.missing...)
		}
	}
	p.Why = fmt.Sprintf("%d of %d Pods have a step to take", len(p.Writes), len(pods))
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

// steady spares most Pods of a full node the cost of a simulation that would change nothing.
func steady(pod *corev1.Pod) bool {
	return pod.Status.ObservedGeneration == pod.Generation && podstate.Ready(pod) && pod.DeletionTimestamp == nil &&
		len(pod.Spec.ReadinessGates) == 0 && len(pod.Spec.EphemeralContainers) == 0 && pod.Spec.ActiveDeadlineSeconds == nil &&
		!podstatus.ResizeIsPending(pod) && behaviour.Default(pod)
}

// release ends the deletion of a finished Pod. That is a step of its own, so that watchers see how
// the Pod ended before it goes.
func release(pod *corev1.Pod) []control.Write {
	if !podstatus.AwaitsRelease(pod) {
		return nil
	}
	return []control.Write{kinds.Pods.DeleteWith(pod, *metav1.NewDeleteOptions(0))}
}
