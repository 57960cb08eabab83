package registry

import (
	"reflect"

	"k8s.io/apimachinery/pkg/runtime"
)

// A Cache lets the server read built-in objects without a request or a copy. Nobody may change
// what it returns. Use it through Get and List.
type Cache interface {
	Get(goType reflect.Type, namespace, name string) runtime.Object
	List(goType reflect.Type, namespace string) []runtime.Object
}

// Get returns a stored object. The namespace of a cluster-scoped one is "".
func Get[T Object](cache Cache, namespace, name string) (obj T, found bool) {
	obj, found = cache.Get(reflect.TypeFor[T](), namespace, name).(T)
	return obj, found
}

// List returns the stored objects of one namespace, or of all for "", sorted by namespace and name.
func List[T Object](cache Cache, namespace string) []T {
	stored := cache.List(reflect.TypeFor[T](), namespace)
	objects := make([]T, len(stored))
	for i, obj := range stored {
		objects[i] = obj.(T)
	}
	return objects
}
