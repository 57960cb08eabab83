package storage

import (
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
	"github.com/setpoint/setpoint/internal/apiserver/resources/podspec"
)

const (
	maxNodeIDLength     = 256
	maxHealthConditions = 16
	maxReasonLength     = 256
)

var nodes = &registry.Kind[*storagev1.CSINode]{
	Resource:            "csinodes",
	ClusterScoped:       true,
	UpdateNeedsVersion:  true,
	DeleteReturnsObject: true,
	Drop: func(at check.Field, n *storagev1.CSINode) {
		check.Drop(at.Child("status"), features.CSIVolumeHealth, &n.Status)
	},
	Validate: check.Rules(func(at check.Field, n *storagev1.CSINode) {
		names := check.Unique[string]{}
		for at, driver := range check.Each(at.Child("spec", "drivers"), n.Spec.Drivers) {
			validateNodeDriver(at, driver)
			names.Add(at.Child("name"), driver.Name)
		}
	}),
	ValidateUpdate: check.UpdateRules(validateNodeUpdate),
	Status:         &registry.Status[*storagev1.CSINode]{Validate: check.UpdateRules(validateNodeStatus)},
	Columns: []registry.Column[*storagev1.CSINode]{
		registry.Number("Drivers", "How many CSI drivers the node has.",
			func(n *storagev1.CSINode) int { return len(n.Spec.Drivers) }),
		registry.Age[*storagev1.CSINode](),
	},
}

func validateNodeDriver(at check.Field, driver storagev1.CSINodeDriver) {
	podspec.ValidateCSIDriverName(at.Child("name"), driver.Name)
	at.Child("nodeID").Need(driver.NodeID, check.MaxLength(maxNodeIDLength))
	if driver.Allocatable != nil {
		check.MinIfSet(at.Child("allocatable", "count"), driver.Allocatable.Count, 0)
	}
	keys := check.Unique[string]{}
	for _, key := range driver.TopologyKeys {
		at.Require(key != "")
		at.Is(key, check.QualifiedName)
		keys.Add(at, key)
	}
}

func validateNodeUpdate(at check.Field, n, old *storagev1.CSINode) {
	list := at.Child("CSINodeDriver")
	if at.Enabled(features.CSINodeDriversPath) {
		list = at.Child("spec", "drivers")
	}
	registered := map[string]storagev1.CSINodeDriver{}
	for _, driver := range old.Spec.Drivers {
		registered[driver.Name] = driver
	}
	for _, driver := range n.Spec.Drivers {
		if before, found := registered[driver.Name]; found {
			if at.Enabled(features.MutableCSINodeAllocatableCount) {
				driver.Allocatable = before.Allocatable
			}
			check.Immutable(list, driver, before)
		}
	}
}

func validateNodeStatus(at check.Field, n, _ *storagev1.CSINode) {
	names := check.Unique[string]{}
	for at, health := range check.Each(at.Child("status", "storageHealth"), n.Status.StorageHealth) {
		podspec.ValidateCSIDriverName(at.Child("name"), health.Name)
		names.Add(at.Child("name"), health.Name)
		at.Child("healthConditions").MaxItems(len(health.HealthConditions), maxHealthConditions)
		for at, c := range check.Each(at.Child("healthConditions"), health.HealthConditions) {
			check.NeedOneOf(at.Child("status"), c.Status, storagev1.StorageDegraded, storagev1.StorageUnreachable)
			at.Child("reason").Need(c.Reason)
			at.Child("reason").MaxBytes(len(c.Reason), maxReasonLength)
			at.Child("message").MaxBytes(len(c.Message), maxErrorLength)
			check.OneOfIfSet(at.Child("accessMode"), c.AccessMode,
				corev1.ReadOnlyMany, corev1.ReadWriteMany, corev1.ReadWriteOnce, corev1.ReadWriteOncePod)
			check.OneOfIfSet(at.Child("volumeMode"), c.VolumeMode, corev1.PersistentVolumeBlock, corev1.PersistentVolumeFilesystem)
		}
	}
}
