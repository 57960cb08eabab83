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

// A ReplicaSet's status lags behind its spec. These two functions take the more cautious of the two: the higher for
// maxSurge, and the lower for maxUnavailable.

func maxPods(rs *appsv1.ReplicaSet) int   { return max(size(rs), int(rs.Status.Replicas)) }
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
	return maxPods(rs) == 0 && rs.Status.ObservedGeneration >= rs.Generation
}

// mayHideNewPods reports whether a ReplicaSet was scaled since it last wrote its status. If it was scaled up and then
// down, Pods that it created in between show in neither its spec nor its status, and the rollout would exceed maxSurge.
func mayHideNewPods(rs *appsv1.ReplicaSet) bool {
	return rs.Generation > 1 && rs.Status.ObservedGeneration < rs.Generation
}

// roll scales up the current ReplicaSet if maxSurge leaves room, and otherwise scales down the old ones. It never does
// both at once on the assumption that the other succeeds, since either write may fail.
func (r rollout) roll() step {
	room := max(r.maxTotal-sum(r.all, maxPods), 0)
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

	// Unavailable Pods go first, or they could block the very rollout that fixes them. But enough of them stay to reach
	// minAvailable if they recover, since the new ones may be no better.
	canScaleDown := sum(r.all, available) - r.minAvailable
	canScaleDownUnhealthy := sum(r.old, size) + available(r.current) - r.minAvailable
	for _, rs := range r.old {
		unhealthy := max(min(size(rs)-available(rs), canScaleDownUnhealthy), 0)
		healthy := max(min(available(rs), canScaleDown), 0)
		canScaleDownUnhealthy, canScaleDown = canScaleDownUnhealthy-unhealthy, canScaleDown-healthy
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
		next.waiting = append(next.waiting, runningLeftovers(v, rs)...)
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

// runningLeftovers returns the Pods of an old ReplicaSet that may still run, or else the ReplicaSet itself if its
// status says that there are some. It checks both, since the cache of either kind may lag.
func runningLeftovers(v control.View, rs *appsv1.ReplicaSet) (refs []control.Ref) {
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
