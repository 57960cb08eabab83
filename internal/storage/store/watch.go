package store

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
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

// A watcher turns changes into one client's watch events. Commits only append to its queue, so a client that stops
// reading blocks nobody. When the queue is full the watch ends, and the client resumes from its last event.
//
// It is registered, and its initial state or missed changes are taken, in one critical section of Store.mu, so no
// change is lost or sent twice in between. From then on only its own goroutine uses after and sent, and sends to
// results. That goroutine matches selectors and decodes with no lock of the store held.
type watcher struct {
	resource *Resource
	keys     span
	wanted   storage.SelectionPredicate
	group    watcherGroup
	after    uint64 // changes up to this revision are not sent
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
		var missed []*watchEvent
		for _, c := range t.changesAfter(w.after) {
			if w.keys.contains(c.key) {
				missed = append(missed, &watchEvent{change: c})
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
