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

// reconnect is far shorter than client-go's own, which has a node route to Pods that are gone for up to a minute after
// the API server is back.
var reconnect = wait.Backoff{Duration: 100 * time.Millisecond, Factor: 2, Jitter: 0.5, Steps: 4, Cap: time.Second}

// A mirror holds the objects that a watch has told of.
type mirror[T object] struct {
	store cache.Store
	*cache.Reflector
	// filled is closed after the first list.
	filled chan struct{}
}

// newMirror calls changed after each change. It does nothing until it is run. It takes a list only if the
// optional check then passes, and otherwise lists again.
func newMirror[T object](client cache.Getter, resource, namespace string, selector fields.Selector, empty T, changed func(), check func() error) mirror[T] {
	m := mirror[T]{filled: make(chan struct{}), store: cache.NewStore(cache.MetaNamespaceKeyFunc, cache.WithTransformer(func(obj any) (any, error) {
		obj.(metav1.Object).SetManagedFields(nil) // an update without them keeps them
		return obj, nil
	}))}
	fill := sync.OnceFunc(func() { close(m.filled) })
	requests := cache.NewListWatchFromClient(client, resource, namespace, selector)
	var source cache.ListerWatcher = requests
	if check != nil {
		source = checkedSource{requests, check}
	}
	m.Reflector = cache.NewReflectorWithOptions(source, empty,
		tellingStore{m.store, func() { fill(); changed() }}, cache.ReflectorOptions{Name: resource, Backoff: new(reconnect)})
	return m
}

// A checkedSource fails a list after which its check fails.
type checkedSource struct {
	*cache.ListWatch
	check func() error
}

func (s checkedSource) ListWithContext(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
	list, err := s.ListWatch.ListWithContext(ctx, options)
	if err != nil {
		return nil, err
	}
	return list, s.check()
}

// IsWatchListSemanticsUnSupported keeps a reflector from getting its list by a watch, which would bypass the check.
func (checkedSource) IsWatchListSemanticsUnSupported() bool { return true }

func (m mirror[T]) isFilled() bool {
	select {
	case <-m.filled:
		return true
	default:
		return false
	}
}

// A tellingStore calls a function after each write.
type tellingStore struct {
	cache.Store
	tell func()
}

func (s tellingStore) Add(obj any) error    { defer s.tell(); return s.Store.Add(obj) }
func (s tellingStore) Update(obj any) error { defer s.tell(); return s.Store.Update(obj) }
func (s tellingStore) Delete(obj any) error { defer s.tell(); return s.Store.Delete(obj) }

func (s tellingStore) Replace(all []any, version string) error {
	defer s.tell()
	return s.Store.Replace(all, version)
}

// get takes NAMESPACE/NAME, or NAME.
func (m mirror[T]) get(key string) (obj T, found bool) {
	item, _, _ := m.store.GetByKey(key)
	obj, found = item.(T)
	return obj, found
}

// all returns them in the order of their keys.
func (m mirror[T]) all() (objects []T) {
	for _, key := range slices.Sorted(slices.Values(m.store.ListKeys())) {
		if obj, found := m.get(key); found {
			objects = append(objects, obj)
		}
	}
	return objects
}
