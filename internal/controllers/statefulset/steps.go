package statefulset

import (
	"cmp"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
	"github.com/setpoint/setpoint/internal/controllers/shared/podcontrol"
)

// burstReplicas limits the creates of one reconcile, so that a change to the spec is noticed soon.
const burstReplicas = 500

// A step is what to do about one or more ordinals, and what holds them up.
type step struct {
	writes  []control.Write
	waiting []control.Ref
	why     string
}

// join adds the writes and waits of another step, and keeps the first why.
func (s *step) join(other step) {
	s.writes = append(s.writes, other.writes...)
	s.waiting = append(s.waiting, other.waiting...)
	s.why = cmp.Or(s.why, other.why)
}

func waitFor(pod *corev1.Pod, state string) step {
	return step{waiting: []control.Ref{kinds.Pods.Ref(pod)}, why: "Pod " + pod.Name + " " + state}
}

func (r *setState) decide(v control.View) step {
	if old := r.toRecreate(); len(old) > 0 {
		return r.replaceAll(old)
	}
	if r.set.Spec.PodManagementPolicy == appsv1.ParallelPodManagement {
		return r.planParallel(v)
	}
	return r.planOrdered(v)
}

// planOrdered implements OrderedReady, which does one thing at a time. It handles the lowest ordinal that is not
// available, or else the highest condemned Pod, or else the rolling update.
func (r *setState) planOrdered(v control.View) step {
	for i, m := range r.wanted {
		switch {
		case m.ordinal != r.start+i:
			return r.ensurePod(v, r.start+i)
		case podstate.Active(m.Pod) && !running(m.Pod) && r.dueForUpdate(m):
			return waitFor(m.Pod, "is not ready, and OrderedReady does not update it until it is: "+
				"delete it if its old template is at fault")
		case !m.available():
			return r.awaitOrReplace(m)
		}
	}
	if next := r.start + len(r.wanted); next < r.end {
		return r.ensurePod(v, next)
	}
	if len(r.condemned) > 0 {
		return r.scaleDown()
	}
	return r.replaceAll(r.nextToUpdate())
}

// scaleDown deletes the highest condemned Pod. If that is unavailable, all condemned Pods before it must be available
// first, since it may be the next to recover.
func (r *setState) scaleDown() step {
	last := r.condemned[len(r.condemned)-1]
	if podstate.Active(last.Pod) && !last.available() {
		for _, m := range r.condemned {
			if m != last && !m.available() && !podstate.Finished(m.Pod) {
				return r.awaitOrReplace(m)
			}
		}
	}
	return r.remove(last, "is surplus")
}

func (r *setState) planParallel(v control.View) (s step) {
	ahead, allowed := r.wanted, r.backOff.Allowed
	for ordinal := r.start; ordinal < r.end && allowed > 0; ordinal++ {
		if len(ahead) > 0 && ahead[0].ordinal == ordinal {
			ahead = ahead[1:]
			continue
		}
		ensured := r.ensurePod(v, ordinal)
		if len(ensured.writes) > 0 {
			allowed--
		}
		s.join(ensured)
	}
	for _, m := range slices.Backward(r.condemned) {
		s.join(r.remove(m, "is surplus"))
	}
	updating := sets.New(r.nextToUpdate()...)
	for _, m := range slices.Backward(r.wanted) {
		if updating.Has(m) {
			s.join(r.replace(m))
		} else {
			s.join(r.awaitOrReplace(m))
		}
	}
	return s
}

// awaitOrReplace replaces a Pod that has finished, and waits for any other that is not available.
func (r *setState) awaitOrReplace(m *replica) step {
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

// remove deletes a Pod, but only once its claims have the owners that the retention policy asks for. After the Pod is
// gone it is too late: the garbage collector would keep a claim that should go, or delete one that should stay.
func (r *setState) remove(m *replica, because string) step {
	if m.terminating() {
		return waitFor(m.Pod, "is terminating")
	}
	s := waitFor(m.Pod, because)
	if len(m.claimChanges) > 0 {
		s.why += ", and goes once its claims follow the retention policy"
		return s
	}
	s.writes = []control.Write{r.withEvents(podcontrol.DeleteWithoutEvents(m.Pod))}
	return s
}
