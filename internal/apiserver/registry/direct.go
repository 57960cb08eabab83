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

// A Swapper is storage that lends and takes objects without copying them: see store.Resource.
type Swapper interface {
	Lend(key string) (runtime.Object, error)
	Swap(ctx context.Context, key string, old, next runtime.Object, ttl uint64) (runtime.Object, error)
}

// ErrNotDirect says that a write needs the library's store, and that nothing has been stored.
var ErrNotDirect = errors.New("the write cannot be made directly")

// Direct makes plain writes under the same rules as the library's store, which copies an object up to five
// times for each. What it takes becomes the store's, and what it lends and returns is the store's.
type Direct struct {
	rules *genericregistry.Store
	Swapper
}

// DirectTo returns the way to write to a route directly, if its kind allows that. The subresource is "" or "status".
func DirectTo(routes Routes, path, subresource string) (Direct, bool) {
	kind, ok := routes[path].(interface{ direct() (Direct, bool) })
	if !ok {
		return Direct{}, false
	}
	d, ok := kind.direct()
	if subresource != "" {
		part, isPart := routes[path+"/"+subresource].(*partRoute)
		if ok = ok && isPart && subresource == "status"; ok {
			d.rules = part.store
		}
	}
	return d, ok
}

func (s *Storage[T]) direct() (Direct, bool) {
	swapper, ok := s.Storage.Storage.(Swapper)
	return Direct{s.Store, swapper}, ok && s.kind.Direct
}

// Create takes an object that has a name. Finish is the last to see it.
func (d Direct) Create(ctx context.Context, obj Object, finish func() error) (runtime.Object, error) {
	rest.FillObjectMetaSystemFields(obj)
	if err := rest.BeforeCreate(d.rules.CreateStrategy, ctx, obj); err != nil {
		return nil, err
	}
	if err := finish(); err != nil {
		return nil, err
	}
	key, err := d.rules.KeyFunc(ctx, obj.GetName())
	if err != nil {
		return nil, err
	}
	stored, err := d.Swap(ctx, key, nil, obj, d.ttl(obj))
	if storage.IsConflict(err) {
		err = rest.CheckGeneratedNameError(ctx, d.rules.CreateStrategy, apierrors.NewAlreadyExists(d.rules.DefaultQualifiedResource, obj.GetName()), obj)
	}
	return stored, err
}

func (d Direct) ttl(obj runtime.Object) (seconds uint64) {
	if d.rules.TTLFunc != nil {
		seconds, _ = d.rules.TTLFunc(obj, 0, false) // a Kind's is a constant
	}
	return seconds
}

// Clone copies all of an object but its managedFields, which are large, and only ever replaced as a whole.
func Clone(obj Object) Object {
	owners := obj.GetManagedFields()
	if len(owners) == 0 {
		return clone(obj)
	}
	bare := objectwalk.ShallowCopy(obj)
	bare.SetManagedFields(nil)
	copied := clone(bare)
	copied.SetManagedFields(owners)
	return copied
}

// Current returns the stored object, or nil.
func (d Direct) Current(ctx context.Context, name string) Object {
	key, _ := d.rules.KeyFunc(ctx, name) // nothing is stored under a bad name
	lent, _ := d.Lend(key)               // the write meets the error again
	obj, _ := lent.(Object)
	return obj
}

// retry calls attempt with the stored object until no other write comes between.
func (d Direct) retry(ctx context.Context, name string, attempt func(key string, old Object) (runtime.Object, error)) (runtime.Object, error) {
	key, err := d.rules.KeyFunc(ctx, name)
	if err != nil {
		return nil, err
	}
	for ctx.Err() == nil {
		old, err := d.Lend(key)
		if err != nil {
			return nil, err
		} else if old == nil {
			return nil, apierrors.NewNotFound(d.rules.DefaultQualifiedResource, name)
		}
		if result, err := attempt(key, old.(Object)); !storage.IsConflict(err) {
			return result, err
		}
	}
	return nil, ctx.Err()
}

// Update stores what next makes of the current object, which must have a resource version. It never creates one.
func (d Direct) Update(ctx context.Context, name string, next func(old Object) (Object, error), admit func() error) (runtime.Object, error) {
	return d.retry(ctx, name, func(key string, old Object) (runtime.Object, error) {
		obj, err := next(old)
		if err != nil {
			return nil, err
		}
		if obj.GetResourceVersion() != "" && obj.GetResourceVersion() != old.GetResourceVersion() {
			return nil, d.Conflict(name)
		}
		obj.SetResourceVersion(old.GetResourceVersion())
		if err := rest.BeforeUpdate(d.rules.UpdateStrategy, ctx, obj, old); err != nil {
			return nil, err
		}
		keepTimesIfUnchanged(obj, old)
		if err := admit(); err != nil {
			return nil, err
		}
		if genericregistry.ShouldDeleteDuringUpdate(ctx, key, obj, old) {
			_, err := d.Swap(ctx, key, old, nil, 0)
			return obj, err
		}
		return d.Swap(ctx, key, old, obj, d.ttl(obj))
	})
}

// Conflict is the answer to an update of a version that is no longer current.
func (d Direct) Conflict(name string) error {
	return apierrors.NewConflict(d.rules.DefaultQualifiedResource, name, errors.New(genericregistry.OptimisticLockErrorMsg))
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

// Delete takes the deletions that involve no finalizer.
func (d Direct) Delete(ctx context.Context, name string, options *metav1.DeleteOptions, admit func(old Object) error) (runtime.Object, error) {
	if !d.deletesInBackground(ctx, options) {
		return nil, ErrNotDirect
	}
	return d.retry(ctx, name, func(key string, old Object) (runtime.Object, error) {
		if len(old.GetFinalizers()) > 0 {
			return nil, ErrNotDirect
		}
		marked := objectwalk.ShallowCopy(old)
		graceful, pending, err := rest.BeforeDelete(d.rules.DeleteStrategy, ctx, marked, options)
		if err != nil || pending {
			return old, err
		}
		if graceful {
			if err := admit(old); err != nil {
				return nil, err
			}
			stored, err := d.Swap(ctx, key, old, marked, 0)
			if err != nil || *options.GracePeriodSeconds > 0 {
				return stored, err
			}
			return d.finishDeletion(ctx, stored.(Object), admit)
		}
		if err := admit(old); err != nil {
			return nil, err
		}
		return d.Swap(ctx, key, old, nil, 0)
	})
}

func (d Direct) deletesInBackground(ctx context.Context, options *metav1.DeleteOptions) bool {
	if options.OrphanDependents != nil || len(options.DryRun) > 0 { //nolint:staticcheck // it is still served
		return false
	}
	if options.PropagationPolicy != nil {
		return *options.PropagationPolicy == metav1.DeletePropagationBackground
	}
	return d.rules.DeleteStrategy.(rest.GarbageCollectionDeleteStrategy).DefaultGarbageCollectionPolicy(ctx) != rest.OrphanDependents
}

// finishDeletion removes an object whose grace period has been set to 0, unless somebody else is quicker.
func (d Direct) finishDeletion(ctx context.Context, marked Object, admit func(old Object) error) (runtime.Object, error) {
	last, err := d.retry(ctx, marked.GetName(), func(key string, old Object) (runtime.Object, error) {
		if old.GetUID() != marked.GetUID() {
			return marked, nil
		}
		if err := admit(old); err != nil {
			return nil, err
		}
		return d.Swap(ctx, key, old, nil, 0)
	})
	if apierrors.IsNotFound(err) {
		return marked, nil
	}
	return last, err
}

func (s *Storage[T]) editDirectly(ctx context.Context, name string, preconditions *storage.Preconditions, change func(T) error) (T, error) {
	d, _ := s.direct()
	stored, err := d.retry(ctx, name, func(key string, old Object) (runtime.Object, error) {
		if err := preconditions.Check(key, old); err != nil {
			return nil, storageerrors.InterpretUpdateError(err, s.DefaultQualifiedResource, name)
		}
		edited := Clone(old).(T)
		if err := change(edited); err != nil {
			return nil, err
		}
		return d.Swap(ctx, key, old, edited, 0)
	})
	if err != nil {
		return newObject[T](), err
	}
	return stored.(T), nil
}
