package control

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"
)

// follow keeps a table current until ctx ends. Without newObject it may hold just metadata.
func (c *cache) follow(ctx context.Context, t *table, newObject func() Object) {
	if c.local != nil {
		t.refresh = func(ctx context.Context) error { return c.refreshLocal(ctx, t) }
		if stop, ok := c.local(t.resource.GroupResource(), localSink{t}); ok {
			t.direct.Store(!c.localLags)
			<-ctx.Done()
			stop()
			return
		}
	}
	metadataOnly := newObject == nil
	var sample Object = &metav1.PartialObjectMetadata{}
	if !metadataOnly {
		sample = newObject()
	}
	list := func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return c.client.list(ctx, t.resource, metadataOnly, options)
	}
	changes := func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
		return c.client.watch(ctx, t.resource, metadataOnly, options)
	}
	if !metadataOnly && !isBuiltIn(sample) {
		custom := customSource{c.client, t, newObject}
		list, changes, sample = custom.list, custom.watch, nil // a misfit has another type than the rest
	}
	t.refresh = func(ctx context.Context) error { return c.refreshWatched(ctx, t, list, metadataOnly) }
	var latest watch.Interface // the reflector leaves a watch open if its initial state is refused
	hangUp := func() {
		if latest != nil {
			latest.Stop()
		}
	}
	defer hangUp()
	// The reflector would be content with an older state, which may lack the writes of an earlier leader.
	source := &toolscache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			options.ResourceVersion = ""
			return list(ctx, options)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			if options.SendInitialEvents != nil {
				options.ResourceVersion = ""
			}
			hangUp()
			next, err := changes(ctx, options)
			latest = next
			return next, err
		},
	}
	toolscache.NewReflectorWithOptions(source, sample, reflectorStore{t}, toolscache.ReflectorOptions{Name: t.resource.String()}).RunWithContext(ctx)
}

// A localSink presents a table to the store.
type localSink struct{ table *table }

func (s localSink) Reset(objects []runtime.Object, revision uint64) {
	s.table.Reset(asObjects(objects), revision)
}

func (s localSink) Put(obj runtime.Object, revision uint64) { s.table.Put(obj.(Object), revision) }

func (s localSink) Remove(obj runtime.Object, revision uint64) {
	s.table.Remove(obj.(Object), revision)
}

func asObjects[T any](items []T) []Object {
	objects := make([]Object, len(items))
	for i, item := range items {
		objects[i] = any(item).(Object)
	}
	return objects
}

// A reflectorStore presents a table to client-go, whose interface is untyped.
type reflectorStore struct{ table *table }

func (s reflectorStore) Add(item any) error { return s.Update(item) }

func (s reflectorStore) Update(item any) error {
	obj := item.(Object)
	s.table.Put(obj, revisionOf(obj))
	return nil
}

func (s reflectorStore) Delete(item any) error {
	obj := item.(Object)
	s.table.Remove(obj, revisionOf(obj))
	return nil
}

func (s reflectorStore) Replace(items []any, resourceVersion string) error {
	return s.table.relisted(asObjects(items), parseRevision(resourceVersion))
}

func (s reflectorStore) Resync() error { return nil }
