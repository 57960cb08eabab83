package scheduler

import (
	"cmp"
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	volumehelper "k8s.io/component-helpers/storage/volume"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/api/volumestate"
	"github.com/setpoint/setpoint/internal/api/writeoutcome"
	"github.com/setpoint/setpoint/internal/base/backoff"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
	"github.com/setpoint/setpoint/internal/scheduler/placement"
)

// An attempt is the writes that result from trying to schedule one Pod. The state assumes that they succeed, so that
// the next Pod can be tried without waiting for them.
//
// The goroutine that makes the writes reads only writes and retryDelay, which do not change once next has returned. All
// other fields belong to the goroutine that owns the state.
type attempt struct {
	pendingPod *pendingPod
	// writes are made in order, until one fails.
	writes []control.Write
	// undo reverts the assumed volumes and victims. After a failure it runs only once retryDelay has passed, since it
	// activates the Pod, which would otherwise be retried in a hot loop.
	undo       []func()
	retryDelay time.Duration

	// newlyAssumedNode is the binding's node, unless an earlier binding was sent there and may still be stored.
	newlyAssumedNode string
	// claimWrite is set if the one write is that of a ResourceClaim.
	claimWrite *claimWrite
	// createsClaim says that the writes are the steps toward a claim for the Pod's extended resources.
	createsClaim bool
	// requeues says that the Pod is in no queue until retry puts it back.
	requeues bool
}

func (a *attempt) write(ctx context.Context, h *control.Handle) error {
	for _, w := range a.writes {
		if err := h.Do(ctx, w); err != nil {
			return err
		}
	}
	return nil
}

// next tries the Pods of the active queue until one needs a write. It returns nil when the queue is empty.
func (s *state) next() *attempt {
	for len(s.unsent) == 0 {
		p := s.popActive()
		if p == nil {
			return nil
		}
		if a := s.try(p); len(a.writes) > 0 {
			return a
		}
	}
	a := s.unsent[0]
	s.unsent = slices.Delete(s.unsent, 0, 1)
	return a
}

func (s *state) try(p *pendingPod) *attempt {
	a := &attempt{pendingPod: p, retryDelay: backoff.Delay(s.options.InitialBackOff, s.options.MaxBackOff, p.failures)}
	if s.awaitsClaimWrite(p) {
		s.unschedulable.Insert(p)
		return a
	}
	switch choice := s.choose(p); {
	case choice.Node == "":
		s.handleUnschedulable(a, choice)
	case choice.AwaitsVolumes:
		s.reserveVolumes(a, choice)
	case !s.prepareDevices(a, choice):
		s.assumeWhileWaiting(p, choice.Node)
		s.unschedulable.Insert(p)
	default:
		s.bind(a, choice.Node)
	}
	return a
}

// choose finds a node for a Pod. It takes the Pod off the nodes that it is assumed on meanwhile, and frees the devices
// that it holds, so that it does not compete with itself.
func (s *state) choose(p *pendingPod) placement.Choice {
	choice, failed := s.failedBinding(p)
	if !failed {
		for _, node := range p.assumedNodes() {
			s.cluster.Release(p.pod.UID, node)
		}
		s.vacateHeld(p)
		choice = s.cluster.Choose(p.pod, cmp.Or(slices.Concat([]string{p.waitingOn, p.nominated}, p.bindingsSentTo)...))
		s.occupyHeld(p)
		for _, node := range p.assumedNodes() {
			s.cluster.Place(p.pod, node)
		}
	}
	s.holdDevices(p, choice.ResourceClaims)
	p.diagnosis = diagnosis{choice.WhyNot, choice.NominatedNode}
	s.nominate(p, choice.NominatedNode)
	s.activateLowerNominated(cmp.Or(choice.Node, choice.NominatedNode), p)
	return choice
}

// announceNode names in a Pod's status the node on which it is going to wait for a while, so that an autoscaler does not
// take that node away as unused.
func (s *state) announceNode(a *attempt, node string) {
	p := a.pendingPod
	if s.options.features.Enabled(features.NominatedNodeNameForExpectation) && p.pod.Status.NominatedNodeName != node &&
		p.reportedOn != p.pod.ResourceVersion {
		p.reportedOn = p.pod.ResourceVersion
		a.writes = append(a.writes, kinds.Pods.UpdateSubresource(p.pod.Pod, "status",
			func(pod *corev1.Pod) { pod.Status.NominatedNodeName = node }))
	}
}

func (s *state) bind(a *attempt, node string) {
	p := a.pendingPod
	a.writes, a.requeues = []control.Write{binding(p.pod.Pod, node)}, true
	if !slices.Contains(p.bindingsSentTo, node) {
		a.newlyAssumedNode, p.bindingsSentTo = node, append(p.bindingsSentTo, node)
		s.place(p.pod, node)
	}
	s.assumeWhileWaiting(p, "")
}

// reserveVolumes reserves or requests the volumes that the Pod needs on its node. The Pod stays assumed on that node
// until they are bound.
func (s *state) reserveVolumes(a *attempt, choice placement.Choice) {
	s.assumeWhileWaiting(a.pendingPod, choice.Node)
	for _, r := range choice.Reservations {
		if r.Volume != nil {
			s.assumeVolume(a, r.Claim, r.Volume)
		} else {
			s.selectNode(a, r.Claim, choice.Node)
		}
	}
	if len(choice.Reservations) == 0 { // otherwise the Pod is tried again once they are assumed
		s.announceNode(a, choice.Node)
	}
	s.unschedulable.Insert(a.pendingPod)
}

func (s *state) assumeVolume(a *attempt, claim *corev1.PersistentVolumeClaim, volume *corev1.PersistentVolume) {
	reserve := func(volume *corev1.PersistentVolume) { volumestate.Reserve(volume, claim) }
	assumed := volume.DeepCopy()
	reserve(assumed)
	s.volumeChanged(volume, assumed)
	a.writes = append(a.writes, kinds.PersistentVolumes.Update(volume, reserve).
		Provided(control.Alive(kinds.PersistentVolumeClaims.Ref(claim))).OnFailure(volumeFailure(a.pendingPod.pod.Pod)))
	a.undo = append(a.undo, func() {
		if s.cluster.Volume(volume.Name) == assumed {
			s.volumeChanged(assumed, volume)
		}
	})
}

func (s *state) selectNode(a *attempt, claim *corev1.PersistentVolumeClaim, node string) {
	annotate := func(claim *corev1.PersistentVolumeClaim) {
		metav1.SetMetaDataAnnotation(&claim.ObjectMeta, volumehelper.AnnSelectedNode, node)
	}
	assumed := claim.DeepCopy()
	annotate(assumed)
	s.claimChanged(claim, assumed)
	a.writes = append(a.writes,
		kinds.PersistentVolumeClaims.Update(claim, annotate).OnFailure(volumeFailure(a.pendingPod.pod.Pod)))
	a.undo = append(a.undo, func() {
		if s.cluster.Claim(nameOf(claim)) == assumed {
			s.claimChanged(assumed, claim)
		}
	})
}

// handleUnschedulable reports in the Pod's status why it fits nowhere, and preempts the choice's victims, if any.
func (s *state) handleUnschedulable(a *attempt, choice placement.Choice) {
	p := a.pendingPod
	s.assumeWhileWaiting(p, "")
	s.unschedulable.Insert(p)
	if choice.DependsOnOtherPods {
		s.dependOnOtherPods.Insert(p)
	}
	// A second status update from the same resourceVersion could only conflict with the first. When the cache shows a
	// newer version that lacks the diagnosis, the Pod is activated again.
	if choice.WhyNot != "" && p.reportedOn != p.pod.ResourceVersion && !p.diagnosis.shownBy(p.pod.Pod) {
		p.reportedOn = p.pod.ResourceVersion
		a.writes = append(a.writes, p.diagnosis.report(p.pod.Pod))
	}
	for _, claim := range choice.MisplacedClaims {
		s.releaseClaim(a, claim)
	}
	for _, victim := range choice.Victims {
		s.evict(a, victim.Pod, choice.NominatedNode)
	}
}

func (s *state) evict(a *attempt, victim *corev1.Pod, node string) {
	if waiting := s.pending[victim.UID]; waiting != nil && !slices.Contains(waiting.bindingsSentTo, node) {
		s.assumeWhileWaiting(waiting, "") // it is only assumed here, so it is requeued and not deleted
		s.activate(waiting)
		return
	}
	s.cluster.MarkVictim(victim.UID)
	a.writes = append(a.writes, preemption(victim, a.pendingPod.pod.Pod, node)...)
	a.undo = append(a.undo, func() {
		s.cluster.UnmarkVictim(victim.UID)
		s.freedNodes.Insert(node) // other nominated Pods may count on this victim's leaving
	})
}

// failed handles a failed attempt. It forgets the assumed Pod only if the binding is sure not to be stored. After a
// timeout the binding may still land, and giving the room to another Pod would overcommit the node.
func (s *state) failed(a *attempt, err error) {
	p := a.pendingPod
	p.failures++
	if a.claimWrite != nil || a.createsClaim {
		s.deviceWriteFailed(a, err)
	}
	if s.pending[p.pod.UID] == p && a.newlyAssumedNode != "" && isRefusal(err) {
		p.bindingsSentTo = slices.DeleteFunc(p.bindingsSentTo, func(node string) bool { return node == a.newlyAssumedNode })
		s.release(p.pod.UID, a.newlyAssumedNode)
	}
}

// retry returns a Pod to the active queue after a failed attempt, unless it has been bound or deleted since.
func (s *state) retry(a *attempt) {
	if a.claimWrite != nil {
		s.retryClaimWrite(a.pendingPod, a.claimWrite)
		return
	}
	for _, undo := range a.undo {
		undo()
	}
	p := a.pendingPod
	p.reportedOn = ""
	if a.requeues && s.pending[p.pod.UID] == p {
		s.active.ReplaceOrInsert(p)
	}
	s.activate(p)
}

// isRefusal reports whether the server has plainly refused a write. A conflict may mean that it is done already, as for
// the binding of a Pod that is bound.
func isRefusal(err error) bool {
	return !writeoutcome.IsUnknown(err) && !apierrors.IsConflict(err)
}
