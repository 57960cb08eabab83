package registry

import (
	"context"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/registry/rest"
)

// A Review is the route of an Unstored resource such as TokenReview: a create returns what was sent, with the answer
// in its status.
type Review[T Object] struct {
	Namespaced bool
	// Validate is optional.
	Validate func(ctx context.Context, review T) error
	Answer   func(ctx context.Context, review T)
}

// New implements rest.Storage.
func (Review[T]) New() runtime.Object { return newObject[T]() }

// Destroy implements rest.Storage.
func (Review[T]) Destroy() {}

// NamespaceScoped implements rest.Scoper.
func (r Review[T]) NamespaceScoped() bool { return r.Namespaced }

// GetSingularName implements rest.SingularNameProvider.
func (Review[T]) GetSingularName() string { return strings.ToLower(kindName[T]()) }

// Create implements rest.Creater.
func (r Review[T]) Create(
	ctx context.Context, obj runtime.Object, admit rest.ValidateObjectFunc, _ *metav1.CreateOptions,
) (runtime.Object, error) {
	review := obj.(T)
	if r.Validate != nil {
		if err := r.Validate(ctx, review); err != nil {
			return nil, err
		}
	}
	if err := admit(ctx, clone(review)); err != nil {
		return nil, err
	}
	r.Answer(ctx, review)
	return review, nil
}
