package simulated

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/node/admit"
	"github.com/setpoint/setpoint/internal/node/podstatus"
)

// resize gives the Pod and all its containers the resources that their specs now ask for, or none of them.
func (s *simulation) resize() {
	if !slices.ContainsFunc(s.containers, container.resized) && !admit.PodResized(s.pod) {
		s.resourcesGranted = true
		return
	}
	if pending := s.node.resizes.admit(s.pod); pending != nil {
		s.observed.ResizePending = pending
		s.recordState(control.Warning("Resize"+pending.Reason, "Pod resize "+pending.Reason+": "+pending.Message))
		return
	}
	s.resourcesGranted = true
	s.recordStep(control.Normal("ResizeStarted", "Pod resize started"))
	for _, c := range s.containers {
		if !c.resized() {
			continue
		}
		if c.running() && admit.ResizeRestarts(c.Spec, c.Status.Resources) {
			s.restart(c, "Container "+c.Spec.Name+" resize requires restart")
		}
		c.allocate()
	}
	s.recordStep(control.Normal("ResizeCompleted", "Pod resize completed"))
}

func (c container) allocate() {
	c.Status.Resources, c.Status.AllocatedResources = &c.Spec.Resources, c.Spec.Resources.Requests
}

func (c container) resized() bool {
	return c.Status.Resources != nil && admit.Resized(c.Spec, c.Status.Resources)
}

// resizeAdmitter tracks a node's free resources for the resizes of one reconcile.
type resizeAdmitter struct {
	allocatable corev1.ResourceList
	pods        []*corev1.Pod
	used        admit.Amounts // counted on first use
}

// admit allocates what the Pod now requests, or returns why it cannot.
func (s *resizeAdmitter) admit(pod *corev1.Pod) *podstatus.Failure {
	if s.used == nil {
		s.used = admit.Amounts{}
		for _, pod := range s.pods {
			if !podstate.Finished(pod) {
				s.used.Add(admit.Held(pod))
			}
		}
	}
	return s.used.Resize(admit.Requests(pod), admit.Held(pod), s.allocatable)
}
