package deployment

import (
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

// limits are a Deployment's strategy in numbers of Pods.
type limits struct{ desired, maxTotal, minAvailable int }

func limitsOf(d *appsv1.Deployment) limits {
	desired := int(*d.Spec.Replicas)
	rolling := d.Spec.Strategy.RollingUpdate
	if rolling == nil {
		return limits{desired, desired, desired}
	}
	// Validation refuses what does not parse.
	surge, _ := intstr.GetScaledValueFromIntOrPercent(rolling.MaxSurge, desired, true)
	unavailable, _ := intstr.GetScaledValueFromIntOrPercent(rolling.MaxUnavailable, desired, false)
	if surge == 0 && unavailable == 0 { // by rounding; nothing could ever move
		unavailable = 1
	}
	return limits{desired, desired + surge, max(desired-unavailable, 0)}
}

func size(rs *appsv1.ReplicaSet) int { return int(*rs.Spec.Replicas) }

// A ReplicaSet's status trails its size. These two take whichever is the worse for the limits.

func footprint(rs *appsv1.ReplicaSet) int { return max(size(rs), int(rs.Status.Replicas)) }
func available(rs *appsv1.ReplicaSet) int { return min(size(rs), int(rs.Status.AvailableReplicas)) }

func sum(sets []*appsv1.ReplicaSet, of func(*appsv1.ReplicaSet) int) (total int) {
	for _, rs := range sets {
		total += of(rs)
	}
	return total
}

// active returns the ReplicaSets that ask for any Pods.
func active(sets []*appsv1.ReplicaSet) []*appsv1.ReplicaSet {
	return slices.DeleteFunc(slices.Clone(sets), func(rs *appsv1.ReplicaSet) bool { return size(rs) == 0 })
}

// drained reports whether a ReplicaSet has no active Pods and is about to make none.
func drained(rs *appsv1.ReplicaSet) bool {
	return footprint(rs) == 0 && rs.Status.ObservedGeneration >= rs.Generation
}

// mayHideNewPods is true of a ReplicaSet that was resized since its last report. Pods that it made for
// a greater size may then be in neither its size nor its status.
func mayHideNewPods(rs *appsv1.ReplicaSet) bool {
	return rs.Generation > 1 && rs.Status.ObservedGeneration < rs.Generation
}

// roll grows the current ReplicaSet if there is room, and otherwise shrinks the old ones. It never
// counts on the one to do the other, since either write may fail.
func (r rollout) roll() step {
	room := max(r.maxTotal-sum(r.all, footprint), 0)
	if slices.ContainsFunc(r.old, mayHideNewPods) {
		room = 0
	}
	if r.current == nil {
		return step{newSize: new(min(room, r.desired))}
	}
	sizes := map[*appsv1.ReplicaSet]int{r.current: min(size(r.current)+room, r.desired)}
	if sizes[r.current] != size(r.current) {
		return step{sizes: sizes}
	}

	// Pods that do not serve go first, or they could block the very rollout that mends them. But enough
	// of them stay to reach the minimum if they recover, since the new ones may be no better.
	spare := sum(r.all, available) - r.minAvailable
	spareUnhealthy := sum(r.old, size) + available(r.current) - r.minAvailable
	for _, rs := range r.old {
		unhealthy := max(min(size(rs)-available(rs), spareUnhealthy), 0)
		healthy := max(min(available(rs), spare), 0)
		spareUnhealthy, spare = spareUnhealthy-unhealthy, spare-healthy
		if unhealthy+healthy > 0 {
			sizes[rs] = size(rs) - unhealthy - healthy
		}
	}
	return step{sizes: sizes}
}

// recreate starts the new Pods only when no old one can be running.
func (r rollout) recreate(v control.View) step {
	next := step{sizes: map[*appsv1.ReplicaSet]int{}}
	for _, rs := range r.old {
		if size(rs) > 0 {
			next.sizes[rs] = 0
		}
		next.waiting = append(next.waiting, remains(v, rs)...)
	}
	switch {
	case len(next.waiting) > 0:
	case r.current == nil:
		next.newSize = &r.desired
	default:
		next.sizes[r.current] = r.desired
	}
	return next
}

// remains returns what may still run of an old ReplicaSet. It asks both the Pods and the status,
// since either may lag.
func remains(v control.View, rs *appsv1.ReplicaSet) (refs []control.Ref) {
	for _, pod := range kinds.Pods.OwnedBy(v, rs.UID) {
		if !podstate.Finished(pod) && metav1.IsControlledBy(pod, rs) {
			refs = append(refs, kinds.Pods.Ref(pod))
		}
	}
	if refs == nil && (!drained(rs) || terminating(rs) > 0) {
		refs = append(refs, kinds.ReplicaSets.Ref(rs))
	}
	return refs
}

func terminating(rs *appsv1.ReplicaSet) int { return int(ptr.Deref(rs.Status.TerminatingReplicas, 0)) }
