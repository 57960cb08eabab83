package control

import (
	"context"
	"slices"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
)

// A fence holds an object's next pass back until the cache shows one of its writes. It has no
// time-out: planning without that write would repeat it.
type fence struct {
	// shown is asked with the written object as it is cached, or nil, and the table's revision.
	shown func(cached Object, revision uint64) bool
	lift  func()
}

// raiseFence calls lift once the write is shown, which may be at once.
func (t *table) raiseFence(key objectKey, f *fence) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.fences[key] = append(t.fences[key], f)
	t.liftFences(key)
	signal(t.stale)
}

func (t *table) dropFences() {
	for _, fences := range t.fences {
		for _, f := range fences {
			f.lift()
		}
	}
	clear(t.fences)
}

func (t *table) liftAllFences() {
	for key := range t.fences {
		t.liftFences(key)
	}
}

func (t *table) liftFences(key objectKey) {
	standing := slices.DeleteFunc(t.fences[key], func(f *fence) bool {
		shown := t.retired || f.shown(t.objects[key], t.revision)
		if shown {
			f.lift()
		}
		return shown
	})
	if len(standing) == 0 {
		delete(t.fences, key)
	} else {
		t.fences[key] = standing
	}
}

// hidesOutcome reports whether the answer to a write leaves open what became of its target. An eviction is
// answered with a Status and a request for a token with the token, whether or not the object has changed.
func (w *Write) hidesOutcome(answer Object) bool {
	return w.read != nil && w.Verb != Delete && (w.Verb == Create || answer.GetResourceVersion() == "")
}

// fenceTest returns the test for a write that has the given answer, or nil if there is nothing to wait for.
func (h *Handle) fenceTest(ctx context.Context, w *Write, answer Object) func(cached Object, revision uint64) bool {
	if !w.hidesOutcome(answer) {
		return w.shownBy(answer)
	}
	if h.cache.table(w.Target.Resource).isRetired() {
		return nil
	}
	var live *metav1.PartialObjectMetadata
	var err error
	unanswered := wait.PollUntilContextTimeout(ctx, time.Second, requestTimeout, true, func(ctx context.Context) (bool, error) {
		live, err = h.get(ctx, w.Target)
		return err == nil || isMissing(err), nil
	})
	switch {
	case unanswered != nil: // as after a lost answer, the object is planned again if the change shows
		return nil
	case err != nil || live.UID != w.read.GetUID():
		return func(cached Object, _ uint64) bool { return cached == nil || cached.GetUID() != w.read.GetUID() }
	case live.ResourceVersion == w.read.GetResourceVersion():
		return nil
	}
	// Such a write need not be conditional, so a version after the one read may still be from before it.
	return func(cached Object, revision uint64) bool {
		return w.isSuperseded(cached) && revision >= revisionOf(live)
	}
}

// shownBy returns the test for a write that succeeded with the given answer, or nil if it changed nothing.
func (w *Write) shownBy(answer Object) func(cached Object, revision uint64) bool {
	switch {
	case w.read == nil:
		written := revisionOf(answer)
		return func(_ Object, revision uint64) bool { return revision >= written }
	case w.Verb == Delete: // answered with no revision
		if len(w.deletion.DryRun) > 0 || w.read.GetDeletionTimestamp() != nil && answer.GetResourceVersion() == w.read.GetResourceVersion() {
			return nil
		}
		return func(cached Object, _ uint64) bool { return w.deletionShown(cached) }
	case answer.GetResourceVersion() == w.read.GetResourceVersion() && len(answer.GetFinalizers()) == len(w.read.GetFinalizers()):
		// Removing the last finalizer deletes the object, and is also answered with the version read.
		return nil
	}
	// The write was conditional on the version read, so any later one includes it.
	return func(cached Object, _ uint64) bool { return w.isSuperseded(cached) }
}

func (w *Write) isSuperseded(cached Object) bool {
	return cached == nil || cached.GetResourceVersion() != w.read.GetResourceVersion()
}

func (w *Write) deletionShown(cached Object) bool {
	if cached == nil || cached.GetUID() != w.read.GetUID() {
		return true
	}
	return cached.GetDeletionTimestamp() != nil && cached.GetResourceVersion() != w.read.GetResourceVersion()
}

func revisionOf(obj Object) uint64 { return parseRevision(obj.GetResourceVersion()) }

// parseRevision returns 0, which every cache has reached, for the rare server whose versions are no numbers.
func parseRevision(resourceVersion string) uint64 {
	revision, _ := strconv.ParseUint(resourceVersion, 10, 64)
	return revision
}
