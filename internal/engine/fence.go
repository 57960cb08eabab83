package engine

import (
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/setpoint/setpoint/internal/engine/apiclient"
	"github.com/setpoint/setpoint/internal/engine/object"
)

// A fence holds an object's next reconcile back until the cache shows one of its writes. This file decides what counts
// as shown, for each sort of write.

// A shownFunc is given the written object as it is cached, or nil, and the revision of its table.
type shownFunc = func(cached object.Object, revision uint64) bool

// fenceCondition returns the condition for a write that got the given answer, or nil if there is nothing to wait for.
func (h *Handle) fenceCondition(ctx context.Context, w *Write, answer object.Object) shownFunc {
	if !w.hidesOutcome(answer) {
		return w.shownBy(answer)
	}
	if h.cache.Table(w.Target.Resource, w.Target.Namespace).IsRetired() {
		return nil
	}
	var live *metav1.PartialObjectMetadata
	var err error
	answered := func(ctx context.Context) (bool, error) {
		live, err = h.get(ctx, w.Target)
		return err == nil || apiclient.IsMissing(err), nil
	}
	unanswered := wait.PollUntilContextTimeout(ctx, time.Second, apiclient.RequestTimeout, true, answered)
	switch {
	case unanswered != nil: // as after a lost answer, the object is planned again if the change shows
		return nil
	case err != nil || live.UID != w.Read.GetUID():
		return func(cached object.Object, _ uint64) bool { return cached == nil || cached.GetUID() != w.Read.GetUID() }
	case live.ResourceVersion == w.Read.GetResourceVersion():
		return nil
	}
	// Such a write need not be conditional, so a version after the one read may still be from before it.
	return func(cached object.Object, revision uint64) bool {
		return w.isSuperseded(cached) && revision >= object.RevisionOf(live)
	}
}

// hidesOutcome reports whether the answer to a write leaves open what became of its target. An eviction is
// answered with a Status and a request for a token with the token, whether or not the object has changed.
func (w *Write) hidesOutcome(answer object.Object) bool {
	return w.Read != nil && w.Verb != object.Delete && (w.Verb == object.Create || answer.GetResourceVersion() == "")
}

// shownBy returns the condition for a write that succeeded with the given answer, or nil if it changed nothing.
func (w *Write) shownBy(answer object.Object) shownFunc {
	if w.Read == nil {
		written := object.RevisionOf(answer)
		return func(_ object.Object, revision uint64) bool { return revision >= written }
	}
	sameVersion := answer.GetResourceVersion() == w.Read.GetResourceVersion()
	switch {
	case w.Verb == object.Delete: // answered with no revision
		if len(w.Deletion.DryRun) > 0 || w.Read.GetDeletionTimestamp() != nil && sameVersion {
			return nil
		}
		return func(cached object.Object, _ uint64) bool { return w.deletionShown(cached) }
	case sameVersion && len(answer.GetFinalizers()) == len(w.Read.GetFinalizers()):
		// Removing the last finalizer deletes the object, and is also answered with the version read.
		return nil
	}
	// The write was conditional on the version read, so any later one includes it.
	return func(cached object.Object, _ uint64) bool { return w.isSuperseded(cached) }
}

func (w *Write) isSuperseded(cached object.Object) bool {
	return cached == nil || cached.GetResourceVersion() != w.Read.GetResourceVersion()
}

func (w *Write) deletionShown(cached object.Object) bool {
	if cached == nil || cached.GetUID() != w.Read.GetUID() {
		return true
	}
	return cached.GetDeletionTimestamp() != nil && cached.GetResourceVersion() != w.Read.GetResourceVersion()
}
