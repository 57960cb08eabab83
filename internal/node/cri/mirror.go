//go:build linux

package cri

import (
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

// newMirror calls changed after each change. It does nothing until it is run.
func newMirror[T object](client cache.Getter, resource, namespace string, selector fields.Selector, empty T, changed func()) mirror[T] {
	m := mirror[T]{filled: make(chan struct{}), store: cache.NewStore(cache.MetaNamespaceKeyFunc, cache.WithTransformer(func(obj any) (any, error) {
		obj.(metav1.Object).SetManagedFields(nil) // an update without them keeps them
		return obj, nil
	}))}
	fill := sync.OnceFunc(func() { close(m.filled) })
	m.Reflector = cache.NewReflectorWithOptions(cache.NewListWatchFromClient(client, resource, namespace, selector), empty,
		tellingStore{m.store, func() { fill(); changed() }}, cache.ReflectorOptions{Name: resource, Backoff: new(reconnect)})
	return m
}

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
