package podstate

import (
	"maps"
	"reflect"

	corev1 "k8s.io/api/core/v1"
)

// ChangeAffectsOwner reports whether an update matters to a workload that owns the Pod or could adopt it. That is so if
// it changes the Pod's labels, owners, node, phase or readiness, or if the Pod has just started or been deleted.
func ChangeAffectsOwner(old, cur *corev1.Pod) bool {
	oldSince, wasReady := readySince(old)
	curSince, isReady := readySince(cur)
	return wasReady != isReady || !oldSince.Equal(curSince) ||
		old.Status.Phase != cur.Status.Phase || Started(old) != Started(cur) ||
		old.Spec.NodeName != cur.Spec.NodeName ||
		(old.DeletionTimestamp == nil) != (cur.DeletionTimestamp == nil) ||
		!maps.Equal(old.Labels, cur.Labels) ||
		!reflect.DeepEqual(old.OwnerReferences, cur.OwnerReferences)
}
