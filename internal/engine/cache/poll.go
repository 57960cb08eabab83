package cache

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/pager"

	"github.com/setpoint/setpoint/internal/engine/apiclient"
	"github.com/setpoint/setpoint/internal/engine/object"
)

// An aggregated server may serve a kind that cannot be watched. Its metadata is listed again and again instead.
const (
	pollPeriod = 30 * time.Second
	// pollRest is the least time between two lists, however often a write or a failed check asks for one.
	pollRest = time.Second
)

// poll keeps a table nearly current until ctx ends.
func (c *Cache) poll(ctx context.Context, t *Table) {
	for logged := false; ; {
		err := c.pollOnce(ctx, t)
		if err != nil && !logged && ctx.Err() == nil {
			c.Log.Warn("Cannot list a resource that has no watch", "resource", t.resource.String(), "err", err)
		}
		logged = err != nil
		select {
		case <-time.After(pollRest):
		case <-ctx.Done():
			return
		}
		select {
		case <-time.After(pollPeriod - pollRest):
		case <-t.stale:
		case <-ctx.Done():
			return
		}
	}
}

// pollOnce lifts the fences that stood when the list began. It does not go by versions, which such a kind may lack.
func (c *Cache) pollOnce(ctx context.Context, t *Table) error {
	shown := t.standingFences()
	ctx, cancel := context.WithTimeout(ctx, apiclient.RequestTimeout)
	defer cancel()
	list, _, err := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return c.Client.List(ctx, t.collection(), true, options)
	}).List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	items, err := meta.ExtractListWithAlloc(list)
	if err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.retired {
		return nil
	}
	for _, f := range shown {
		f.shown = func(object.Object, uint64) bool { return true }
	}
	t.replaceLocked(asObjects(items), 0)
	return nil
}
