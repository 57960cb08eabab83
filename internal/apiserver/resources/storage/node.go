package storage

import (
	storagev1 "k8s.io/api/storage/v1"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
	"github.com/setpoint/setpoint/internal/apiserver/resources/podspec"
)

const maxNodeIDLength = 256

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
	ValidateUpdate: check.UpdateRules(func(at check.Field, n, old *storagev1.CSINode) {
		registered := map[string]storagev1.CSINodeDriver{}
		for _, driver := range old.Spec.Drivers {
			registered[driver.Name] = driver
		}
		for _, driver := range n.Spec.Drivers {
			if before, found := registered[driver.Name]; found {
				check.Immutable(at.Child("spec", "drivers"), driver, before)
			}
		}
	}),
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
