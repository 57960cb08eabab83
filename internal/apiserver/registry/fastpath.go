package registry

import (
	"context"
	"errors"
	"reflect"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	genericregistry "k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/storage"
	storageerrors "k8s.io/apiserver/pkg/storage/errors"

	"github.com/setpoint/setpoint/internal/api/objectwalk"
)

// NoCopyStorage reads and writes objects without copying them. store.Resource implements it.
type NoCopyStorage interface {
	GetNoCopy(key string) (runtime.Object, error)
	CompareAndSwap(ctx context.Context, key string, old, next runtime.Object, ttl uint64) (runtime.Object, error)
}

// ErrNoFastPath says that a write needs the library's handler, and that nothing has been stored.
var ErrNoFastPath = errors.New("the write cannot take the fast path")

// FastPath makes plain writes under the same rules as the library's generic store, which copies an object up to five
// times for each. The store takes over the objects that are passed in. Those that are returned, or passed to callbacks
// as old, are the store's own and must not be changed.
type FastPath struct {
	rules *genericregistry.Store
	env   *Env
	NoCopyStorage
}

// FastPathFor returns the fast path of a route, if its kind has one. The subresource is "" or "status".
func FastPathFor(routes Routes, path, subresource string) (FastPath, bool) {
	kind, ok := routes[path].(interface{ fastPath() (FastPath, bool) })
	if !ok {
		return FastPath{}, false
	}
	p, ok := kind.fastPath()
	if subresource != "" {
		part, isPart := routes[path+"/"+subresource].(*partRoute)
		ok = ok && isPart && subresource == "status"
		if ok {
			p.rules = part.store
		}
	}
	return p, ok
}

func (s *Storage[T]) fastPath() (FastPath, bool) {
	noCopy, ok := s.Storage.Storage.(NoCopyStorage)
	return FastPath{s.Store, s.Env, noCopy}, ok && s.kind.FastPath
}

// Create stores an object that has a name. It calls admit after validation, just before the write.
func (p FastPath) Create(ctx context.Context, obj Object, admit func() error) (runtime.Object, error) {
	rest.FillObjectMetaSystemFields(obj)
	if err := rest.BeforeCreate(p.rules.CreateStrategy, ctx, obj); err != nil {
		return nil, err
	}
	if err := admit(); err != nil {
		return nil, err
	}
	key, err := p.rules.KeyFunc(ctx, obj.GetName())
	if err != nil {
		return nil, err
	}
	stored, err := p.CompareAndSwap(ctx, key, nil, obj, p.ttl(obj))
	if storage.IsConflict(err) {
		err = rest.CheckGeneratedNameError(ctx, p.rules.CreateStrategy,
			apierrors.NewAlreadyExists(p.rules.DefaultQualifiedResource, obj.GetName()), obj)
	}
	return stored, err
}

func (p FastPath) ttl(obj runtime.Object) (seconds uint64) {
	if p.rules.TTLFunc != nil {
		seconds, _ = p.rules.TTLFunc(obj, 0, false) // a Kind's is a constant
	}
	return seconds
}

// Clone copies all of an object but its managedFields, which are large, and only ever replaced as a whole.
func Clone(obj Object) Object {
	entries := obj.GetManagedFields()
	if len(entries) == 0 {
		return clone(obj)
	}
	bare := objectwalk.ShallowCopy(obj)
	bare.SetManagedFields(nil)
	copied := clone(bare)
	copied.SetManagedFields(entries)
	return copied
}

// Current returns the stored object, or nil.
func (p FastPath) Current(ctx context.Context, name string) Object {
	key, _ := p.rules.KeyFunc(ctx, name) // nothing is stored under a bad name
	stored, _ := p.GetNoCopy(key)        // the write meets the error again
	obj, _ := stored.(Object)
	return obj
}

// retry calls attempt with the stored object until no other write comes between.
func (p FastPath) retry(
	ctx context.Context, name string, attempt func(key string, old Object) (runtime.Object, error),
) (runtime.Object, error) {
	key, err := p.rules.KeyFunc(ctx, name)
	if err != nil {
		return nil, err
	}
	for ctx.Err() == nil {
		old, err := p.GetNoCopy(key)
		if err != nil {
			return nil, err
		} else if old == nil {
			return nil, apierrors.NewNotFound(p.rules.DefaultQualifiedResource, name)
		}
		if result, err := attempt(key, old.(Object)); !storage.IsConflict(err) {
			return result, err
		}
	}
	return nil, ctx.Err()
}

// Update stores what next makes of the current object, which must have a resource version. It never creates one.
func (p FastPath) Update(
	ctx context.Context, name string, next func(old Object) (Object, error), admit func() error,
) (runtime.Object, error) {
	return p.retry(ctx, name, func(key string, old Object) (runtime.Object, error) {
		obj, err := next(old)
		if err != nil {
			return nil, err
		}
		if obj.GetResourceVersion() != "" && obj.GetResourceVersion() != old.GetResourceVersion() {
			return nil, p.Conflict(name)
		}
		obj.SetResourceVersion(old.GetResourceVersion())
		if err := rest.BeforeUpdate(p.rules.UpdateStrategy, ctx, obj, old); err != nil {
			return nil, err
		}
		keepTimesIfUnchanged(obj, old)
		if err := admit(); err != nil {
			return nil, err
		}
		if genericregistry.ShouldDeleteDuringUpdate(ctx, key, obj, old) {
			_, err := p.CompareAndSwap(ctx, key, old, nil, 0)
			return obj, err
		}
		return p.CompareAndSwap(ctx, key, old, obj, p.ttl(obj))
	})
}

// Conflict is the answer to an update of a version that is no longer current.
func (p FastPath) Conflict(name string) error {
	return apierrors.NewConflict(p.rules.DefaultQualifiedResource, name, errors.New(genericregistry.OptimisticLockErrorMsg))
}

// keepTimesIfUnchanged lets an update be no change if all that is left of it is the time in managedFields.
func keepTimesIfUnchanged(obj, old Object) {
	entries := obj.GetManagedFields()
	if !objectwalk.DifferOnlyInTimes(entries, old.GetManagedFields()) {
		return
	}
	obj.SetManagedFields(old.GetManagedFields())
	if !objectwalk.EqualValues(reflect.ValueOf(obj), reflect.ValueOf(old)) {
		obj.SetManagedFields(entries)
	}
}

// Delete handles the deletions that involve no finalizer, and returns ErrNoFastPath for others.
func (p FastPath) Delete(
	ctx context.Context, name string, options *metav1.DeleteOptions, admit func(old Object) error,
) (runtime.Object, error) {
	if !p.deletesInBackground(ctx, options) {
		return nil, ErrNoFastPath
	}
	return p.retry(ctx, name, func(key string, old Object) (runtime.Object, error) {
		if len(old.GetFinalizers()) > 0 {
			return nil, ErrNoFastPath
		}
		marked := objectwalk.ShallowCopy(old)
		graceful, pending, err := rest.BeforeDelete(p.rules.DeleteStrategy, ctx, marked, options)
		if err != nil || pending {
			return old, err
		}
		if graceful {
			if err := admit(old); err != nil {
				return nil, err
			}
			stored, err := p.CompareAndSwap(ctx, key, old, marked, 0)
			if err != nil || *options.GracePeriodSeconds > 0 {
				return stored, err
			}
			if old.GetDeletionTimestamp() == nil {
				ctx = context.WithoutCancel(ctx)
				linger(p.env)
			}
			return p.finishDeletion(ctx, stored.(Object), admit)
		}
		if err := admit(old); err != nil {
			return nil, err
		}
		return p.CompareAndSwap(ctx, key, old, nil, 0)
	})
}

func (p FastPath) deletesInBackground(ctx context.Context, options *metav1.DeleteOptions) bool {
	if options.OrphanDependents != nil || len(options.DryRun) > 0 { // it is still served
		return false
	}
	if options.PropagationPolicy != nil {
		return *options.PropagationPolicy == metav1.DeletePropagationBackground
	}
	return p.rules.DeleteStrategy.(rest.GarbageCollectionDeleteStrategy).DefaultGarbageCollectionPolicy(ctx) != rest.OrphanDependents
}

// finishDeletion removes an object whose grace period has been set to 0, unless somebody else is quicker.
func (p FastPath) finishDeletion(ctx context.Context, marked Object, admit func(old Object) error) (runtime.Object, error) {
	last, err := p.retry(ctx, marked.GetName(), func(key string, old Object) (runtime.Object, error) {
		if old.GetUID() != marked.GetUID() {
			return marked, nil
		}
		if err := admit(old); err != nil {
			return nil, err
		}
		return p.CompareAndSwap(ctx, key, old, nil, 0)
	})
	if apierrors.IsNotFound(err) {
		return marked, nil
	}
	return last, err
}

func (s *Storage[T]) editOnFastPath(
	ctx context.Context, name string, preconditions *storage.Preconditions, change func(T) error,
) (T, error) {
	p, _ := s.fastPath()
	stored, err := p.retry(ctx, name, func(key string, old Object) (runtime.Object, error) {
		if err := preconditions.Check(key, old); err != nil {
			return nil, storageerrors.InterpretUpdateError(err, s.DefaultQualifiedResource, name)
		}
		edited := Clone(old).(T)
		if err := change(edited); err != nil {
			return nil, err
		}
		return p.CompareAndSwap(ctx, key, old, edited, 0)
	})
	if err != nil {
		return newObject[T](), err
	}
	return stored.(T), nil
}
