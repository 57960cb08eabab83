package resources_test

import (
	"testing"
)

func TestStorageKindsNameTheWrongFields(t *testing.T) {
	const term = `{matchLabelExpressions: [{key: zone, values: [a, b]}]}`
	expectRefusals(t, []struct{ manifest, want string }{
		{inGroup("storage", "StorageClass", `provisioner: example.com/Disk, allowedTopologies: [`+term+`]`), ""},
		{inGroup("storage", "StorageClass", `reclaimPolicy: Recycle, allowedTopologies: [`+term+`, `+term+`]`),
			"allowedTopologies[1].matchLabelExpressions provisioner reclaimPolicy"},
		{inGroup("storage", "VolumeAttributesClass", `driverName: a`), "parameters"},
		{inGroup("storage", "CSIDriver", `spec: {tokenRequests: [{audience: a, expirationSeconds: 1}, {audience: a}]}`),
			"spec.tokenRequests[0].expirationSeconds spec.tokenRequests[1].audience"},
		{inGroup("storage", "CSINode", `spec: {drivers: [{name: a, nodeID: a}, {name: a}]}`),
			"spec.drivers[1].name spec.drivers[1].nodeID"},
		{inGroup("storage", "CSIStorageCapacity", `capacity: -1`), "capacity storageClassName"},
		{inGroup("storage", "VolumeAttachment",
			`spec: {attacher: a, nodeName: a, source: {inlineVolumeSpec: {csi: {driver: a}, storageClassName: a}}}`),
			"spec.source.inlineVolumeSpec.accessModes spec.source.inlineVolumeSpec.csi.volumeHandle spec.source.inlineVolumeSpec.storageClassName"},
	})
}
