//go:build linux

package cri

import (
	"context"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"
)

type object interface {
	runtime.Object
	metav1.Object
}

// reconnect is the reflectors' back-off. With client-go's default, a node would route to deleted Pods for up to a
// minute after the API server is back.
var reconnect = wait.Backoff{Duration: 100 * time.Millisecond, Factor: 2, Jitter: 0.5, Steps: 4, Cap: time.Second}

// An objectCache is a reflector with its store. It is safe for concurrent use.
type objectCache[T object] struct {
	store cache.Store
	*cache.Reflector
	// synced is closed once the first list is in the store.
	synced chan struct{}
}

// newObjectCache returns a cache that calls changed after each change, from the reflector's goroutine. The caller must
// run the reflector. If check is not nil, a list is accepted only if check passes after it, and is otherwise repeated.
func newObjectCache[T object](
	client cache.Getter, resource, namespace string, selector fields.Selector, empty T, changed func(), check func() error,
) objectCache[T] {
	// Dropping managedFields saves memory, and an update without them leaves them as they are.
	dropManagedFields := cache.WithTransformer(func(obj any) (any, error) {
		obj.(metav1.Object).SetManagedFields(nil)
		return obj, nil
	})
	c := objectCache[T]{synced: make(chan struct{}), store: cache.NewStore(cache.MetaNamespaceKeyFunc, dropManagedFields)}
	markSynced := sync.OnceFunc(func() { close(c.synced) })
	requests := cache.NewListWatchFromClient(client, resource, namespace, selector)
	var source cache.ListerWatcher = requests
	if check != nil {
		source = checkedListWatch{requests, check}
	}
	c.Reflector = cache.NewReflectorWithOptions(source, empty,
		notifyingStore{c.store, func() { markSynced(); changed() }},
		cache.ReflectorOptions{Name: resource, Backoff: new(reconnect)})
	return c
}

// A checkedListWatch runs a check after each list, and fails the list if the check fails.
type checkedListWatch struct {
	*cache.ListWatch
	check func() error
}

func (s checkedListWatch) ListWithContext(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
	list, err := s.ListWatch.ListWithContext(ctx, options)
	if err != nil {
		return nil, err
	}
	return list, s.check()
}

// IsWatchListSemanticsUnSupported keeps a reflector from getting its list by a watch, which would bypass the check.
func (checkedListWatch) IsWatchListSemanticsUnSupported() bool { return true }

func (c objectCache[T]) hasSynced() bool {
	select {
	case <-c.synced:
		return true
	default:
		return false
	}
}

// A notifyingStore calls notify after each write, when the store's lock has been released.
type notifyingStore struct {
	cache.Store
	notify func()
}

func (s notifyingStore) Add(obj any) error    { defer s.notify(); return s.Store.Add(obj) }
func (s notifyingStore) Update(obj any) error { defer s.notify(); return s.Store.Update(obj) }
func (s notifyingStore) Delete(obj any) error { defer s.notify(); return s.Store.Delete(obj) }

func (s notifyingStore) Replace(all []any, version string) error {
	defer s.notify()
	return s.Store.Replace(all, version)
}

// get returns the object with the key NAMESPACE/NAME, or NAME if it has no namespace.
func (c objectCache[T]) get(key string) (obj T, found bool) {
	item, _, _ := c.store.GetByKey(key)
	obj, found = item.(T)
	return obj, found
}

// list returns all objects, sorted by key.
func (c objectCache[T]) list() (objects []T) {
	for _, key := range slices.Sorted(slices.Values(c.store.ListKeys())) {
		if obj, found := c.get(key); found {
			objects = append(objects, obj)
		}
	}
	return objects
}
