package store

import (
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/apis/example"
	"k8s.io/apiserver/pkg/storage"
)

func (f fixture) create(t *testing.T, name string, ttl uint64) *example.Pod {
	t.Helper()
	out := &example.Pod{}
	must(t, f.Create(t.Context(), "/pods/ns/"+name, &example.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name}}, out, ttl))
	return out
}

func (f fixture) edit(t *testing.T, name string, edit func(*example.Pod)) *example.Pod {
	t.Helper()
	out := &example.Pod{}
	must(t, f.GuaranteedUpdate(t.Context(), "/pods/ns/"+name, out, false, nil,
		storage.SimpleUpdate(func(obj runtime.Object) (runtime.Object, error) {
			edit(obj.(*example.Pod))
			return obj, nil
		}), nil))
	return out
}

func (f fixture) remove(t *testing.T, name string) {
	t.Helper()
	must(t, f.Delete(t.Context(), "/pods/ns/"+name, &example.Pod{}, nil, storage.ValidateAllObjectFunc, nil, storage.DeleteOptions{}))
}

// names lists the Pods as "name@version".
func (f fixture) names(t *testing.T) []string {
	t.Helper()
	list := &example.PodList{}
	must(t, f.GetList(t.Context(), "/pods", storage.ListOptions{Recursive: true, Predicate: storage.Everything}, list))
	return describe(list)
}

func describe(list *example.PodList) (names []string) {
	for _, pod := range list.Items {
		names = append(names, pod.Name+"@"+pod.ResourceVersion)
	}
	return names
}

func (f fixture) watch(t *testing.T, from string, wanted storage.SelectionPredicate) watch.Interface {
	t.Helper()
	w, err := f.Watch(t.Context(), "/pods", storage.ListOptions{Recursive: true, ResourceVersion: from, Predicate: wanted})
	must(t, err)
	return w
}

// received returns all that a watch in a bubble has to say for now.
func received(w watch.Interface) (events []string) {
	for {
		synctest.Wait()
		select {
		case event, open := <-w.ResultChan():
			if !open {
				return append(events, "closed")
			}
			if status, failed := event.Object.(*metav1.Status); failed {
				events = append(events, fmt.Sprint("ERROR ", status.Code))
			} else {
				pod := event.Object.DeepCopyObject().(*example.Pod)
				events = append(events, fmt.Sprintf("%s %s@%s", event.Type, pod.Name, pod.ResourceVersion))
			}
		default:
			return events
		}
	}
}

func want(t *testing.T, got []string, wanted ...string) {
	t.Helper()
	if !slices.Equal(got, wanted) {
		t.Errorf("got %q, want %q", got, wanted)
	}
}

func advance(d time.Duration) {
	<-time.After(d)
	synctest.Wait()
}
