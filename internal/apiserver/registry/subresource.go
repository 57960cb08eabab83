package registry

import (
	"context"
	"reflect"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	genericregistry "k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/storage"
	storageerrors "k8s.io/apiserver/pkg/storage/errors"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/api/objectwalk"
)

// A Part declares a subresource that takes the whole object and keeps only some of it.
type Part[T Object] struct {
	// Take copies the part from the object that was sent to next, which starts as the stored one.
	Take     func(next, sent T)
	Validate func(obj, old T, set features.Set) field.ErrorList
	Warn     func(obj T, set features.Set) []string
	// Ignores lists the fields that Take never writes, as in "spec" or "metadata.labels".
	Ignores []string

	// isStatus says that Take only assigns whole fields of next, which can then share the rest with the stored object.
	isStatus bool
}

// An UpdateRoute handles at least PUT.
type UpdateRoute interface {
	rest.Storage
	rest.Updater
	rest.ResetFieldsStrategy
}

// PartRoute serves a Part.
func (s *Storage[T]) PartRoute(part Part[T]) UpdateRoute { return s.partRoute(part) }

func (s *Storage[T]) partRoute(part Part[T]) *partRoute {
	rules := partStrategy[T]{newStrategy(s.kind, s.Env, s.version), part}
	rules.ignored = fieldSet(s.version, part.Ignores...)
	store := *s.Store
	store.UpdateStrategy, store.ResetFieldsStrategy = rules, rules
	store.BeginUpdate, store.AfterUpdate = nil, nil
	return &partRoute{&store}
}

func (s *Storage[T]) statusRoute() *partRoute {
	status := s.kind.Status
	route := s.partRoute(Part[T]{
		Take: func(next, sent T) {
			if status.Prepare != nil {
				status.Prepare(sent, next)
			}
			if status.PrepareGated != nil {
				status.PrepareGated(sent, next, s.Env.Features)
			}
			fieldOf(next, "ObjectMeta").Set(fieldOf(sent, "ObjectMeta"))
			fieldOf(next, "Status").Set(fieldOf(sent, "Status"))
		},
		Validate: status.Validate,
		Warn:     status.Warn,
		Ignores:  append([]string{"spec"}, status.Ignores...),
		isStatus: true,
	})
	if status.ValidateRequest != nil {
		route.store.UpdateStrategy = updateWithRule[T]{route.store.UpdateStrategy,
			func(ctx context.Context, obj, old T) field.ErrorList {
				return status.ValidateRequest(ctx, s.Env, obj, old)
			}}
	}
	return route
}

type partStrategy[T Object] struct {
	*strategy[T]
	part Part[T]
}

func (s partStrategy[T]) PrepareForUpdate(ctx context.Context, updated, stored runtime.Object) {
	sent, old := updated.(T), stored.(T)
	s.drop(ctx, sent, s.featuresFor(old))
	var next T
	if s.part.isStatus {
		next = objectwalk.ShallowCopy(old)
	} else {
		next = clone(old)
	}
	next.SetManagedFields(sent.GetManagedFields())
	s.part.Take(next, sent)
	if s.kind.Generation != nil && !slices.Contains(s.part.Ignores, "spec") && s.kind.Generation(next, old) {
		next.SetGeneration(old.GetGeneration() + 1)
	}
	reflect.ValueOf(sent).Elem().Set(reflect.ValueOf(next).Elem())
}

func (s partStrategy[T]) ValidateUpdate(_ context.Context, obj, old runtime.Object) field.ErrorList {
	if s.part.Validate == nil {
		return nil
	}
	return s.part.Validate(obj.(T), old.(T), s.featuresFor(old.(T)))
}

func (s partStrategy[T]) AllowCreateOnUpdate(context.Context) bool { return false }

func (s partStrategy[T]) WarningsOnUpdate(_ context.Context, obj, _ runtime.Object) []string {
	if s.part.Warn == nil {
		return nil
	}
	return s.part.Warn(obj.(T), s.features)
}

// A partRoute offers get, update and patch, and none of the store's other verbs.
type partRoute struct{ store *genericregistry.Store }

func (r *partRoute) New() runtime.Object { return r.store.New() }

func (r *partRoute) Destroy() {}

func (r *partRoute) Get(ctx context.Context, name string, options *metav1.GetOptions) (runtime.Object, error) {
	return r.store.Get(ctx, name, options)
}

func (r *partRoute) Update(ctx context.Context, name string, update rest.UpdatedObjectInfo, admitCreate rest.ValidateObjectFunc,
	admitUpdate rest.ValidateObjectUpdateFunc, _ bool, options *metav1.UpdateOptions,
) (runtime.Object, bool, error) {
	return r.store.Update(ctx, name, update, admitCreate, admitUpdate, false, options)
}

func (r *partRoute) GetResetFields() map[fieldpath.APIVersion]*fieldpath.Set {
	return r.store.GetResetFields()
}

func (r *partRoute) ConvertToTable(ctx context.Context, obj, options runtime.Object) (*metav1.Table, error) {
	return r.store.ConvertToTable(ctx, obj, options)
}

// Edit changes a stored object without the kind's own validation, for a subresource that has checked the change
// itself. Change may run several times. The result may be the store's own object, which must not be changed.
func (s *Storage[T]) Edit(ctx context.Context, name string, preconditions *storage.Preconditions, dryRun []string,
	change func(obj T) error,
) (T, error) {
	if s.kind.FastPath && len(dryRun) == 0 {
		return s.editOnFastPath(ctx, name, preconditions, change)
	}
	edited := newObject[T]()
	key, err := s.KeyFunc(ctx, name)
	if err != nil {
		return edited, err
	}
	update := storage.SimpleUpdate(func(obj runtime.Object) (runtime.Object, error) { return obj, change(obj.(T)) })
	err = s.Storage.GuaranteedUpdate(ctx, key, edited, false, preconditions, update, len(dryRun) > 0, nil)
	if err != nil {
		err = storageerrors.InterpretUpdateError(err, s.DefaultQualifiedResource, name)
	}
	return edited, err
}
