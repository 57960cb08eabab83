package registry

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/registry/rest"
)

// ValidateRequests adds a rule that depends on who asks. It runs on creates, with a nil old, and
// on updates, once the kind's own rules have passed. Call it from Kind.Routes.
func (s *Storage[T]) ValidateRequests(rule func(ctx context.Context, obj, old T) field.ErrorList) {
	s.CreateStrategy = createWithRule[T]{s.CreateStrategy, rule}
	s.UpdateStrategy = updateWithRule[T]{s.UpdateStrategy, rule}
}

type createWithRule[T Object] struct {
	rest.RESTCreateStrategy
	rule func(ctx context.Context, obj, old T) field.ErrorList
}

func (s createWithRule[T]) Validate(ctx context.Context, obj runtime.Object) field.ErrorList {
	if errs := s.RESTCreateStrategy.Validate(ctx, obj); len(errs) > 0 {
		return errs
	}
	var none T
	return s.rule(ctx, obj.(T), none)
}

type updateWithRule[T Object] struct {
	rest.RESTUpdateStrategy
	rule func(ctx context.Context, obj, old T) field.ErrorList
}

func (s updateWithRule[T]) ValidateUpdate(ctx context.Context, obj, old runtime.Object) field.ErrorList {
	if errs := s.RESTUpdateStrategy.ValidateUpdate(ctx, obj, old); len(errs) > 0 {
		return errs
	}
	return s.rule(ctx, obj.(T), old.(T))
}
