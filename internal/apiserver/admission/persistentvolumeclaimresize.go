package admission

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

// persistentVolumeClaimResize lets a PersistentVolumeClaim grow only if it is bound and its StorageClass allows that.
func persistentVolumeClaimResize(env *Env) plugin {
	return plugin{validate: func(_ context.Context, r request) error {
		claim, old, ok := updated[*corev1.PersistentVolumeClaim](r, "")
		if !ok || claim.Spec.Resources.Requests.Storage().Cmp(*old.Spec.Resources.Requests.Storage()) <= 0 {
			return nil
		}
		if old.Status.Phase != corev1.ClaimBound {
			return r.forbid("only bound persistent volume claims can be expanded")
		}
		name := volume.GetPersistentVolumeClaimClass(claim)
		class, found := registry.Get[*storagev1.StorageClass](env.Cache, "", name)
		if !found || name != volume.GetPersistentVolumeClaimClass(old) || !ptr.Deref(class.AllowVolumeExpansion, false) {
			return r.forbid(
				"only dynamically provisioned pvc can be resized and the storageclass that provisions the pvc must support resize")
		}
		return nil
	}}
}
