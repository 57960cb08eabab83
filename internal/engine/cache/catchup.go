package cache

import (
	"context"
	"errors"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/pager"

	"github.com/setpoint/setpoint/internal/base/backoff"
	"github.com/setpoint/setpoint/internal/engine/apiclient"
	"github.com/setpoint/setpoint/internal/engine/object"
)

// A standby's cache is warm, but nothing says how far its watches are behind, and a plan that misses the last leader's
// writes would repeat them. So a new leader first brings each table up to date with the server.

// slowestCatchUp is the longest pause between two tries.
const slowestCatchUp = time.Second

// CatchUp returns a function that starts to bring a table up to date, once for each table. The channel that it returns
// is closed when the table shows all that was stored before this call.
func (c *Cache) CatchUp(ctx context.Context, running *sync.WaitGroup) func(*Table) <-chan struct{} {
	var mu sync.Mutex
	begun := map[*Table]chan struct{}{}
	return func(t *Table) <-chan struct{} {
		mu.Lock()
		defer mu.Unlock()
		if begun[t] == nil {
			done := make(chan struct{})
			begun[t] = done
			running.Go(func() {
				if c.catchUp(ctx, t) {
					close(done)
				}
			})
		}
		return begun[t]
	}
}

// catchUp tries until it succeeds, or returns false once the context has ended.
func (c *Cache) catchUp(ctx context.Context, t *Table) bool {
	select {
	case <-t.synced:
	case <-ctx.Done():
		return false
	}
	for tries := 0; t.refresh != nil && !t.IsRetired(); tries++ {
		pause := backoff.Delay(slowestCatchUp/64, slowestCatchUp, tries)
		limited, cancel := context.WithTimeout(ctx, apiclient.RequestTimeout)
		err := t.refresh(limited)
		cancel()
		if err == nil {
			break
		}
		if pause == slowestCatchUp/2 && ctx.Err() == nil {
			c.Log.Warn("Cannot catch up with the server, so those that read this resource wait",
				"resource", t.resource.String(), "err", err)
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return false
		}
	}
	return true
}

// refreshWatched lists whole objects only if the table turns out to be behind. A busy resource proves to be current by
// its next event, and a quiet one by a list of its metadata.
func (c *Cache) refreshWatched(ctx context.Context, t *Table, listWhole pager.ListPageFunc, metadataOnly bool) error {
	if !metadataOnly {
		if current, err := c.isCurrent(ctx, t); current || err != nil {
			return err
		}
	}
	list, _, err := pager.New(listWhole).List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	items, err := meta.ExtractListWithAlloc(list)
	if err == nil {
		t.skipTo(asObjects(items), object.ParseRevision(list.(metav1.ListInterface).GetResourceVersion()))
	}
	return err
}

func (c *Cache) isCurrent(ctx context.Context, t *Table) (bool, error) {
	versions := map[object.Key]string{}
	for options := (metav1.ListOptions{Limit: apiclient.PageSize}); ; {
		answer, err := c.Client.List(ctx, t.collection(), true, options)
		if err != nil {
			return false, err
		}
		page := answer.(*metav1.PartialObjectMetadataList)
		for i := range page.Items {
			versions[object.KeyOf(&page.Items[i])] = page.Items[i].ResourceVersion
		}
		revision := object.ParseRevision(page.ResourceVersion)
		options.Continue = page.Continue
		if options.Continue == "" {
			return t.confirm(versions, revision), nil
		}
		if t.hasReached(revision) {
			return true, nil
		}
	}
}

func (t *Table) hasReached(revision uint64) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.reached(revision)
}

// reached is false for a server whose versions are not numbers.
func (t *Table) reached(revision uint64) bool { return revision != 0 && t.revision >= revision }

// confirm reports whether the table has reached a revision. It has also if it holds exactly the versions that the
// server had then.
func (t *Table) confirm(versions map[object.Key]string, revision uint64) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.reached(revision) {
		return true
	}
	if len(versions) != len(t.objects) {
		return false
	}
	for key, obj := range t.objects {
		if versions[key] != obj.GetResourceVersion() {
			return false
		}
	}
	// Objects may have come and gone, and their events may still be on the way.
	t.revision, t.caughtUpTo = revision, revision
	t.liftAllFences()
	return true
}

// skipTo replaces the table's objects ahead of its watch, unless the watch has got further meanwhile.
func (t *Table) skipTo(objects []object.Object, revision uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.reached(revision) && !t.retired {
		t.caughtUpTo = revision
		t.replaceLocked(objects, revision)
	}
}

var errListTooOld = errors.New("the list is older than the cache")

// relisted is replace for the list that precedes a watch. It refuses one that a catch-up has overtaken, but
// only once: the next is fresh, and if that is older too, the cluster has been restored from a backup.
func (t *Table) relisted(objects []object.Object, revision uint64) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	overtaken := revision < t.caughtUpTo
	t.caughtUpTo = 0
	if overtaken {
		return errListTooOld
	}
	t.replaceLocked(objects, revision)
	return nil
}

// refreshLocal relies on the server, which brings its store up to date before it answers anything.
func (c *Cache) refreshLocal(ctx context.Context, t *Table) (err error) {
	if c.LocalLags {
		_, err = c.Client.List(ctx, t.collection(), true, metav1.ListOptions{Limit: 1})
	}
	return err
}
