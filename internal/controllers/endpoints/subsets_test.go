package endpoints

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestTruncate(t *testing.T) {
	type sizes [][2]int // of each subset's ready and unready addresses
	for _, test := range []struct {
		of   sizes
		want string
	}{
		{sizes{{600, 400}}, "[[600 400]] false"},
		{sizes{{600, 401}}, "[[600 400]] true"},
		{sizes{{1500, 5}, {500, 0}, {0, 7}}, "[[750 0] [250 0]] true"},
		{sizes{{5000, 0}, {1, 0}}, "[[999 0] [1 0]] true"},
		{sizes{{400, 300}, {400, 100}}, "[[400 150] [400 50]] true"},
	} {
		var subsets []corev1.EndpointSubset
		for _, size := range test.of {
			subsets = append(subsets, corev1.EndpointSubset{
				Addresses:         make([]corev1.EndpointAddress, size[0]),
				NotReadyAddresses: make([]corev1.EndpointAddress, size[1]),
			})
		}
		kept, truncated := truncate(subsets)
		var left sizes
		for _, s := range kept {
			left = append(left, [2]int{len(s.Addresses), len(s.NotReadyAddresses)})
		}
		if got := fmt.Sprint(left, truncated); got != test.want {
			t.Errorf("%v: got %s, want %s", test.of, got, test.want)
		}
	}
}
