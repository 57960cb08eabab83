package kinds

import (
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/volumestate"
)

// StorageUses declares what Storage reads.
func StorageUses() []control.Access {
	return []control.Access{PersistentVolumeClaims.Read(), PersistentVolumes.Read(), CSIDrivers.Read()}
}

var claimBindings = PersistentVolumeClaims.Only(func(old, cur *corev1.PersistentVolumeClaim) bool {
	return old.Status.Phase != cur.Status.Phase || old.Spec.VolumeName != cur.Spec.VolumeName ||
		len(old.OwnerReferences) != len(cur.OwnerReferences)
})

// Storage looks up the objects behind Pods' volumes in a view.
func Storage(v control.View) volumestate.Storage {
	return volumestate.Storage{
		Claim: func(namespace, name string) (*corev1.PersistentVolumeClaim, bool) {
			return claimBindings.Get(v, namespace, name)
		},
		Volume: func(name string) (*corev1.PersistentVolume, bool) { return PersistentVolumes.Get(v, "", name) },
		Driver: func(name string) (*storagev1.CSIDriver, bool) { return CSIDrivers.Get(v, "", name) },
	}
}
