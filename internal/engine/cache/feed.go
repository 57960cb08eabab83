package cache

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"

	"github.com/setpoint/setpoint/internal/engine/object"
)

// follow keeps a table current until ctx ends. Without newObject it may hold just metadata.
func (c *Cache) follow(ctx context.Context, t *Table, newObject func() object.Object) {
	if c.Local != nil && t.namespace == metav1.NamespaceAll {
		t.refresh = func(ctx context.Context) error { return c.refreshLocal(ctx, t) }
		if stop, ok := c.Local(t.resource.GroupResource(), storeSubscriber{t}); ok {
			t.inProcess.Store(!c.LocalLags)
			<-ctx.Done()
			stop()
			return
		}
	}
	metadataOnly := newObject == nil
	var sample object.Object = &metav1.PartialObjectMetadata{}
	if !metadataOnly {
		sample = newObject()
	}
	list := func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return c.Client.List(ctx, t.collection(), metadataOnly, options)
	}
	changes := func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
		return c.Client.Watch(ctx, t.collection(), metadataOnly, options)
	}
	if !metadataOnly && !object.IsBuiltIn(sample) {
		custom := customSource{c.Client, t, newObject}
		list, changes, sample = custom.list, custom.watch, nil // an Undecodable has another type than the rest
	}
	t.refresh = func(ctx context.Context) error { return c.refreshWatched(ctx, t, list, metadataOnly) }
	var latest watch.Interface // the reflector leaves a watch open if its initial state is refused
	stopWatch := func() {
		if latest != nil {
			latest.Stop()
		}
	}
	defer stopWatch()
	// The reflector would accept an older state, which may lack the writes of an earlier leader.
	source := &toolscache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			options.ResourceVersion = ""
			return list(ctx, options)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			if options.SendInitialEvents != nil {
				options.ResourceVersion = ""
			}
			stopWatch()
			next, err := changes(ctx, options)
			latest = next
			return next, err
		},
	}
	named := toolscache.ReflectorOptions{Name: t.resource.String()}
	toolscache.NewReflectorWithOptions(source, sample, reflectorStore{t}, named).RunWithContext(ctx)
}

// A storeSubscriber lets the in-process store fill a table.
type storeSubscriber struct{ table *Table }

func (s storeSubscriber) Reset(objects []runtime.Object, revision uint64) {
	s.table.replace(asObjects(objects), revision)
}

func (s storeSubscriber) Put(obj runtime.Object, revision uint64) {
	s.table.put(obj.(object.Object), revision)
}

func (s storeSubscriber) Remove(obj runtime.Object, revision uint64) {
	s.table.remove(obj.(object.Object), revision)
}

// asObjects converts a slice whose items are all Objects.
func asObjects[T any](items []T) []object.Object {
	objects := make([]object.Object, len(items))
	for i, item := range items {
		objects[i] = any(item).(object.Object)
	}
	return objects
}

// A reflectorStore lets client-go's reflector fill a table.
type reflectorStore struct{ table *Table }

func (s reflectorStore) Add(item any) error { return s.Update(item) }

func (s reflectorStore) Update(item any) error {
	obj := item.(object.Object)
	s.table.put(obj, object.RevisionOf(obj))
	return nil
}

func (s reflectorStore) Delete(item any) error {
	obj := item.(object.Object)
	s.table.remove(obj, object.RevisionOf(obj))
	return nil
}

func (s reflectorStore) Replace(items []any, resourceVersion string) error {
	return s.table.relisted(asObjects(items), object.ParseRevision(resourceVersion))
}

func (s reflectorStore) Resync() error { return nil }
