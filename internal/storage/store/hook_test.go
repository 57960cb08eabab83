package store

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/apis/example"
)

// A loggingHook notes each call, with the revision that readers see at that moment.
type loggingHook struct {
	store *Store
	calls []string
}

func (h *loggingHook) Committed(_ context.Context, _ runtime.Object, c Change) {
	h.calls = append(h.calls, fmt.Sprintf("committed %d at %d", c.Revision, h.store.Revision()))
}

func (h *loggingHook) Completed(_ context.Context, result runtime.Object, outcome Outcome) error {
	version := result.(*example.Pod).ResourceVersion
	h.calls = append(h.calls, fmt.Sprintf("completed %s at %d, deleted %t", version, h.store.Revision(), outcome == Deleted))
	return nil
}

func TestTheCommitHookIsCalledBeforeAndAfterEachChangeIsVisible(t *testing.T) {
	f := open(t, Options{})
	hook := &loggingHook{store: f.store}
	f.config.CommitHook = hook
	const key = "/pods/ns/a"
	swap := func(next func(*example.Pod) runtime.Object) {
		old := f.Peek(key).(*example.Pod)
		_, err := f.CompareAndSwap(t.Context(), key, old, next(old.DeepCopy()), 0)
		must(t, err)
	}

	f.create(t, "a", 0)
	f.edit(t, "a", func(*example.Pod) {})
	f.edit(t, "a", func(pod *example.Pod) { pod.Generation++ })
	swap(func(pod *example.Pod) runtime.Object { return pod })
	swap(func(pod *example.Pod) runtime.Object { pod.Generation++; return pod })
	swap(func(*example.Pod) runtime.Object { return nil })
	f.create(t, "b", 0)
	f.remove(t, "b")

	want := []string{
		"committed 2 at 1", "completed 2 at 2, deleted false",
		"committed 3 at 2", "completed 3 at 3, deleted false",
		"committed 4 at 3", "completed 4 at 4, deleted false",
		"committed 5 at 4", "completed 5 at 5, deleted true",
		"committed 6 at 5", "completed 6 at 6, deleted false",
		"committed 7 at 6", "completed 7 at 7, deleted true",
	}
	if !slices.Equal(hook.calls, want) {
		t.Errorf("got %q, want %q", hook.calls, want)
	}
}
