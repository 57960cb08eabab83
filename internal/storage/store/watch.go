package store

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/util/flowcontrol"
)

const (
	bookmarkInterval = time.Minute
	// lastBookmarkLead is how long before its deadline a watch learns where to resume.
	lastBookmarkLead = 2 * time.Second
	resultBuffer     = 64
)

// A watcher turns changes into one client's events. Commits only append to its queue, so a client
// that stops reading holds up nobody.
type watcher struct {
	resource *Resource
	keys     span
	wanted   storage.SelectionPredicate
	group    watcherGroup
	after    uint64 // changes up to this revision are not news
	sent     uint64 // the revision of the last change, of which more may follow
	results  chan watch.Event
	stop     context.CancelFunc
	queue
}

// Watch implements storage.Interface.
func (r *Resource) Watch(ctx context.Context, key string, opts storage.ListOptions) (watch.Interface, error) {
	keys, err := r.checkKey(key, opts.Recursive)
	if err != nil {
		return nil, err
	}
	from, err := r.parseRevision(opts.ResourceVersion)
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(ctx)
	w := &watcher{
		resource: r, keys: keys, wanted: opts.Predicate, after: from,
		results: make(chan watch.Event, resultBuffer), stop: stop, queue: newQueue(r.store.history),
	}

	s := r.store
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isClosed() {
		stop()
		return nil, errClosed()
	}
	begin := w.register(ctx, opts)
	s.running.Go(func() {
		defer close(w.results)
		defer w.unregister()
		err := begin()
		if err == nil {
			err = w.stream(ctx, opts.ProgressNotify || opts.Predicate.AllowWatchBookmarks)
		}
		if !errors.Is(err, errWatchEnded) {
			_ = w.send(ctx, watch.Error, statusOf(err))
		}
	})
	flowcontrol.WatchInitialized(ctx)
	return w, nil
}

// register joins the table at the current revision, and returns what must be sent before any change.
// The caller holds the store's lock.
func (w *watcher) register(ctx context.Context, opts storage.ListOptions) (begin func() error) {
	t, latest := w.resource.table, w.resource.store.revision
	wantsState := w.after == 0
	if opts.SendInitialEvents != nil {
		wantsState = *opts.SendInitialEvents
	}
	switch {
	case wantsState && w.after > latest:
		return func() error { return storage.NewTooLargeResourceVersionError(w.after, latest, 1) }
	case wantsState:
		w.after = latest
		state := t.snapshot(w.keys, latest)
		marked := opts.SendInitialEvents != nil && opts.Predicate.AllowWatchBookmarks
		begin = func() error { return w.sendState(ctx, state, marked) }
	case w.after == 0:
		w.after = latest
	case w.after > latest:
		// No client hears of a revision before it is visible, so this one is from before a restore or from another
		// cluster. Waiting for it would skip every change until the counter gets there again.
		expired := apierrors.NewResourceExpired(
			fmt.Sprintf("the resource version %d is not from this cluster's history, which ends at %d", w.after, latest))
		return func() error { return expired }
	case w.after < t.floor:
		// client-go and its users look for these very words.
		expired := apierrors.NewResourceExpired(fmt.Sprintf("too old resource version: %d (%d)", w.after, t.floor))
		return func() error { return expired }
	}
	if begin == nil {
		var missed []*news
		for _, c := range t.changesAfter(w.after) {
			if w.keys.contains(c.key) {
				missed = append(missed, &news{change: c})
			}
		}
		begin = func() error { return w.sendChanges(ctx, missed) }
	}
	t.watchers.add(w, t.prefix)
	return begin
}

func (w *watcher) unregister() {
	w.stop()
	w.resource.store.mu.Lock()
	defer w.resource.store.mu.Unlock()
	w.resource.table.watchers.remove(w)
}

// ResultChan implements watch.Interface.
func (w *watcher) ResultChan() <-chan watch.Event { return w.results }

// Stop implements watch.Interface.
func (w *watcher) Stop() { w.stop() }

var errWatchEnded = errors.New("the watch has ended")

func (w *watcher) stream(ctx context.Context, bookmarks bool) error {
	var bookmarkDue <-chan time.Time
	if bookmarks {
		bookmarkDue = nextBookmark(ctx)
	}
	var rested <-chan time.Time
	for nonEmpty := w.nonEmpty; ; {
		var err error
		select {
		case <-nonEmpty:
			var rest time.Duration
			if rest, err = w.sendQueued(ctx); rest > 0 {
				nonEmpty, rested = nil, time.After(rest)
			}
		case <-rested:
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
		if err := w.sendChange(ctx, &news{change: &change{cur: rec}}); err != nil {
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

func (w *watcher) sendChanges(ctx context.Context, changes []*news) error {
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
func (w *watcher) sendChange(ctx context.Context, c *news) error {
	r := w.resource
	shared := func(s *sharedObject, object func() runtime.Object) runtime.Object {
		if !r.config.Compact {
			return r.own(object())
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

// match takes a value that does not decode for one that is not there.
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

// RequestWatchProgress implements storage.Interface.
func (r *Resource) RequestWatchProgress(context.Context) error {
	r.store.mu.RLock()
	defer r.store.mu.RUnlock()
	for _, group := range r.table.watchers.groups {
		for w := range group {
			signal(w.progressWanted)
		}
	}
	return nil
}
