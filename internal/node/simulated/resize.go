package simulated

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/node/admit"
	"github.com/setpoint/setpoint/internal/node/podstatus"
)

// resize gives all containers the resources that their specs now ask for, or none of them.
func (s *simulation) resize() {
	if !slices.ContainsFunc(s.containers, container.resized) {
		return
	}
	if refusal := s.host.room.grant(s.pod); refusal != nil {
		s.seen.ResizePending = refusal
		s.notify(control.Warning("Resize"+refusal.Reason, "Pod resize "+refusal.Reason+": "+refusal.Message))
		return
	}
	s.tell(control.Normal("ResizeStarted", "Pod resize started"))
	for _, c := range s.containers {
		if !c.resized() {
			continue
		}
		if c.running() && admit.ResizeRestarts(c.Spec, c.Status.Resources) {
			s.replace(c, "Container "+c.Spec.Name+" resize requires restart")
		}
		c.allocate()
	}
	s.tell(control.Normal("ResizeCompleted", "Pod resize completed"))
}

func (c container) allocate() {
	c.Status.Resources, c.Status.AllocatedResources = &c.Spec.Resources, c.Spec.Resources.Requests
}

func (c container) resized() bool {
	return c.Status.Resources != nil && admit.Resized(c.Spec, c.Status.Resources)
}

// spare is what a node has left for resizes during one pass.
type spare struct {
	allocatable corev1.ResourceList
	pods        []*corev1.Pod
	used        admit.Amounts // counted on first use
}

// grant books what the Pod now requests, or says why not.
func (s *spare) grant(pod *corev1.Pod) *podstatus.Failure {
	if s.used == nil {
		s.used = admit.Amounts{}
		for _, pod := range s.pods {
			if !podstate.Finished(pod) {
				s.used.Add(admit.Requests(admit.AsReported(pod)))
			}
		}
	}
	return s.used.Grow(admit.Requests(pod), admit.Requests(admit.AsReported(pod)), s.allocatable)
}
