package registry

import (
	"context"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/storage/names"
	"k8s.io/apiserver/pkg/warning"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

// A strategy presents a Kind to the library's generic store.
type strategy[T Object] struct {
	runtime.ObjectTyper
	names.NameGenerator
	kind     *Kind[T]
	features features.Set
	ignored  map[fieldpath.APIVersion]*fieldpath.Set
}

func newStrategy[T Object](kind *Kind[T], env *Env, version schema.GroupVersion) *strategy[T] {
	s := &strategy[T]{ObjectTyper: env.Scheme, NameGenerator: names.SimpleNameGenerator, kind: kind, features: env.Features}
	if kind.Status != nil {
		s.ignored = fieldSet(version, append([]string{"status"}, kind.Ignores...)...)
	}
	return s
}

func fieldSet(version schema.GroupVersion, dotted ...string) map[fieldpath.APIVersion]*fieldpath.Set {
	set := fieldpath.NewSet()
	for _, names := range dotted {
		var path fieldpath.Path
		for name := range strings.SplitSeq(names, ".") {
			path = append(path, fieldpath.PathElement{FieldName: &name})
		}
		set.Insert(path)
	}
	return map[fieldpath.APIVersion]*fieldpath.Set{fieldpath.APIVersion(version.String()): set}
}

// GetResetFields names what a write through this route cannot change, and so does not come to own.
func (s *strategy[T]) GetResetFields() map[fieldpath.APIVersion]*fieldpath.Set { return s.ignored }

func (s *strategy[T]) NamespaceScoped() bool { return !s.kind.ClusterScoped }

func (s *strategy[T]) AllowCreateOnUpdate(context.Context) bool { return s.kind.CreateOnUpdate }

func (s *strategy[T]) AllowUnconditionalUpdate(context.Context) bool {
	return !s.kind.UpdateNeedsVersion
}

func (s *strategy[T]) Canonicalize(runtime.Object) {}

func (s *strategy[T]) DefaultGarbageCollectionPolicy(context.Context) rest.GarbageCollectionPolicy {
	if s.kind.DefaultPropagation == "" {
		return rest.DeleteDependents
	}
	return s.kind.DefaultPropagation
}

func (s *strategy[T]) PrepareForCreate(ctx context.Context, created runtime.Object) {
	obj := created.(T)
	s.drop(ctx, obj, s.features)
	if s.kind.Status != nil && !s.kind.Status.SetOnCreate {
		fieldOf(obj, "Status").SetZero()
	}
	if s.kind.Generation != nil {
		obj.SetGeneration(1)
	}
	if s.kind.PrepareCreate != nil {
		s.kind.PrepareCreate(features.NewContext(ctx, s.features), obj)
	}
}

func (s *strategy[T]) PrepareForUpdate(ctx context.Context, updated, stored runtime.Object) {
	obj, old := updated.(T), stored.(T)
	set := s.featuresFor(old)
	dropped := s.drop(ctx, obj, set)
	if s.kind.Status != nil {
		fieldOf(obj, "Status").Set(fieldOf(old, "Status"))
	}
	if s.kind.PrepareUpdate != nil {
		s.kind.PrepareUpdate(features.NewContext(ctx, set), obj, old)
	}
	if dropped && s.kind.DropRaisesGeneration || s.kind.Generation != nil && s.kind.Generation(obj, old) {
		obj.SetGeneration(old.GetGeneration() + 1)
	}
}

// featuresFor returns the features that an update of old may use.
func (s *strategy[T]) featuresFor(old T) features.Set {
	if s.kind.Drop == nil {
		return s.features
	}
	return check.InUse(s.features, s.kind.Drop, old)
}

func (s *strategy[T]) drop(ctx context.Context, obj T, set features.Set) (dropped bool) {
	if s.kind.Drop == nil {
		return false
	}
	reports := check.DropAll(set, s.kind.Drop, obj)
	for _, report := range reports {
		warning.AddWarning(ctx, "", report.Field+": "+report.Detail)
	}
	return len(reports) > 0
}

func (s *strategy[T]) Validate(_ context.Context, created runtime.Object) field.ErrorList {
	obj, validName := created.(T), s.kind.ValidName
	if validName == nil {
		validName = validation.NameIsDNSSubdomain
	}
	errs := validation.ValidateObjectMetaAccessor(obj, s.NamespaceScoped(), validName, field.NewPath("metadata"))
	errs = append(errs, s.validateFinalizers(obj, nil)...)
	errs = append(errs, s.validateContent(obj, s.features)...)
	if s.kind.ValidateCreate != nil {
		errs = append(errs, s.kind.ValidateCreate(obj, s.features)...)
	}
	return errs
}

// ValidateUpdate leaves the metadata to the library, which checks it for every update.
func (s *strategy[T]) ValidateUpdate(_ context.Context, updated, stored runtime.Object) field.ErrorList {
	obj, old := updated.(T), stored.(T)
	set := s.featuresFor(old)
	errs := s.validateFinalizers(obj, old.GetFinalizers())
	errs = append(errs, check.Ratchet(s.validateContent, obj, old, set)...)
	if s.kind.ValidateUpdate != nil {
		errs = append(errs, s.kind.ValidateUpdate(obj, old, set)...)
	}
	return errs
}

func (s *strategy[T]) validateContent(obj T, set features.Set) (errs field.ErrorList) {
	if s.kind.Validate != nil {
		errs = s.kind.Validate(obj, set)
	}
	if s.kind.ValidateInVersion != nil {
		errs = append(errs, s.kind.ValidateInVersion(obj, set)...)
	}
	return errs
}

func (s *strategy[T]) WarningsOnCreate(_ context.Context, obj runtime.Object) []string {
	if s.kind.Warn == nil {
		return nil
	}
	return s.kind.Warn(obj.(T), s.features)
}

// WarningsOnUpdate repeats only what the update brings about, so that controllers are not nagged.
func (s *strategy[T]) WarningsOnUpdate(ctx context.Context, obj, old runtime.Object) []string {
	if !s.kind.WarnAlways && s.kind.Generation != nil && obj.(T).GetGeneration() == old.(T).GetGeneration() {
		return nil
	}
	return s.WarningsOnCreate(ctx, obj)
}

// validateFinalizers requires a domain of all new finalizers but Kubernetes' own.
func (s *strategy[T]) validateFinalizers(obj T, existing []string) (errs field.ErrorList) {
	if s.kind.PlainFinalizers {
		return nil
	}
	for i, name := range obj.GetFinalizers() {
		if !IsQualifiedFinalizer(name) && !slices.Contains(existing, name) {
			errs = append(errs, field.Invalid(field.NewPath("metadata", "finalizers").Index(i), name,
				"name is neither a standard finalizer name nor is it fully qualified"))
			break // reporting thousands would take minutes
		}
	}
	return errs
}

// IsQualifiedFinalizer reports whether a finalizer has a domain, or is one of Kubernetes' own.
func IsQualifiedFinalizer(name string) bool {
	return strings.Contains(name, "/") ||
		name == "kubernetes" || name == metav1.FinalizerOrphanDependents || name == metav1.FinalizerDeleteDependents
}

type gracefulStrategy[T Object] struct{ *strategy[T] }

func (s gracefulStrategy[T]) CheckGracefulDelete(_ context.Context, obj runtime.Object, options *metav1.DeleteOptions) bool {
	options.GracePeriodSeconds = new(s.kind.Grace(obj.(T), options.GracePeriodSeconds))
	return true
}
