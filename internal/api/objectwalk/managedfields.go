package objectwalk

import (
	"cmp"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// DifferOnlyInTimes reports whether two lists of managedFields are not equal, and yet have the same managers
// own the same fields. The entries are sorted by their times, so their order may differ too.
func DifferOnlyInTimes(a, b []metav1.ManagedFieldsEntry) bool {
	if len(a) != len(b) {
		return false
	}
	if slices.EqualFunc(a, b, func(x, y metav1.ManagedFieldsEntry) bool { return byManager(x, y) == 0 }) {
		return !slices.EqualFunc(a, b, sameTime) && slices.EqualFunc(a, b, sameButForTime)
	}
	a, b = slices.SortedFunc(slices.Values(a), byManager), slices.SortedFunc(slices.Values(b), byManager)
	return slices.EqualFunc(a, b, sameButForTime)
}

func byManager(a, b metav1.ManagedFieldsEntry) int {
	return cmp.Or(cmp.Compare(a.Manager, b.Manager), cmp.Compare(a.Operation, b.Operation),
		cmp.Compare(a.Subresource, b.Subresource), cmp.Compare(a.APIVersion, b.APIVersion))
}

func sameTime(a, b metav1.ManagedFieldsEntry) bool { return a.Time.Equal(b.Time) }

func sameButForTime(a, b metav1.ManagedFieldsEntry) bool {
	a.Time = b.Time
	return a == b || Equal(&a, &b)
}
