package scheduler

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"

	"github.com/setpoint/setpoint/internal/api/deviceallocator"
)

// queueLess orders the active queue by priority and then by age. It must read only immutable fields, since a Pod is
// updated while it is in the queue.
func queueLess(a, b *pendingPod) bool {
	return cmp.Or(
		cmp.Compare(schedulinghelper.PodPriority(b.pod.Pod), schedulinghelper.PodPriority(a.pod.Pod)),
		a.pod.CreationTimestamp.Compare(b.pod.CreationTimestamp.Time),
		cmp.Compare(a.pod.Name, b.pod.Name),
		cmp.Compare(a.pod.UID, b.pod.UID),
	) < 0
}

func (s *state) removeUnschedulable(p *pendingPod) {
	s.unschedulable.Delete(p)
	s.dependOnOtherPods.Delete(p)
	p.nodesToRecheck = nil
}

// activate moves an unschedulable Pod to the active queue. It does nothing to any other.
func (s *state) activate(p *pendingPod) {
	if s.unschedulable.Has(p) {
		s.removeUnschedulable(p)
		s.active.ReplaceOrInsert(p)
	}
}

// wakeAt activates a Pod at a time, in place of any earlier such wish. The zero time stands for never.
func (s *state) wakeAt(p *pendingPod, at time.Time) {
	if p.timer != nil {
		p.timer.Stop()
	}
	if !at.IsZero() {
		p.timer = time.AfterFunc(time.Until(at), func() { s.updates.post(func() { s.activate(p) }) })
	}
}

func (s *state) stopTimers() {
	for _, p := range s.pending {
		s.wakeAt(p, time.Time{})
	}
}

// activateAfterChanges scans the unschedulable Pods once for all changes since its last run. A change to a node
// activates even those that still do not fit, because the reason in their status may have to change.
func (s *state) activateAfterChanges() {
	if len(s.freedNodes)+len(s.changedNodes) == 0 && !s.storageChanged && !s.devicesChanged {
		return
	}
	for p := range s.unschedulable {
		if s.storageChanged && p.pod.UsesStorage() || s.devicesChanged && p.waitingOn == "" && p.pod.MayUseDevices() ||
			s.affectedByNodeChanges(p) {
			s.activate(p)
		} else {
			s.queueForFreedNodes(p)
		}
	}
	s.freedNodes, s.changedNodes = sets.New[string](), sets.New[string]()
	s.storageChanged, s.devicesChanged = false, false
}

func (s *state) affectedByNodeChanges(p *pendingPod) bool {
	pinnedTo := p.pod.PinnedTo()
	if pinnedTo == nil || s.dependOnOtherPods.Has(p) {
		return len(s.changedNodes) > 0
	}
	return s.changedNodes.HasAny(pinnedTo...)
}

// maxNodesToRecheck is how many freed nodes are worth checking one by one, in place of a full search.
const maxNodesToRecheck = 8

// queueForFreedNodes puts a Pod in the active queue if it may fit a freed node, but leaves it unschedulable. When
// thousands wait for the room of one Pod, all but the first find it taken in popActive, and need no full search.
func (s *state) queueForFreedNodes(p *pendingPod) {
	for node := range s.freedNodes {
		switch {
		case p.waitingOn != "":
			return
		// A nomination may have become pointless, and MayFit would count an assumed Pod against itself.
		case node == p.nominated || len(p.bindingsSentTo) > 0 || len(p.nodesToRecheck) == maxNodesToRecheck:
			s.activate(p)
			return
		case s.cluster.MayFit(p.pod, node):
			p.nodesToRecheck = append(p.nodesToRecheck, node)
			s.active.ReplaceOrInsert(p)
		}
	}
}

// stillMayFit also looks at the node's devices, if the Pod's status already says that it lacks some. Otherwise each Pod
// in a long queue for devices would search all nodes whenever one device is freed.
func (s *state) stillMayFit(p *pendingPod, node string) bool {
	waitsForDevices := strings.Contains(p.diagnosis.whyNot, deviceallocator.ErrNoDevices.Error())
	return s.cluster.MayFit(p.pod, node) && (!waitsForDevices || !s.cluster.LacksDevices(p.pod, node))
}

// popActive returns the next Pod to try, or nil if there is none.
func (s *state) popActive() *pendingPod {
	s.activateAfterChanges()
	for s.active.Len() > 0 {
		p, _ := s.active.DeleteMin()
		if !s.unschedulable.Has(p) ||
			slices.ContainsFunc(p.nodesToRecheck, func(node string) bool { return s.stillMayFit(p, node) }) {
			s.removeUnschedulable(p)
			return p
		}
		p.nodesToRecheck = nil
	}
	return nil
}
