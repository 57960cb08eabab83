package admission

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

// storageObjectInUseProtection adds the finalizers that keep storage from being deleted while it is in use.
func storageObjectInUseProtection(*Env) plugin {
	return plugin{mutate: func(_ context.Context, r request) error {
		protect[*corev1.PersistentVolume](r, "kubernetes.io/pv-protection")
		protect[*corev1.PersistentVolumeClaim](r, "kubernetes.io/pvc-protection")
		protect[*storagev1.VolumeAttributesClass](r, "kubernetes.io/vac-protection")
		return nil
	}}
}

func protect[T registry.Object](r request, finalizer string) {
	if obj, ok := created[T](r); ok && !slices.Contains(obj.GetFinalizers(), finalizer) {
		obj.SetFinalizers(append(obj.GetFinalizers(), finalizer))
	}
}
