package control

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/pager"
)

// An aggregated server may serve a kind that cannot be watched. Its metadata is listed again and again instead.
const (
	pollPeriod = 30 * time.Second
	// pollRest is the least time between two lists, however often a write or a failed check asks for one.
	pollRest = time.Second
)

// poll keeps a table nearly current until ctx ends.
func (c *cache) poll(ctx context.Context, t *table) {
	for told := false; ; {
		err := c.pollOnce(ctx, t)
		if err != nil && !told && ctx.Err() == nil {
			c.log.Warn("Cannot list a resource that has no watch", "resource", t.resource.String(), "err", err)
		}
		told = err != nil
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
func (c *cache) pollOnce(ctx context.Context, t *table) error {
	shown := t.standingFences()
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	list, _, err := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return c.client.list(ctx, t.resource, true, options)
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
		f.shown = func(Object, uint64) bool { return true }
	}
	t.reset(asObjects(items), 0)
	return nil
}

func (t *table) standingFences() (all []*fence) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, fences := range t.fences {
		all = append(all, fences...)
	}
	return all
}
