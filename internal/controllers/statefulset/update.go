package statefulset

import (
	"cmp"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/api/podstate"
)

func (r *setState) isRollingUpdate() bool {
	return r.set.Spec.UpdateStrategy.Type == appsv1.RollingUpdateStatefulSetStrategyType
}

func (r *setState) rollingUpdate() appsv1.RollingUpdateStatefulSetStrategy {
	return ptr.Deref(r.set.Spec.UpdateStrategy.RollingUpdate, appsv1.RollingUpdateStatefulSetStrategy{})
}

// belowPartition reports whether the partition, which counts from the start ordinal, keeps an ordinal on the current
// revision.
func (r *setState) belowPartition(ordinal int) bool {
	return r.isRollingUpdate() && ordinal-r.start < int(ptr.Deref(r.rollingUpdate().Partition, 0))
}

func (r *setState) dueForUpdate(m *replica) bool {
	return r.isRollingUpdate() && !m.upToDate && !r.belowPartition(m.ordinal)
}

// toRecreate returns the Pods that the Recreate strategy must see gone before any Pod is created.
func (r *setState) toRecreate() []*replica {
	if r.set.Spec.UpdateStrategy.Type != appsv1.RecreateStatefulSetStrategyType {
		return nil
	}
	return slices.DeleteFunc(r.replicas(), func(m *replica) bool { return m.upToDate })
}

func (r *setState) replaceAll(replicas []*replica) (s step) {
	for _, m := range replicas {
		s.join(r.replace(m))
	}
	return s
}

func (r *setState) replace(m *replica) step { return r.remove(m, "has an old template") }

// nextToUpdate returns the Pods to replace now, from the highest ordinal down. Each ordinal that is missing,
// unavailable or being replaced counts against maxUnavailable. So a bad template stalls there, and a corrected one gets
// through.
func (r *setState) nextToUpdate() (next []*replica) {
	maxUnavailable, canTakeDown := r.updateLimits()
	above := r.end
	for _, m := range slices.Backward(r.wanted) {
		maxUnavailable -= above - m.ordinal - 1
		above = m.ordinal
		switch due := r.dueForUpdate(m) && podstate.Active(m.Pod); {
		case maxUnavailable <= 0:
			return next
		case !m.available():
			maxUnavailable--
			if due {
				next = append(next, m)
			}
		case due && canTakeDown > 0:
			maxUnavailable, canTakeDown = maxUnavailable-1, canTakeDown-1
			next = append(next, m)
		}
	}
	return next
}

// updateLimits returns how many Pods may be in the middle of an update, and how many available ones may be taken down.
func (r *setState) updateLimits() (maxUnavailable, canTakeDown int) {
	limit := cmp.Or(r.rollingUpdate().MaxUnavailable, new(intstr.FromInt32(1)))
	replicas := r.end - r.start
	maxUnavailable, _ = intstr.GetScaledValueFromIntOrPercent(limit, replicas, true) // validation refuses other strings
	maxUnavailable = max(maxUnavailable, 1)
	canTakeDown = maxUnavailable - replicas
	for _, m := range r.wanted {
		if m.available() {
			canTakeDown++
		}
	}
	return maxUnavailable, canTakeDown
}
