package scheduler

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	volumehelper "k8s.io/component-helpers/storage/volume"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/volumestate"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
	"github.com/setpoint/setpoint/internal/scheduler/placement"
)

const (
	firstRetry   = 5 * time.Millisecond
	slowestRetry = 10 * time.Second
)

// An attempt is the writes for one Pod. The state counts them as made from the start.
type attempt struct {
	candidate *candidate
	// writes are made in order, until one fails.
	writes []control.Write
	// undo takes back what was counted. After a failure it runs only when the retry is due, since it
	// wakes the Pod.
	undo       []func()
	retryDelay time.Duration

	binding bool
	// newSeat is the binding's node, unless an earlier binding has been sent there.
	newSeat string
}

func (a *attempt) write(ctx context.Context, h *control.Handle) error {
	for _, w := range a.writes {
		if err := h.Do(ctx, w); err != nil {
			return err
		}
	}
	return nil
}

// next tries due Pods until one calls for a write. It returns nil when none is left.
func (s *state) next() *attempt {
	for c := s.nextDue(); c != nil; c = s.nextDue() {
		a := &attempt{candidate: c, retryDelay: min(firstRetry<<min(c.failures, 20), slowestRetry)}
		switch choice := s.choose(c); {
		case choice.Node == "":
			s.putOff(a, choice)
		case choice.AwaitsVolumes:
			s.reserveVolumes(a, choice)
		default:
			s.bind(a, choice.Node)
		}
		if len(a.writes) > 0 {
			return a
		}
	}
	return nil
}

// choose keeps a Pod's own seats out of its way.
func (s *state) choose(c *candidate) placement.Choice {
	for _, node := range c.seats() {
		s.cluster.Release(c.pod.UID, node)
	}
	choice := s.cluster.Choose(c.pod, cmp.Or(slices.Concat([]string{c.held, c.nominated}, c.sentTo)...))
	for _, node := range c.seats() {
		s.cluster.Place(c.pod, node)
	}
	c.verdict = verdict{choice.WhyNot, choice.Nominee}
	s.nominate(c, choice.Nominee)
	s.displaceNominees(cmp.Or(choice.Node, choice.Nominee), c)
	return choice
}

func (s *state) bind(a *attempt, node string) {
	c := a.candidate
	a.writes, a.binding = []control.Write{binding(c.pod.Pod, node)}, true
	if !slices.Contains(c.sentTo, node) {
		a.newSeat, c.sentTo = node, append(c.sentTo, node)
		s.place(c.pod, node)
	}
	s.hold(c, "")
}

// reserveVolumes asks for the volumes that the Pod needs on its node, where it keeps its room until they are bound.
func (s *state) reserveVolumes(a *attempt, choice placement.Choice) {
	s.hold(a.candidate, choice.Node)
	for _, r := range choice.Reservations {
		if r.Volume != nil {
			s.takeVolume(a, r.Claim, r.Volume)
		} else {
			s.selectNode(a, r.Claim, choice.Node)
		}
	}
	s.stuck.Insert(a.candidate)
}

func (s *state) takeVolume(a *attempt, claim *corev1.PersistentVolumeClaim, volume *corev1.PersistentVolume) {
	reserve := func(volume *corev1.PersistentVolume) { volumestate.Reserve(volume, claim) }
	assumed := volume.DeepCopy()
	reserve(assumed)
	s.volumeChanged(volume, assumed)
	a.writes = append(a.writes, kinds.PersistentVolumes.Update(volume, reserve).
		Provided(control.Alive(kinds.PersistentVolumeClaims.Ref(claim))).OnFailure(volumeFailure(a.candidate.pod.Pod)))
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
	a.writes = append(a.writes, kinds.PersistentVolumeClaims.Update(claim, annotate).OnFailure(volumeFailure(a.candidate.pod.Pod)))
	a.undo = append(a.undo, func() {
		if s.cluster.Claim(nameOf(claim)) == assumed {
			s.claimChanged(assumed, claim)
		}
	})
}

// putOff tells why the Pod fits nowhere, and makes room for it if the choice says how.
func (s *state) putOff(a *attempt, choice placement.Choice) {
	c := a.candidate
	s.hold(c, "")
	if s.stuck.Insert(c); choice.AwaitsNeighbours {
		s.awaitingNeighbours.Insert(c)
	}
	// A second report on one version could only conflict with the first. The next version wakes the Pod.
	if c.reportedOn != c.pod.ResourceVersion && !c.verdict.shownBy(c.pod.Pod) {
		c.reportedOn = c.pod.ResourceVersion
		a.writes = append(a.writes, c.verdict.report(c.pod.Pod))
	}
	for _, victim := range choice.Victims {
		s.evict(a, victim.Pod, choice.Nominee)
	}
}

func (s *state) evict(a *attempt, victim *corev1.Pod, node string) {
	if waiting := s.candidates[victim.UID]; waiting != nil && !slices.Contains(waiting.sentTo, node) {
		s.hold(waiting, "") // it only waits for its volumes, and can go back in line
		s.wake(waiting)
		return
	}
	s.cluster.Doom(victim.UID)
	a.writes = append(a.writes, preemption(victim, a.candidate.pod.Pod, node)...)
	a.undo = append(a.undo, func() {
		s.cluster.Spare(victim.UID)
		s.vacated.Insert(node) // other nominees may count on this victim
	})
}

// failed gives up a seat only if the binding is sure not to land.
func (s *state) failed(a *attempt, err error) {
	c := a.candidate
	c.failures++
	if s.candidates[c.pod.UID] == c && a.newSeat != "" && leavesUnbound(err) {
		c.sentTo = slices.DeleteFunc(c.sentTo, func(node string) bool { return node == a.newSeat })
		s.release(c.pod.UID, a.newSeat)
	}
}

// retry makes a Pod due again after a failed write, unless it has moved on since.
func (s *state) retry(a *attempt) {
	for _, undo := range a.undo {
		undo()
	}
	c := a.candidate
	c.reportedOn = ""
	if a.binding && s.candidates[c.pod.UID] == c {
		s.due.ReplaceOrInsert(c)
	}
	s.wake(c)
}

// leavesUnbound reports whether the server has plainly refused a binding. A conflict may mean that the Pod is bound already.
func leavesUnbound(err error) bool {
	var refusal apierrors.APIStatus
	if !errors.As(err, &refusal) {
		return false
	}
	code := refusal.Status().Code
	return code < http.StatusInternalServerError && code != http.StatusConflict && code != http.StatusRequestTimeout
}
