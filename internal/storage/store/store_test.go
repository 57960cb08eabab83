package store

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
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
	must(t, f.GuaranteedUpdate(t.Context(), "/pods/ns/"+name, out, false, nil, storage.SimpleUpdate(func(obj runtime.Object) (runtime.Object, error) {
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

func pass(d time.Duration) {
	<-time.After(d)
	synctest.Wait()
}

func TestHistoryIsBoundedForEachResource(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := open(t, Options{History: 2})
		for _, name := range []string{"a", "b", "c"} {
			f.create(t, name, 0)
		}
		for range 10 {
			f.raiseRevision(t.Context(), t)
		}
		want(t, received(f.watch(t, "2", storage.Everything)), "ADDED b@3", "ADDED c@4")
		want(t, received(f.watch(t, "1", storage.Everything)), "ERROR 410", "closed")
	})
}

func TestPagesShowOneRevision(t *testing.T) {
	f := open(t, Options{})
	for _, name := range []string{"a", "b", "c", "d"} {
		f.create(t, name, 0)
	}
	opts := storage.ListOptions{Recursive: true, Predicate: storage.Everything}
	opts.Predicate.Limit = 1
	page := &example.PodList{}
	must(t, f.GetList(t.Context(), "/pods", opts, page))

	f.remove(t, "b")
	f.create(t, "bb", 0)
	f.edit(t, "c", func(pod *example.Pod) { pod.Spec.NodeName = "n" })
	f.remove(t, "d")
	f.create(t, "d", 0)

	opts.Predicate.Limit, opts.Predicate.Continue = 10, page.Continue
	must(t, f.GetList(t.Context(), "/pods", opts, page))
	want(t, describe(page), "b@3", "c@4", "d@5")
}

func TestWatcherThatStopsReadingIsCutOffWithoutAGap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := open(t, Options{History: 50})
		stalled, reading := f.watch(t, "1", storage.Everything), f.watch(t, "1", storage.Everything)
		var all []string
		for i := range 200 {
			f.create(t, strconv.Itoa(i), 0)
			all = append(all, received(reading)...)
		}
		if len(all) != 200 {
			t.Errorf("the reading watcher got %d of 200 events", len(all))
		}
		want(t, received(stalled), append(all[:resultBuffer:resultBuffer], "closed")...)
	})
}

func TestACrowdOfWatchersGetsTheFirstChangeAtOnceAndTheRestTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := open(t, Options{})
		var w watch.Interface
		for range smallestCrowd {
			w = f.watch(t, "1", storage.Everything)
		}
		f.create(t, "a", 0)
		want(t, received(w), "ADDED a@2")
		f.create(t, "b", 0)
		f.create(t, "c", 0)
		want(t, received(w))
		pass(10 * time.Millisecond)
		want(t, received(w), "ADDED b@3", "ADDED c@4")
	})
}

func TestWatchByNodeFollowsPodsOnAndOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := open(t, Options{})
		w := f.watch(t, "1", storage.SelectionPredicate{
			Label: labels.Everything(), Field: fields.OneTermEqualSelector("spec.nodeName", "n1"),
			GetAttrs: func(obj runtime.Object) (labels.Set, fields.Set, error) {
				return nil, fields.Set{"spec.nodeName": obj.(*example.Pod).Spec.NodeName}, nil
			},
		})
		f.create(t, "a", 0)
		f.edit(t, "a", func(pod *example.Pod) { pod.Spec.NodeName = "n1" })
		f.edit(t, "a", func(pod *example.Pod) { pod.Spec.Hostname = "h" })
		f.edit(t, "a", func(pod *example.Pod) { pod.Spec.NodeName = "n2" })
		f.remove(t, "a")
		want(t, received(w), "ADDED a@3", "MODIFIED a@4", "DELETED a@5")
	})
}

func TestBookmarkCarriesTheRevisionOfOtherResources(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := open(t, Options{})
		wanted := storage.Everything
		wanted.AllowWatchBookmarks = true
		w := f.watch(t, "1", wanted)
		f.raiseRevision(t.Context(), t)
		want(t, received(w))
		pass(bookmarkInterval)
		want(t, received(w), "BOOKMARK @2")
	})
}

func TestRecordsExpireOnTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := open(t, Options{})
		f.create(t, "late", 60)
		f.create(t, "soon", 10)
		f.create(t, "never", 0)
		pass(10*time.Second - 1)
		want(t, f.names(t), "late@2", "never@4", "soon@3")
		pass(1)
		want(t, f.names(t), "late@2", "never@4")
		pass(50 * time.Second)
		want(t, f.names(t), "never@4")
	})
}

func TestCallersGetCopies(t *testing.T) {
	f := open(t, Options{})
	f.create(t, "a", 0)
	f.edit(t, "a", func(pod *example.Pod) { pod.Labels = map[string]string{"k": "stored"} }).Labels["k"] = "changed"
	if got := f.Peek("/pods/ns/a").(*example.Pod).Labels["k"]; got != "stored" {
		t.Errorf("the store's label is %q", got)
	}
}

func TestOversizedObjectIsRefused(t *testing.T) {
	f := open(t, Options{})
	pod := &example.Pod{Spec: example.PodSpec{Hostname: strings.Repeat("x", maxObjectBytes)}}
	if err := f.Create(t.Context(), "/pods/ns/a", pod, nil, 0); !apierrors.IsRequestEntityTooLargeError(err) {
		t.Errorf("got %v, want a 413", err)
	}
}

func TestCreateThatIsNotPermittedChangesNothing(t *testing.T) {
	f := open(t, Options{})
	refusal := errors.New("not now")
	f.config.PermitCreate = func(runtime.Object) error { return refusal }
	if err := f.Create(t.Context(), "/pods/ns/a", &example.Pod{}, nil, 0); !errors.Is(err, refusal) || f.store.Revision() != firstRevision {
		t.Errorf("got %v at revision %d", err, f.store.Revision())
	}
}

func TestConcurrentUpdatesAreNotLost(t *testing.T) {
	f := open(t, Options{Path: newPath(t)})
	f.create(t, "counter", 0)
	var writers sync.WaitGroup
	for range 8 {
		writers.Go(func() {
			for range 10 {
				f.edit(t, "counter", func(pod *example.Pod) { pod.Generation++ })
			}
		})
	}
	writers.Wait()
	if got := f.Peek("/pods/ns/counter").(*example.Pod).Generation; got != 80 {
		t.Errorf("80 increments make %d", got)
	}
}
