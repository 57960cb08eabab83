package apiserver

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/storage"

	"github.com/setpoint/setpoint/internal/apiserver/extension"
	"github.com/setpoint/setpoint/internal/storage/store"
)

// A Write is one that has changed the store. Two writes of one object can be told out of order.
type Write struct {
	Resource    schema.GroupResource
	Subresource string
	// User is the name of whoever asked for it.
	User string
	// Object is the result, or the last state of one that is Removed. It is only lent.
	Object  runtime.Object
	Removed bool
}

// observedStorage tells of each write before its request is answered.
type observedStorage struct {
	*store.Resource
	resource schema.GroupResource
	observe  func(Write)
}

func (s observedStorage) tell(ctx context.Context, out runtime.Object, removed bool, err error) error {
	if err != nil || out == nil {
		return err
	}
	write := Write{Resource: s.resource, User: user.APIServerUser, Object: out, Removed: removed}
	if kinds, _, _ := extension.LoadTypes().Scheme.ObjectKinds(out); len(kinds) > 0 && kinds[0].Version == runtime.APIVersionInternal {
		// Definitions and APIServices are held in a form that has no JSON names.
		if write.Object, err = extension.LoadTypes().Scheme.ConvertToVersion(out, s.resource.WithVersion("v1").GroupVersion()); err != nil {
			return err
		}
	}
	if asker, known := request.UserFrom(ctx); known {
		write.User = asker.GetName()
	}
	if info, known := request.RequestInfoFrom(ctx); known {
		write.Subresource = info.Subresource
	}
	s.observe(write)
	return nil
}

func (s observedStorage) Create(ctx context.Context, key string, obj, out runtime.Object, ttl uint64) error {
	return s.tell(ctx, out, false, s.Resource.Create(ctx, key, obj, out, ttl))
}

func (s observedStorage) GuaranteedUpdate(ctx context.Context, key string, out runtime.Object, ignoreNotFound bool,
	preconditions *storage.Preconditions, tryUpdate storage.UpdateFunc, guess runtime.Object,
) error {
	var before uint64
	err := s.Resource.GuaranteedUpdate(ctx, key, out, ignoreNotFound, preconditions,
		func(existing runtime.Object, about storage.ResponseMeta) (runtime.Object, *uint64, error) {
			before = about.ResourceVersion
			return tryUpdate(existing, about)
		}, guess)
	if after, _ := s.Versioner().ObjectResourceVersion(out); after == before {
		return err
	}
	return s.tell(ctx, out, false, err)
}

func (s observedStorage) Delete(ctx context.Context, key string, out runtime.Object, preconditions *storage.Preconditions,
	validate storage.ValidateObjectFunc, guess runtime.Object, options storage.DeleteOptions,
) error {
	return s.tell(ctx, out, true, s.Resource.Delete(ctx, key, out, preconditions, validate, guess, options))
}

func (s observedStorage) Swap(ctx context.Context, key string, old, next runtime.Object, ttl uint64) (runtime.Object, error) {
	stored, err := s.Resource.Swap(ctx, key, old, next, ttl)
	if stored == old {
		return stored, err
	}
	return stored, s.tell(ctx, stored, next == nil, err)
}
