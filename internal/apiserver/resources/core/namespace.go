package core

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/storage"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

var namespaces = &registry.Kind[*corev1.Namespace]{
	Resource:      "namespaces",
	ShortNames:    []string{"ns"},
	ClusterScoped: true,
	ValidName:     validation.ValidateNamespaceName,
	Default: func(ns *corev1.Namespace) {
		labelWithName(ns)
		if ns.Status.Phase == "" {
			ns.Status.Phase = corev1.NamespaceActive
		}
	},
	PrepareCreate: func(_ context.Context, ns *corev1.Namespace) {
		labelWithName(ns) // a generated name was not known yet when defaults ran
		ns.Status.Phase = corev1.NamespaceActive
		if !slices.Contains(ns.Spec.Finalizers, corev1.FinalizerKubernetes) {
			ns.Spec.Finalizers = append(ns.Spec.Finalizers, corev1.FinalizerKubernetes)
		}
	},
	PrepareUpdate:       func(_ context.Context, ns, old *corev1.Namespace) { ns.Spec = old.Spec },
	Validate:            validateNamespaceFinalizers,
	DeleteReturnsObject: true,
	Fields:              map[string]func(*corev1.Namespace) string{"status.phase": namespacePhase},
	Columns: []registry.Column[*corev1.Namespace]{
		registry.Text("Status", "Whether the namespace is active or being deleted.", namespacePhase),
		registry.Age[*corev1.Namespace](),
	},
	Status: &registry.Status[*corev1.Namespace]{Validate: validateNamespaceStatus},
	Routes: namespaceRoutes,
	Start: func(ctx context.Context, s *registry.Storage[*corev1.Namespace]) error {
		var wanted []*corev1.Namespace
		for _, system := range systemNamespaces {
			wanted = append(wanted, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: system.Name}})
		}
		return s.Ensure(ctx, wanted...)
	},
	Essential: systemNamespaces,
}

var systemNamespaces = []types.NamespacedName{
	{Name: metav1.NamespaceDefault}, {Name: metav1.NamespaceSystem}, {Name: metav1.NamespacePublic}, {
		Name: corev1.NamespaceNodeLease,
	},
}

func namespacePhase(ns *corev1.Namespace) string { return string(ns.Status.Phase) }

func labelWithName(ns *corev1.Namespace) {
	if ns.Name != "" {
		metav1.SetMetaDataLabel(&ns.ObjectMeta, corev1.LabelMetadataName, ns.Name)
	}
}

func validateNamespaceFinalizers(ns *corev1.Namespace, _ features.Set) (errs field.ErrorList) {
	for _, name := range ns.Spec.Finalizers {
		errs = append(errs, validateNamespaceFinalizer(name, field.NewPath("spec", "finalizers"))...)
	}
	return errs
}

func validateNamespaceFinalizer(name corev1.FinalizerName, path *field.Path) field.ErrorList {
	errs := validation.ValidateFinalizerName(string(name), path)
	if name != corev1.FinalizerKubernetes && !strings.Contains(string(name), "/") {
		errs = append(errs, field.Invalid(path, name, "name is neither a standard finalizer name nor is it fully qualified"))
	}
	return errs
}

func validateNamespaceStatus(ns, _ *corev1.Namespace, _ features.Set) field.ErrorList {
	want, when := corev1.NamespaceActive, "until"
	if ns.DeletionTimestamp != nil {
		want, when = corev1.NamespaceTerminating, "once"
	}
	if ns.Status.Phase == want {
		return nil
	}
	return field.ErrorList{field.Invalid(field.NewPath("status", "Phase"), ns.Status.Phase,
		"must be "+string(want)+" "+when+" the namespace is deleted")}
}

func namespaceRoutes(s *registry.Storage[*corev1.Namespace]) registry.Routes {
	s.ShouldDeleteDuringUpdate = func(_ context.Context, _ string, obj, _ runtime.Object) bool {
		return len(obj.(*corev1.Namespace).Spec.Finalizers) == 0
	}
	return registry.Routes{
		"": namespaceRoute{singleObjectVerbs: s, storage: s},
		"finalize": updateOnly{s.PartRoute(registry.Part[*corev1.Namespace]{
			Take: func(next, sent *corev1.Namespace) { next.ObjectMeta, next.Spec = sent.ObjectMeta, sent.Spec },
			Validate: func(ns, _ *corev1.Namespace, _ features.Set) (errs field.ErrorList) {
				for i, name := range ns.Spec.Finalizers {
					errs = append(errs, validateNamespaceFinalizer(name, field.NewPath("spec", "finalizers").Index(i))...)
				}
				return errs
			},
			Ignores: []string{"status"},
		})},
	}
}

type updateOnly struct{ registry.UpdateRoute }

// singleObjectVerbs is all that a kind serves, less deleting a collection.
type singleObjectVerbs interface {
	rest.Storage
	rest.Scoper
	rest.Getter
	rest.Lister
	rest.Watcher
	rest.CreaterUpdater
	rest.ResetFieldsStrategy
	rest.ShortNamesProvider
	rest.SingularNameProvider
	rest.StorageVersionProvider
	rest.MayReturnFullObjectDeleter
}

// A namespaceRoute keeps a deleted namespace until its contents are gone, which spec.finalizers tells.
type namespaceRoute struct {
	singleObjectVerbs
	storage *registry.Storage[*corev1.Namespace]
}

func (r namespaceRoute) Delete(
	ctx context.Context, name string, admit rest.ValidateObjectFunc, options *metav1.DeleteOptions,
) (runtime.Object, bool, error) {
	// Nothing is left to mark. A stored value that does not decode looks like this too, and could not be edited.
	if current, err := r.Get(ctx, name, &metav1.GetOptions{}); err == nil {
		if ns := current.(*corev1.Namespace); ns.DeletionTimestamp != nil && len(ns.Spec.Finalizers)+len(ns.Finalizers) == 0 {
			return r.storage.Delete(ctx, name, admit, options)
		}
	}
	var preconditions *storage.Preconditions
	if p := options.Preconditions; p != nil {
		preconditions = &storage.Preconditions{UID: p.UID, ResourceVersion: p.ResourceVersion}
	}
	ns, err := r.storage.Edit(ctx, name, preconditions, options.DryRun, func(ns *corev1.Namespace) error {
		if err := admit(ctx, ns); err != nil || ns.DeletionTimestamp != nil {
			return err
		}
		ns.DeletionTimestamp = new(metav1.Now())
		ns.Status.Phase = corev1.NamespaceTerminating
		ns.Finalizers = withPropagation(ns.Finalizers, propagationOf(options))
		return nil
	})
	if err != nil || len(ns.Spec.Finalizers) > 0 {
		return ns, false, err
	}
	options.Preconditions = metav1.NewUIDPreconditions(string(ns.UID))
	return r.storage.Delete(ctx, name, rest.ValidateAllObjectFunc, options)
}

// propagationOf returns the policy that a delete asks for in either of its two ways, or nil.
func propagationOf(options *metav1.DeleteOptions) *metav1.DeletionPropagation {
	switch orphan := options.OrphanDependents; {
	case orphan == nil:
		return options.PropagationPolicy
	case *orphan:
		return new(metav1.DeletePropagationOrphan)
	default: // as upstream has it for namespaces alone
		return new(metav1.DeletePropagationForeground)
	}
}

// withPropagation sets the finalizer through which the garbage collector carries out a policy.
func withPropagation(finalizers []string, policy *metav1.DeletionPropagation) []string {
	if policy == nil {
		return finalizers
	}
	finalizers = slices.DeleteFunc(finalizers, func(name string) bool {
		return name == metav1.FinalizerOrphanDependents || name == metav1.FinalizerDeleteDependents
	})
	switch *policy {
	case metav1.DeletePropagationOrphan:
		return append(finalizers, metav1.FinalizerOrphanDependents)
	case metav1.DeletePropagationForeground:
		return append(finalizers, metav1.FinalizerDeleteDependents)
	default:
		return finalizers
	}
}
