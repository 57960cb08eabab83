package registry

import (
	"context"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/registry/rest"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
)

// Scale declares the scale subresource of a kind that has spec.replicas.
type Scale[T Object] struct {
	// Parts returns the address of spec.replicas, status.replicas, and the selector of the Pods.
	Parts func(obj T) (desired, actual *int32, selector *metav1.LabelSelector)
}

type scaleRoute[T Object] struct{ parent *Storage[T] }

func (r *scaleRoute[T]) New() runtime.Object { return &autoscalingv1.Scale{} }

func (r *scaleRoute[T]) Destroy() {}

func (r *scaleRoute[T]) GroupVersionKind(schema.GroupVersion) schema.GroupVersionKind {
	return autoscalingv1.SchemeGroupVersion.WithKind("Scale")
}

func (r *scaleRoute[T]) Get(ctx context.Context, name string, options *metav1.GetOptions) (runtime.Object, error) {
	obj, err := r.parent.Get(ctx, name, options)
	if err != nil {
		return nil, err
	}
	return r.scaleOf(obj)
}

func (r *scaleRoute[T]) Update(ctx context.Context, name string, update rest.UpdatedObjectInfo, _ rest.ValidateObjectFunc,
	admit rest.ValidateObjectUpdateFunc, _ bool, options *metav1.UpdateOptions,
) (runtime.Object, bool, error) {
	admitAsScale := func(ctx context.Context, obj, old runtime.Object) error {
		scale, err := r.scaleOf(obj)
		if err != nil {
			return err
		}
		oldScale, err := r.scaleOf(old)
		if err != nil {
			return err
		}
		return admit(ctx, scale, oldScale)
	}
	obj, _, err := r.parent.Update(ctx, name, scaleUpdate[T]{update, r}, nil, admitAsScale, false, options)
	if err != nil {
		return nil, false, err
	}
	scale, err := r.scaleOf(obj)
	return scale, false, err
}

func (r *scaleRoute[T]) ConvertToTable(ctx context.Context, obj, options runtime.Object) (*metav1.Table, error) {
	type scale = *autoscalingv1.Scale
	return newTable([]Column[scale]{
		Number("Desired", "The number of replicas that is wanted.", func(s scale) int32 { return s.Spec.Replicas }),
		Number("Available", "The number of replicas that exist.", func(s scale) int32 { return s.Status.Replicas }),
		Age[scale](),
	}).ConvertToTable(ctx, obj, options)
}

func (r *scaleRoute[T]) scaleOf(parent runtime.Object) (*autoscalingv1.Scale, error) {
	obj := parent.(T)
	desired, actual, podLabels := r.parent.kind.Scale.Parts(obj)
	selector, err := metav1.LabelSelectorAsSelector(podLabels)
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	return &autoscalingv1.Scale{
		ObjectMeta: metav1.ObjectMeta{
			Name: obj.GetName(), Namespace: obj.GetNamespace(), UID: obj.GetUID(),
			ResourceVersion: obj.GetResourceVersion(), CreationTimestamp: obj.GetCreationTimestamp(),
		},
		Spec:   autoscalingv1.ScaleSpec{Replicas: *desired},
		Status: autoscalingv1.ScaleStatus{Replicas: *actual, Selector: selector.String()},
	}, nil
}

// A scaleUpdate applies a request for the Scale to its parent, ownership of the field included.
type scaleUpdate[T Object] struct {
	rest.UpdatedObjectInfo
	route *scaleRoute[T]
}

func (u scaleUpdate[T]) UpdatedObject(ctx context.Context, stored runtime.Object) (runtime.Object, error) {
	obj, parent := clone(stored.(T)), u.route.parent
	owners := managedfields.NewScaleHandler(obj.GetManagedFields(), parent.version,
		managedfields.ResourcePathMappings{parent.version.String(): fieldpath.MakePathOrDie("spec", "replicas")})
	old, err := u.route.scaleOf(obj)
	if err != nil {
		return nil, err
	}
	if old.ManagedFields, err = owners.ToSubresource(); err != nil {
		return nil, err
	}
	updated, err := u.UpdatedObjectInfo.UpdatedObject(ctx, old)
	if err != nil {
		return nil, err
	}
	scale := updated.(*autoscalingv1.Scale)
	if errs := validation.ValidateNonnegativeField(int64(scale.Spec.Replicas), field.NewPath("spec", "replicas")); len(errs) > 0 {
		return nil, apierrors.NewInvalid(u.route.GroupVersionKind(parent.version).GroupKind(), scale.Name, errs)
	}
	managed, err := owners.ToParent(scale.ManagedFields)
	if err != nil {
		return nil, err
	}
	desired, _, _ := parent.kind.Scale.Parts(obj)
	*desired = scale.Spec.Replicas
	obj.SetResourceVersion(scale.ResourceVersion)
	obj.SetManagedFields(managed)
	return obj, nil
}
