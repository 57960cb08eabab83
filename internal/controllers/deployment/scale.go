package deployment

import (
	"cmp"
	"math"
	"slices"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// These annotations record on a ReplicaSet the Deployment's limits at the time that it was last scaled.
const (
	desiredAnnotation  = "deployment.kubernetes.io/desired-replicas"
	maxTotalAnnotation = "deployment.kubernetes.io/max-replicas"
)

func (r rollout) resize(rs *appsv1.ReplicaSet, to int) {
	rs.Spec.Replicas = new(int32(min(to, math.MaxInt32)))
	metav1.SetMetaDataAnnotation(&rs.ObjectMeta, desiredAnnotation, strconv.Itoa(r.desired))
	metav1.SetMetaDataAnnotation(&rs.ObjectMeta, maxTotalAnnotation, strconv.Itoa(r.maxTotal))
}

// intAnnotation parses an annotation, which a user may have removed or made invalid.
func intAnnotation(rs *appsv1.ReplicaSet, annotation string) (n int, valid bool) {
	n, err := strconv.Atoi(rs.Annotations[annotation])
	if err != nil || n < 0 {
		return 0, false
	}
	return n, true
}

// rescaled reports whether a change of the Deployment's replicas is yet to be passed on.
func (r rollout) rescaled() bool {
	running := active(r.all)
	if len(running) > 1 && r.d.Spec.Strategy.RollingUpdate == nil {
		return false // Recreate has no proportions to keep, and ends at the right size anyway
	}
	return slices.ContainsFunc(running, func(rs *appsv1.ReplicaSet) bool {
		desired, valid := intAnnotation(rs, desiredAnnotation)
		return valid && desired != r.desired
	})
}

// scale follows the Deployment's replicas without advancing its rollout.
func (r rollout) scale() map[*appsv1.ReplicaSet]int {
	switch running := active(r.all); {
	case len(r.all) == 0:
		return nil
	case len(running) == 0:
		return map[*appsv1.ReplicaSet]int{cmp.Or(r.current, slices.MaxFunc(r.all, byRevision)): r.desired}
	case len(running) == 1:
		return map[*appsv1.ReplicaSet]int{running[0]: r.desired}
	case r.saturated():
		sizes := map[*appsv1.ReplicaSet]int{}
		for _, rs := range active(r.old) {
			sizes[rs] = 0
		}
		return sizes
	case r.d.Spec.Strategy.RollingUpdate == nil:
		return nil
	default:
		return r.inProportion(running)
	}
}

// saturated reports whether the current ReplicaSet alone is all that the Deployment asks for.
func (r rollout) saturated() bool {
	if r.current == nil {
		return false
	}
	sizedFor, valid := intAnnotation(r.current, desiredAnnotation)
	return valid && sizedFor == r.desired && size(r.current) == r.desired && available(r.current) == r.desired
}

// inProportion divides the allowed total among the ReplicaSets, so that scaling during a rollout keeps the ratio of old
// to new Pods. Each one's share follows from its own max-replicas annotation, so if only some of the writes succeed,
// the next reconcile makes the rest.
func (r rollout) inProportion(sets []*appsv1.ReplicaSet) map[*appsv1.ReplicaSet]int {
	total, before := r.maxTotal, sum(sets, size)
	if r.desired == 0 {
		total = 0
	}
	// The largest is served first. Among equals, the newest gains first and the oldest loses first.
	if total > before {
		slices.Reverse(sets)
	}
	slices.SortStableFunc(sets, func(a, b *appsv1.ReplicaSet) int { return size(b) - size(a) })

	sizes, left := map[*appsv1.ReplicaSet]int{}, total-before
	for _, rs := range sets {
		earlierTotal, _ := intAnnotation(rs, maxTotalAnnotation)
		share := int(math.Round(float64(size(rs)) * float64(total) / float64(cmp.Or(earlierTotal, before))))
		change := min(max(share-size(rs), min(left, 0)), max(left, 0))
		sizes[rs], left = size(rs)+change, left-change
	}
	for _, rs := range sets { // what rounding left over
		change := max(left, -sizes[rs])
		sizes[rs], left = sizes[rs]+change, left-change
	}
	return sizes
}
