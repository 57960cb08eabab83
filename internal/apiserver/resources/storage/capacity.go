package storage

import (
	"maps"
	"slices"

	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
	"github.com/setpoint/setpoint/internal/apiserver/resources/podspec"
)

var capacities = &registry.Kind[*storagev1.CSIStorageCapacity]{
	Resource:           "csistoragecapacities",
	UpdateNeedsVersion: true,
	Validate: check.Rules(func(at check.Field, c *storagev1.CSIStorageCapacity) {
		at.Child("nodeTopology").Selector(c.NodeTopology)
		at.Child("storageClassName").Is(c.StorageClassName, check.DNSSubdomain)
		if c.Capacity != nil {
			at.Child("capacity").NotNegative(*c.Capacity)
		}
	}),
	ValidateUpdate: check.UpdateRules(func(at check.Field, c, old *storagev1.CSIStorageCapacity) {
		check.Immutable(at.Child("nodeTopology"), c.NodeTopology, old.NodeTopology)
		check.Immutable(at.Child("storageClassName"), c.StorageClassName, old.StorageClassName)
	}),
	Warn: func(c *storagev1.CSIStorageCapacity, _ features.Set) (warnings []string) {
		if c.NodeTopology == nil {
			return nil
		}
		at := field.NewPath("nodeTopology")
		for i, requirement := range c.NodeTopology.MatchExpressions {
			warnings = append(warnings, podspec.NodeLabelWarnings(at.Child("matchExpressions").Index(i), requirement.Key)...)
		}
		for _, key := range slices.Sorted(maps.Keys(c.NodeTopology.MatchLabels)) {
			warnings = append(warnings, podspec.NodeLabelWarnings(at.Child("matchLabels", key), key)...)
		}
		return warnings
	},
	Columns: []registry.Column[*storagev1.CSIStorageCapacity]{registry.CreatedAt[*storagev1.CSIStorageCapacity]()},
}
