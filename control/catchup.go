package control

import (
	"context"
	"errors"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/pager"
)

// A standby's cache is warm, but nothing says how far its watches are behind, and a plan that misses
// the last leader's writes would repeat them. So a term first brings each table up to the server's present.

// slowestCatchUp is the longest pause between two tries.
const slowestCatchUp = time.Second

// catchingUp returns a function whose channels close once a table shows all that was stored before this call.
func (c *cache) catchingUp(ctx context.Context, running *sync.WaitGroup) func(*table) <-chan struct{} {
	var mu sync.Mutex
	begun := map[*table]chan struct{}{}
	return func(t *table) <-chan struct{} {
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
func (c *cache) catchUp(ctx context.Context, t *table) bool {
	select {
	case <-t.synced:
	case <-ctx.Done():
		return false
	}
	for pause := slowestCatchUp / 64; t.refresh != nil && !t.isRetired(); pause = min(2*pause, slowestCatchUp) {
		limited, cancel := context.WithTimeout(ctx, requestTimeout)
		err := t.refresh(limited)
		cancel()
		if err == nil {
			break
		}
		if pause == slowestCatchUp/2 && ctx.Err() == nil {
			c.log.Warn("Cannot catch up with the server, so those that read this resource wait", "resource", t.resource.String(), "err", err)
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return false
		}
	}
	return true
}

// refreshWatched lists whole objects only if the table does turn out to be behind. A busy resource
// proves itself by its next event, and a quiet one by its metadata.
func (c *cache) refreshWatched(ctx context.Context, t *table, listWhole pager.ListPageFunc, metadataOnly bool) error {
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
		t.skipTo(asObjects(items), parseRevision(list.(metav1.ListInterface).GetResourceVersion()))
	}
	return err
}

func (c *cache) isCurrent(ctx context.Context, t *table) (bool, error) {
	versions := map[objectKey]string{}
	for options := (metav1.ListOptions{Limit: listPage}); ; {
		answer, err := c.client.list(ctx, t.resource, true, options)
		if err != nil {
			return false, err
		}
		page := answer.(*metav1.PartialObjectMetadataList)
		for i := range page.Items {
			versions[keyOf(&page.Items[i])] = page.Items[i].ResourceVersion
		}
		revision := parseRevision(page.ResourceVersion)
		if options.Continue = page.Continue; options.Continue == "" {
			return t.confirm(versions, revision), nil
		}
		if t.hasReached(revision) {
			return true, nil
		}
	}
}

func (t *table) hasReached(revision uint64) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.reached(revision)
}

// reached is false for a server whose versions are no numbers.
func (t *table) reached(revision uint64) bool { return revision != 0 && t.revision >= revision }

// confirm reports whether the table is at a revision, at which the server had these versions, or beyond it.
func (t *table) confirm(versions map[objectKey]string, revision uint64) bool {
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
	t.revision, t.skipped = revision, revision // objects may have come and gone, whose events are still on their way
	t.liftAllFences()
	return true
}

// skipTo overtakes the table's watch, unless that has got further meanwhile.
func (t *table) skipTo(objects []Object, revision uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.reached(revision) && !t.retired {
		t.skipped = revision
		t.reset(objects, revision)
	}
}

var errOvertaken = errors.New("the list is older than the cache")

// relisted is Reset for the list that precedes a watch. It refuses one that a catch-up has overtaken, but
// only once: the next is fresh, and if that is older too, the cluster has been restored from a backup.
func (t *table) relisted(objects []Object, revision uint64) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	overtaken := revision < t.skipped
	if t.skipped = 0; overtaken {
		return errOvertaken
	}
	t.reset(objects, revision)
	return nil
}

// refreshLocal relies on the server, which brings its store up to date before it answers anything.
func (c *cache) refreshLocal(ctx context.Context, t *table) (err error) {
	if c.localLags {
		_, err = c.client.list(ctx, t.resource, true, metav1.ListOptions{Limit: 1})
	}
	return err
}
