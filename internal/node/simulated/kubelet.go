package simulated

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/features"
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
func (s Settings) kubelet() control.Runner {
	return control.Controller[*corev1.Node]{
		Identity: identity("simulated-kubelet"),
		For:      kinds.Nodes,
		Uses: append(s.prerequisiteUses(), kinds.Nodes.Read(),
			kinds.Pods.Read(control.Delete), kinds.Pods.Subresource("status", control.Update)),
		When: func(node *corev1.Node) bool { return IsResponsive(node) && isComplete(node) },
		Plan: s.planNode,
	}
}

// isComplete reports whether the node has the address and the resources that nodeStatus gives it, by which its Pods are
// judged.
func isComplete(node *corev1.Node) bool {
	lacks := func(name corev1.ResourceName) bool { _, listed := node.Status.Allocatable[name]; return !listed }
	return internalIP(node) != "" && node.Labels[corev1.LabelOSStable] != "" && !slices.ContainsFunc(usualResources, lacks)
}

// nodeState is what the Pods of one node share during a reconcile.
type nodeState struct {
	*corev1.Node
	settings  Settings
	ready     bool
	overrides nodeOverrides
	addresses *addressPool
	resizes   *resizeAdmitter
	sightings *sightings
	// exclusiveClaims holds the Pod that has mounted each claim that only one Pod may use. It is filled on first use.
	exclusiveClaims map[types.NamespacedName]*corev1.Pod
}

func (s Settings) planNode(v control.View, node *corev1.Node) (p control.Plan[*corev1.Node]) {
	pods := kinds.PodsByNode.Get(v, node.Name)
	h := &nodeState{
		Node:      node,
		settings:  s,
		ready:     registration.IsReady(node),
		overrides: overridesOf(node),
		addresses: newAddressPool(node, pods, s.families()),
		resizes:   &resizeAdmitter{allocatable: node.Status.Allocatable, pods: pods},
		sightings: recallSightings(v),
	}
	rejected := admit.Rejections(node, pods, h.overrides.unsafeSysctls)
	for _, pod := range pods {
		switch {
		case podstate.Finished(pod):
			p.Add(finalDelete(pod)...)
		case rejected[pod.UID] != nil:
			p.Add(h.reject(v, pod, rejected[pod.UID]))
		case !steady(pod) || len(h.overrides.crashing) > 0 || !h.addresses.hasItsAddresses(pod):
			step := simulate(v, h, pod)
			step.advance()
			p.Add(step.statusWrites()...)
			p.Add(step.requests...)
			p.Events = append(p.Events, step.stateEvents...)
			p.WaitFor(step.missing...)
		}
	}
	if h.sightings.next != nil {
		p.Memory = control.Remember(h.sightings.next)
	}
	p.Why = fmt.Sprintf("%d of %d Pods have a step to take", len(p.Writes), len(pods))
	p.Add(reportVolumesInUse(v, node, pods)...)
	return p
}

// reject fails a Pod for good. The scheduler may have seen a newer Node, which would take it.
func (h *nodeState) reject(v control.View, pod *corev1.Pod, why *podstatus.Failure) control.Write {
	status := pod.Status
	status.Phase, status.Reason, status.Message = corev1.PodFailed, why.Reason, why.Message
	status.StartTime = new(metav1.NewTime(v.Now()))
	if h.settings.Features.Enabled(features.PodObservedGenerationTracking) {
		status.ObservedGeneration = pod.Generation
	}
	event := control.Warning(why.Reason, why.Message)
	event.About = kinds.Pods.Ref(pod)
	write := kinds.Pods.UpdateStatus(pod, &corev1.Pod{Status: status})
	return write.Provided(kinds.Nodes.Unchanged(h.Node)).OnSuccess(event)
}

// steady reports whether simulating the Pod would certainly change nothing. It is a cheap check that skips most Pods of
// a full node. Without an observedGeneration, a change of the spec cannot be ruled out.
func steady(pod *corev1.Pod) bool {
	return pod.Generation > 0 && pod.Status.ObservedGeneration == pod.Generation &&
		podstate.Ready(pod) && pod.DeletionTimestamp == nil && !behaviour.IsBareTask(pod) &&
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
