package trace

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

func TestTheRecordIsBounded(t *testing.T) {
	for size, kept := range map[int]int{100: mostEntries, 1 << 20: mostBytes >> 20} {
		r := NewRecord()
		for i := range 2 * mostEntries {
			obj := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{UID: types.UID(fmt.Sprint(i))}}
			r.Add(t.Context(), obj, Write{Source: &Source{}, Old: Version{Object: obj}, New: Version{Object: obj}, Size: size})
		}
		if len(r.entries) != kept || r.entries[kept-1].sequence != 2*mostEntries || len(r.lanes) > mostLanes {
			t.Errorf("of writes of %d bytes it keeps %d, and %d lanes", size, len(r.entries), len(r.lanes))
		}
	}
}

func TestTheRecordHoldsNoValueOfASecret(t *testing.T) {
	r := NewRecord()
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{"copy": "hunter2"}}, Data: map[string][]byte{"password": []byte("hunter2")}}
	r.Add(t.Context(), secret, Write{Source: &Source{}, Old: Version{Object: secret}, New: Version{Object: secret}})
	for _, v := range []Version{r.entries[0].Old, r.entries[0].New} {
		if held, err := v.Object.(*corev1.Secret).Marshal(); err != nil || strings.Contains(string(held), "hunter2") || !strings.Contains(string(held), "password") {
			t.Errorf("it holds %q, %v", held, err)
		}
	}
}

func TestAPassFromARequestIsBounded(t *testing.T) {
	if p := PassFrom((&Pass{Controller: "a", Why: strings.Repeat("long ", 1000)}).Header()); p == nil || p.Controller != "a" || len(p.Why) > 2*longestWhy {
		t.Errorf("got %+v", p)
	}
	for _, header := range []string{"", "!", "bm90IEpTT04", (&Pass{Controller: strings.Repeat("a", longestHeader)}).Header()} {
		if p := PassFrom(header); p != nil {
			t.Errorf("got %+v from %q", p, header)
		}
	}
}
