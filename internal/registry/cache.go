package registry

import (
	"context"
	"fmt"
	"reflect"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/endpoints/request"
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

// Ensure creates those of the objects that do not exist, with defaults and validation but no admission.
func (s *Storage[T]) Ensure(ctx context.Context, objects ...T) error {
	var creates errgroup.Group // all at once, to share a commit
	for _, obj := range objects {
		if _, found := Get[T](s.Env.Cache, obj.GetNamespace(), obj.GetName()); found {
			continue
		}
		creates.Go(func() error {
			obj = clone(obj)
			s.Env.Scheme.Default(obj)
			_, err := s.Create(request.WithNamespace(ctx, obj.GetNamespace()), obj, nil, &metav1.CreateOptions{})
			if err != nil && !apierrors.IsAlreadyExists(err) { // another replica may be starting too
				return fmt.Errorf("creating the %s %s: %w", kindName[T](), obj.GetName(), err)
			}
			return nil
		})
	}
	return creates.Wait()
}
