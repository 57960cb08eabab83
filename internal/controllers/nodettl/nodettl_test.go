package nodettl

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestTheTimeToLiveChangesOnlyBeyondTheOverlap(t *testing.T) {
	for _, test := range []struct {
		nodes     int
		had, want string
	}{
		{0, "", "0"}, {3, "junk", "0"}, {100, "", "0"}, {101, "0", "15"}, {90, "15", "15"}, {89, "15", "0"},
		{500, "15", "15"}, {501, "15", "30"}, {450, "30", "30"}, {1001, "0", "60"}, {2001, "60", "300"}, {1800, "300", "300"},
	} {
		nodes := make([]*corev1.Node, test.nodes)
		for i := range nodes {
			nodes[i] = &corev1.Node{}
			if i > 0 { // one has just joined
				metav1.SetMetaDataAnnotation(&nodes[i].ObjectMeta, corev1.ObjectTTLAnnotationKey, test.had)
			}
		}
		if got := choose(nodes); got != test.want {
			t.Errorf("%d nodes that had %q get %q, want %q", test.nodes, test.had, got, test.want)
		}
	}
}
