package tracerecorder

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

func TestTheRecorderIsBounded(t *testing.T) {
	for size, kept := range map[int]int{100: maxEntries, 1 << 20: maxBytes >> 20} {
		r := New()
		for i := range 2 * maxEntries {
			obj := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{UID: types.UID(fmt.Sprint(i))}}
			r.Add(t.Context(), obj, Write{Source: &Source{}, Old: Version{Object: obj}, New: Version{Object: obj}, Size: size})
		}
		if len(r.entries) != kept || r.entries[kept-1].sequence != 2*maxEntries || len(r.counts) > maxCounted {
			t.Errorf("of writes of %d bytes it keeps %d, and counts for %d objects", size, len(r.entries), len(r.counts))
		}
	}
}

func TestTheRecorderHoldsNoValueOfASecret(t *testing.T) {
	r := New()
	secret := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{
			Annotations: map[string]string{"copy": "hunter2"},
		}, Data: map[string][]byte{"password": []byte("hunter2")},
	}
	r.Add(t.Context(), secret, Write{Source: &Source{}, Old: Version{Object: secret}, New: Version{Object: secret}})
	for _, v := range []Version{r.entries[0].Old, r.entries[0].New} {
		if held, err := v.Object.(*corev1.Secret).Marshal(); err != nil ||
			strings.Contains(string(held), "hunter2") || !strings.Contains(string(held), "password") {
			t.Errorf("it holds %q, %v", held, err)
		}
	}
}
