package admission

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

// defaultStorageClass gives the default StorageClass to a PersistentVolumeClaim that names none.
func defaultStorageClass(env *Env) plugin {
	return plugin{mutate: func(_ context.Context, r request) error {
		if claim, ok := created[*corev1.PersistentVolumeClaim](r); ok && claim.Spec.StorageClassName == nil {
			if _, annotated := claim.Annotations[corev1.BetaStorageClassAnnotation]; !annotated {
				claim.Spec.StorageClassName = newestDefault[*storagev1.StorageClass](env.Cache,
					"storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class")
			}
		}
		return nil
	}}
}

// defaultIngressClass does the same for an Ingress.
func defaultIngressClass(env *Env) plugin {
	return plugin{mutate: func(_ context.Context, r request) error {
		if ingress, ok := created[*networkingv1.Ingress](r); ok && ingress.Spec.IngressClassName == nil {
			if _, annotated := ingress.Annotations["kubernetes.io/ingress.class"]; !annotated {
				ingress.Spec.IngressClassName = newestDefault[*networkingv1.IngressClass](
					env.Cache, networkingv1.AnnotationIsDefaultIngressClass)
			}
		}
		return nil
	}}
}

// newestDefault names the newest class on which one of the annotations is true. A tie goes to the first by name.
func newestDefault[T registry.Object](cache registry.Cache, annotations ...string) *string {
	defaults := slices.DeleteFunc(registry.List[T](cache, ""), func(class T) bool {
		return !slices.ContainsFunc(annotations, func(key string) bool { return class.GetAnnotations()[key] == "true" })
	})
	if len(defaults) == 0 {
		return nil
	}
	name := slices.MaxFunc(
		defaults, func(a, b T) int { return a.GetCreationTimestamp().Compare(b.GetCreationTimestamp().Time) }).GetName()
	return &name
}
