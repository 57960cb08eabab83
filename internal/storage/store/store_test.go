package store

import (
	"errors"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/apis/example"
	"k8s.io/apiserver/pkg/storage"
)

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

func TestManyWatchersGetTheFirstChangeAtOnceAndTheRestInABatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := open(t, Options{})
		var w watch.Interface
		for range batchedFanOutMin {
			w = f.watch(t, "1", storage.Everything)
		}
		f.create(t, "a", 0)
		want(t, received(w), "ADDED a@2")
		f.create(t, "b", 0)
		f.create(t, "c", 0)
		want(t, received(w))
		advance(10 * time.Millisecond)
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
		advance(bookmarkInterval)
		want(t, received(w), "BOOKMARK @2")
	})
}

func TestRecordsExpireOnTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := open(t, Options{})
		f.create(t, "late", 60)
		f.create(t, "soon", 10)
		f.create(t, "never", 0)
		advance(10*time.Second - 1)
		want(t, f.names(t), "late@2", "never@4", "soon@3")
		advance(1)
		want(t, f.names(t), "late@2", "never@4")
		advance(50 * time.Second)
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
