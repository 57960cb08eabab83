package statefulset

import (
	"cmp"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
	"github.com/setpoint/setpoint/internal/controllers/shared/podcontrol"
)

// burst bounds the creates of one pass, so that a change of mind is soon noticed.
const burst = 500

// A step is what to do about one or more ordinals, and what holds them up.
type step struct {
	writes  []control.Write
	waiting []control.Ref
	why     string
}

// join keeps the first reason.
func (s *step) join(other step) {
	s.writes = append(s.writes, other.writes...)
	s.waiting = append(s.waiting, other.waiting...)
	s.why = cmp.Or(s.why, other.why)
}

func waitFor(pod *corev1.Pod, state string) step {
	return step{waiting: []control.Ref{kinds.Pods.Ref(pod)}, why: "Pod " + pod.Name + " " + state}
}

func (r *roster) decide(v control.View) step {
	if r.set.Spec.PodManagementPolicy == appsv1.ParallelPodManagement {
		return r.inParallel(v)
	}
	return r.inOrder(v)
}

// inOrder attends to one thing: the lowest ordinal that is not available, or else the highest surplus
// Pod, or else the update.
func (r *roster) inOrder(v control.View) step {
	for i, m := range r.wanted {
		switch {
		case m.ordinal != r.start+i:
			return r.fill(v, r.start+i)
		case podstate.Active(m.Pod) && !running(m.Pod) && r.dueForUpdate(m):
			return waitFor(m.Pod, "is not ready, and OrderedReady does not update it until it is: delete it if its old template is at fault")
		case !m.available():
			return r.tend(m)
		}
	}
	if next := r.start + len(r.wanted); next < r.end {
		return r.fill(v, next)
	}
	if len(r.surplus) > 0 {
		return r.shrink()
	}
	return r.update()
}

// shrink lets an unavailable Pod go only if all before it are available: it may be the next to recover.
func (r *roster) shrink() step {
	last := r.surplus[len(r.surplus)-1]
	if podstate.Active(last.Pod) && !last.available() {
		for _, m := range r.surplus {
			if m != last && !m.available() && !podstate.Finished(m.Pod) {
				return r.tend(m)
			}
		}
	}
	return r.remove(last, "is surplus")
}

func (r *roster) inParallel(v control.View) (s step) {
	ahead, allowed := r.wanted, r.backOff.Allowed
	for ordinal := r.start; ordinal < r.end && allowed > 0; ordinal++ {
		if len(ahead) > 0 && ahead[0].ordinal == ordinal {
			ahead = ahead[1:]
			continue
		}
		filling := r.fill(v, ordinal)
		if len(filling.writes) > 0 {
			allowed--
		}
		s.join(filling)
	}
	for _, m := range slices.Backward(r.surplus) {
		s.join(r.remove(m, "is surplus"))
	}
	updating := sets.New(r.nextToUpdate()...)
	for _, m := range slices.Backward(r.wanted) {
		if updating.Has(m) {
			s.join(r.replace(m))
		} else {
			s.join(r.tend(m))
		}
	}
	return s
}

// tend replaces a Pod that has finished, and waits for any other that is not available.
func (r *roster) tend(m *member) step {
	switch {
	case m.available():
		return step{}
	case m.terminating():
		return waitFor(m.Pod, "is terminating")
	case podstate.Finished(m.Pod) && r.backOff.Waiting(m.Name) > 0:
		return waitFor(m.Pod, "keeps stopping, so its replacement waits")
	case podstate.Finished(m.Pod):
		return r.remove(m, "has stopped")
	case running(m.Pod):
		return waitFor(m.Pod, "has not yet been ready for minReadySeconds")
	default:
		return waitFor(m.Pod, "is not ready")
	}
}

// remove deletes a Pod once its claims have the right owners. Afterwards it would be too late, both
// to have a claim go with the Pod and to save one.
func (r *roster) remove(m *member, because string) step {
	if m.terminating() {
		return waitFor(m.Pod, "is terminating")
	}
	s := waitFor(m.Pod, because)
	if len(m.claimChanges) > 0 {
		s.why += ", and goes once its claims follow the retention policy"
		return s
	}
	s.writes = []control.Write{r.announced(podcontrol.Remove(m.Pod))}
	return s
}

func (r *roster) rolls() bool {
	return r.set.Spec.UpdateStrategy.Type == appsv1.RollingUpdateStatefulSetStrategyType
}

func (r *roster) rolling() appsv1.RollingUpdateStatefulSetStrategy {
	return ptr.Deref(r.set.Spec.UpdateStrategy.RollingUpdate, appsv1.RollingUpdateStatefulSetStrategy{})
}

// heldBack reports whether the partition, which counts from the start ordinal, keeps an ordinal on the current revision.
func (r *roster) heldBack(ordinal int) bool {
	return r.rolls() && ordinal-r.start < int(ptr.Deref(r.rolling().Partition, 0))
}

func (r *roster) dueForUpdate(m *member) bool {
	return r.rolls() && !m.upToDate && !r.heldBack(m.ordinal)
}

func (r *roster) update() (s step) {
	for _, m := range r.nextToUpdate() {
		s.join(r.replace(m))
	}
	return s
}

func (r *roster) replace(m *member) step { return r.remove(m, "has an old template") }

// nextToUpdate walks down from the highest ordinal. Each that is missing, unavailable or replaced takes
// one of the turns, so a bad template stops there, and a corrected one gets through.
func (r *roster) nextToUpdate() (next []*member) {
	turns, spare := r.budget()
	above := r.end
	for _, m := range slices.Backward(r.wanted) {
		turns -= above - m.ordinal - 1
		above = m.ordinal
		switch due := r.dueForUpdate(m) && podstate.Active(m.Pod); {
		case turns <= 0:
			return next
		case !m.available():
			turns--
			if due {
				next = append(next, m)
			}
		case due && spare > 0:
			turns, spare = turns-1, spare-1
			next = append(next, m)
		}
	}
	return next
}

// budget returns how many Pods may be in mid-update, and how many available ones may be taken down.
func (r *roster) budget() (turns, spare int) {
	limit := cmp.Or(r.rolling().MaxUnavailable, new(intstr.FromInt32(1)))
	replicas := r.end - r.start
	turns, _ = intstr.GetScaledValueFromIntOrPercent(limit, replicas, true) // validation refuses other strings
	turns = max(turns, 1)
	spare = turns - replicas
	for _, m := range r.wanted {
		if m.available() {
			spare++
		}
	}
	return turns, spare
}
