package fieldowners

import (
	"fmt"
	"reflect"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/diff"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/api/objectwalk"
	"github.com/setpoint/setpoint/internal/apiserver/openapi"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources"
	"github.com/setpoint/setpoint/internal/testonly/randomobject"
)

func trackers(t *testing.T) func(runtime.Object) *Tracker {
	scheme, err := registry.NewScheme(resources.Groups(), features.Set{})
	if err != nil {
		t.Fatal(err)
	}
	models := openapi.NewModels(scheme).ForTracking()
	return func(sample runtime.Object) *Tracker {
		kinds, _, _ := scheme.ObjectKinds(sample)
		tracker, err := NewTracker(scheme, models, Route{Kind: kinds[0]})
		if err != nil {
			t.Fatal(err)
		}
		return tracker
	}
}

// trackAndCompare returns obj as it would be stored.
func trackAndCompare(t *testing.T, tracker *Tracker, old, obj Object, manager string) Object {
	t.Helper()
	objectwalk.Share(obj, nil, nil)
	live := tracker.empty
	if old != nil {
		live = old
	}
	want := tracker.library.UpdateNoErrors(live.DeepCopyObject(), obj.DeepCopyObject(), manager)
	objectwalk.Share(want, nil, nil)
	tracker.Track(old, obj, manager)
	objectwalk.Share(obj, nil, nil)
	if !reflect.DeepEqual(obj, want) {
		t.Fatalf("the write\n%s\nleads to other owners than the library's:\n%s", diff.Diff(live, obj), diff.Diff(want, obj))
	}
	return obj
}

// Many small edits of one object meet in the same shapes, so an answer that is remembered under too coarse a shape shows.
func TestTrackingGivesTheLibrarysAnswers(t *testing.T) {
	trackerFor := trackers(t)
	synctest.Test(t, func(t *testing.T) {
		var writes, asked int
		for _, sample := range randomobject.Samples() {
			for seed := range int64(6) {
				tracker, random := trackerFor(sample), randomobject.New(seed)
				base := sample
				if seed%2 == 0 {
					base = random.Like(sample)
				}
				old := trackAndCompare(t, tracker, nil, random.Edited(base).(Object), "a")
				old.SetUID("uid")
				for round := range 150 {
					<-time.After(400 * time.Millisecond)
					obj, before := random.Edited(old).(Object), tracker.bytes
					obj = trackAndCompare(t, tracker, old, obj, []string{"a", "b"}[round/30%2])
					if writes++; tracker.bytes != before {
						asked++
					}
					if round%30 == 29 {
						old = obj
					}
				}
			}
		}
		if asked < writes/20 || asked > writes*3/4 {
			t.Errorf("%d of %d writes had a new shape, so this test shows little", asked, writes)
		}
	})
}

func TestPodsOfOtherOwnersAndAddressesHaveOneShape(t *testing.T) {
	tracker := trackers(t)(&corev1.Pod{})
	synctest.Test(t, func(t *testing.T) {
		run := func(owner string, addresses ...string) {
			pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{OwnerReferences: []metav1.OwnerReference{{UID: types.UID(owner)}}}}
			trackAndCompare(t, tracker, nil, pod, "owner")
			pod.UID = "uid"
			running := pod.DeepCopy()
			for _, address := range addresses {
				running.Status.PodIPs = append(running.Status.PodIPs, corev1.PodIP{IP: address})
			}
			trackAndCompare(t, tracker, pod, running, "node")
		}
		for i := range 20 {
			run(fmt.Sprint("owner-", i), fmt.Sprint("10.0.0.", i))
		}
		run(`odd"owner`, "10.0.0.1")
		run("owner", "10.0.0.1", "fd00::1")
		if len(tracker.results) != 2 {
			t.Errorf("got %d shapes, want one for the create and one for the update", len(tracker.results))
		}
	})
}
