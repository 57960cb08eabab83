package objectwalk_test

import (
	"encoding/json"
	"reflect"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/diff"

	"github.com/setpoint/setpoint/internal/api/objectwalk"
	"github.com/setpoint/setpoint/internal/testonly/randomobject"
)

func roundTrip(t *testing.T, obj runtime.Object) runtime.Object {
	type message interface {
		Marshal() ([]byte, error)
		Unmarshal([]byte) error
	}
	data, err := obj.DeepCopyObject().(message).Marshal()
	decoded := reflect.New(reflect.TypeOf(obj).Elem()).Interface().(runtime.Object)
	if err != nil || decoded.(message).Unmarshal(data) != nil {
		t.Fatalf("a %T does not survive protobuf: %v", obj, err)
	}
	randomobject.SpellQuantities(decoded)
	return decoded
}

func TestShareIsARoundTripAndLeavesTheOtherObjectAlone(t *testing.T) {
	common := &objectwalk.Common{}
	for _, sample := range randomobject.Samples() {
		for seed := range int64(100) {
			random := randomobject.New(seed)
			like := roundTrip(t, random.Like(sample))
			obj, untouched := random.Edited(like), like.DeepCopyObject()
			want := roundTrip(t, obj)

			identical := objectwalk.Share(obj, like, common)
			if !reflect.DeepEqual(obj, want) || !reflect.DeepEqual(like, untouched) {
				t.Fatalf("%T, seed %d:\n%s%s", obj, seed, diff.Diff(want, obj), diff.Diff(untouched, like))
			}
			a, _ := json.Marshal(want)
			b, _ := json.Marshal(like)
			if identical && string(a) != string(b) || !identical && reflect.DeepEqual(want, like) {
				t.Fatalf("%T, seed %d: identical is %v, and they differ by:\n%s", obj, seed, identical, diff.Diff(like, want))
			}
		}
	}
}

func TestEqualAgreesWithTheLibrary(t *testing.T) {
	outcomes := map[bool]int{}
	for _, sample := range randomobject.Samples() {
		for seed := range int64(100) {
			random := randomobject.New(seed)
			a := random.Like(sample)
			b := random.Edited(a)
			got := objectwalk.EqualValues(reflect.ValueOf(a), reflect.ValueOf(b))
			if outcomes[got]++; got != equality.Semantic.DeepEqual(a, b) {
				t.Fatalf("%T, seed %d: got %v for:\n%s", a, seed, got, diff.Diff(a, b))
			}
		}
	}
	if outcomes[true] < 50 || outcomes[false] < 50 {
		t.Errorf("the cases are one-sided: %v", outcomes)
	}
}

func TestSpellingMattersOnlyToIdentical(t *testing.T) {
	a, b := new(resource.MustParse("1Ki")), new(resource.MustParse("1024"))
	if !objectwalk.Equal(a, b) || objectwalk.Identical(reflect.ValueOf(a), reflect.ValueOf(b)) {
		t.Error("1Ki and 1024 must be equal, and not identical")
	}
}

func TestVersionsShareWhatHasNotChanged(t *testing.T) {
	old := &appsv1.Deployment{}
	old.Labels, old.Spec.Template.Spec.Containers = map[string]string{"app": "a"}, []corev1.Container{{Name: "a"}}
	cur := old.DeepCopy()
	cur.Status.Replicas = 1
	if objectwalk.Share(cur, old, nil) {
		t.Error("the versions are said to be identical")
	}
	if &cur.Spec.Template.Spec.Containers[0] != &old.Spec.Template.Spec.Containers[0] {
		t.Error("the containers are not shared")
	}
}
