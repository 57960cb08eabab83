package simulated

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/node/podstatus"
	"github.com/setpoint/setpoint/internal/podstate"
)

var resizable = []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory}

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
		if c.running() && slices.ContainsFunc(c.spec.ResizePolicy, func(p corev1.ContainerResizePolicy) bool {
			return p.RestartPolicy == corev1.RestartContainer && c.changed(p.ResourceName)
		}) {
			s.replace(c, "Container "+c.spec.Name+" resize requires restart")
		}
		c.allocate()
	}
	s.tell(control.Normal("ResizeCompleted", "Pod resize completed"))
}

func (c container) allocate() {
	c.status.Resources, c.status.AllocatedResources = &c.spec.Resources, c.spec.Resources.Requests
}

func (c container) resized() bool {
	return c.status.Resources != nil && slices.ContainsFunc(resizable, c.changed)
}

func (c container) changed(name corev1.ResourceName) bool {
	want, have := &c.spec.Resources, c.status.Resources
	return !want.Requests[name].Equal(have.Requests[name]) || !want.Limits[name].Equal(have.Limits[name])
}

// room is what a node has left for resizes during one pass.
type room struct {
	allocatable corev1.ResourceList
	pods        []*corev1.Pod
	used        map[corev1.ResourceName]int64 // counted on first use
}

// grant books what the Pod now requests, or says why not.
func (r *room) grant(pod *corev1.Pod) *podstatus.Failure {
	if r.used == nil {
		r.count()
	}
	wanted, held := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{}), allocated(pod)
	var deferred *podstatus.Failure
	for _, name := range resizable {
		want, have, capacity := amount(wanted, name), amount(held, name), amount(r.allocatable, name)
		switch others := r.used[name] - have; {
		case want <= have:
		case want > capacity:
			return &podstatus.Failure{Reason: corev1.PodReasonInfeasible,
				Message: fmt.Sprintf("Node didn't have enough capacity: %s, requested: %d, capacity: %d", name, want, capacity)}
		case want > capacity-others:
			deferred = &podstatus.Failure{Reason: corev1.PodReasonDeferred,
				Message: fmt.Sprintf("Node didn't have enough resource: %s, requested: %d, used: %d, capacity: %d", name, want, others, capacity)}
		}
	}
	if deferred != nil {
		return deferred
	}
	for _, name := range resizable {
		r.used[name] += max(amount(wanted, name)-amount(held, name), 0) // what it frees counts once that is stored
	}
	return nil
}

func (r *room) count() {
	r.used = map[corev1.ResourceName]int64{}
	for _, pod := range r.pods {
		if !podstate.Finished(pod) {
			held := allocated(pod)
			for _, name := range resizable {
				r.used[name] += amount(held, name)
			}
		}
	}
}

// allocated returns the requests that the Pod has been granted.
func allocated(pod *corev1.Pod) corev1.ResourceList {
	granted := func(specs []corev1.Container, statuses []corev1.ContainerStatus) []corev1.Container {
		specs = slices.Clone(specs)
		for _, status := range statuses {
			if i := slices.IndexFunc(specs, func(c corev1.Container) bool { return c.Name == status.Name }); i >= 0 && status.Resources != nil {
				specs[i].Resources = *status.Resources
			}
		}
		return specs
	}
	sized := corev1.Pod{Spec: pod.Spec}
	sized.Spec.InitContainers = granted(pod.Spec.InitContainers, pod.Status.InitContainerStatuses)
	sized.Spec.Containers = granted(pod.Spec.Containers, pod.Status.ContainerStatuses)
	return resourcehelper.PodRequests(&sized, resourcehelper.PodResourcesOptions{})
}

// amount is in the units of a kubelet's messages: thousandths of a CPU, and bytes.
func amount(list corev1.ResourceList, name corev1.ResourceName) int64 {
	quantity := list.Name(name, resource.DecimalSI)
	if name == corev1.ResourceCPU {
		return quantity.MilliValue()
	}
	return quantity.Value()
}
