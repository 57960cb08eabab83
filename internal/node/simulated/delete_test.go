package simulated

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// No request leaves a Pod half removed, so this asks the plan and not a cluster.
func TestWhichFinishedPodsGetTheFinalDelete(t *testing.T) {
	deleted := func(grace int64, finalizers ...string) metav1.ObjectMeta {
		return metav1.ObjectMeta{
			DeletionTimestamp: new(metav1.Now()), DeletionGracePeriodSeconds: &grace, Finalizers: finalizers,
		}
	}
	for name, test := range map[string]struct {
		meta    metav1.ObjectMeta
		deletes int
	}{
		"not deleted":                 {metav1.ObjectMeta{}, 0},
		"in its grace period":         {deleted(30), 1},
		"also with a finalizer":       {deleted(30, "example.com/hold"), 1},
		"held by a finalizer alone":   {deleted(0, "example.com/hold"), 0},
		"half removed before a crash": {deleted(0), 1},
	} {
		if got := len(finalDelete(&corev1.Pod{ObjectMeta: test.meta})); got != test.deletes {
			t.Errorf("%s: got %d deletes, want %d", name, got, test.deletes)
		}
	}
}
