package store

import (
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/storage"
)

var errWatchEnded = errors.New("the watch has ended")

func (w *watcher) stream(ctx context.Context, bookmarks bool) error {
	var bookmarkDue <-chan time.Time
	if bookmarks {
		bookmarkDue = nextBookmark(ctx)
	}
	var pauseOver <-chan time.Time
	for nonEmpty := w.nonEmpty; ; {
		var err error
		select {
		case <-nonEmpty:
			var pause time.Duration
			if pause, err = w.sendQueued(ctx); pause > 0 {
				nonEmpty, pauseOver = nil, time.After(pause)
			}
		case <-pauseOver:
			nonEmpty = w.nonEmpty
		case <-w.progressWanted:
			if bookmarks {
				err = w.sendProgress(ctx)
			}
		case <-bookmarkDue:
			err = w.sendProgress(ctx)
			bookmarkDue = nextBookmark(ctx)
		case <-ctx.Done():
			return errWatchEnded
		case <-w.resource.store.closed:
			return errWatchEnded
		}
		if err != nil {
			return err
		}
	}
}

func nextBookmark(ctx context.Context) <-chan time.Time {
	wait := bookmarkInterval
	if deadline, ok := ctx.Deadline(); ok {
		if last := time.Until(deadline) - lastBookmarkLead; last > 0 {
			wait = min(wait, last)
		}
	}
	return time.After(wait)
}

func (w *watcher) sendState(ctx context.Context, state snapshot, markEnd bool) error {
	for rec := range state.from("") {
		if err := w.sendChange(ctx, &watchEvent{change: &change{cur: rec}}); err != nil {
			return err
		}
	}
	if !markEnd {
		return nil
	}
	mark := w.bookmark(state.revision)
	if err := storage.AnnotateInitialEventsEndBookmark(mark); err != nil {
		return err
	}
	return w.send(ctx, watch.Bookmark, mark)
}

// sendProgress tells the client that it has seen everything up to the latest revision.
func (w *watcher) sendProgress(ctx context.Context) error {
	// Read first: every change up to this revision is then in the queue, or already sent.
	latest := w.resource.store.Revision()
	if err := w.sendChanges(ctx, w.drain()); err != nil {
		return err
	}
	w.after = max(w.after, latest)
	return w.send(ctx, watch.Bookmark, w.bookmark(max(w.after, w.sent)))
}

func (w *watcher) bookmark(revision uint64) runtime.Object {
	mark := w.resource.config.New()
	setRevision(mark, revision)
	return mark
}

func (w *watcher) sendChanges(ctx context.Context, changes []*watchEvent) error {
	for _, c := range changes {
		if c.revision <= w.after {
			continue
		}
		if err := w.sendChange(ctx, c); err != nil {
			return err
		}
		w.sent = c.revision
	}
	return nil
}

// sendChange sends c as the selector sees it: an object that stops matching is deleted.
func (w *watcher) sendChange(ctx context.Context, c *watchEvent) error {
	r := w.resource
	shared := func(s *cachingObject, object func() runtime.Object) runtime.Object {
		if !r.config.ShareMemory {
			return r.toOwned(object())
		}
		return s.of(object)
	}
	is, err := w.match(c.cur)
	if err != nil {
		return err
	}
	current := func() runtime.Object { return is }
	if is != nil && c.old != nil && !r.keepsDecoded && w.wanted.Empty() { // spares decoding the old custom resource
		return w.send(ctx, watch.Modified, shared(&c.current, current))
	}
	was, err := w.match(c.old)
	switch {
	case err != nil:
		return err
	case is != nil && was != nil:
		return w.send(ctx, watch.Modified, shared(&c.current, current))
	case is != nil:
		return w.send(ctx, watch.Added, shared(&c.current, current))
	case was != nil:
		return w.send(ctx, watch.Deleted, shared(&c.last, func() runtime.Object { return r.lastState(was, c.revision) }))
	}
	return nil
}

// match treats a value that does not decode as absent.
func (w *watcher) match(rec *record) (runtime.Object, error) {
	obj, err := w.resource.match(rec, w.wanted)
	if storage.IsCorruptObject(err) {
		return nil, nil
	}
	return obj, err
}

func (w *watcher) send(ctx context.Context, kind watch.EventType, obj runtime.Object) error {
	if ctx.Err() != nil { // checked first, so that nothing is sent past a gap in the queue
		return errWatchEnded
	}
	select {
	case w.results <- watch.Event{Type: kind, Object: obj}:
		return nil
	case <-ctx.Done():
	case <-w.resource.store.closed:
	}
	return errWatchEnded
}

func statusOf(err error) runtime.Object {
	var known apierrors.APIStatus
	if !errors.As(err, &known) {
		known = apierrors.NewInternalError(err)
	}
	status := known.Status()
	return &status
}
