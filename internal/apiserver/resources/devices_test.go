package resources_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

func deviceClaim(fields string) string {
	return inGroup("resource", "ResourceClaim", `spec: {devices: {requests: [{name: gpu, exactly: {deviceClassName: gpu, `+fields+`}}]}}`)
}

func TestDeviceKindsNameTheWrongFields(t *testing.T) {
	expectRefusals(t, []struct{ manifest, want string }{
		{deviceClaim(`selectors: [{cel: {expression: "device.driver == 'a'"}}]`), ""},
		{deviceClaim(`selectors: [{cel: {expression: device.driver}}], allocationMode: All, count: 2`),
			"spec.devices.requests[0].exactly.count spec.devices.requests[0].exactly.selectors[0].cel.expression"},
		{deviceClaim(`adminAccess: true`), "spec.devices.requests[0].adminAccess"},
		{inGroup("resource", "DeviceClass", `spec: {config: [{opaque: {driver: a, parameters: [1]}}]}`),
			"spec.config[0].opaque.parameters"},
		{inGroup("resource", "ResourceSlice", `spec: {driver: a, pool: {name: a}, devices: [{name: a, attributes: {v: {version: '1'}}}]}`),
			"spec spec.devices[0].attributes[v].version spec.pool.resourceSliceCount"},
	})
}

func TestAdminAccessNeedsALabelledNamespace(t *testing.T) {
	run(t, func(_ *testing.T, c *clustertest.Cluster) {
		clustertest.Edit(c, "default", func(ns *corev1.Namespace) { ns.Labels[resourcev1.DRAAdminNamespaceLabelKey] = "true" })
		name := c.Create(deviceClaim(`adminAccess: true`)).GetName()
		// The claim stays editable without the label, or its finalizer could never go.
		clustertest.Edit(c, "default", func(ns *corev1.Namespace) { delete(ns.Labels, resourcev1.DRAAdminNamespaceLabelKey) })
		clustertest.Edit(c, name, func(claim *resourcev1.ResourceClaim) { claim.Labels = map[string]string{"a": "b"} })
	})
}

func TestClaimStatusFollowsItsAllocation(t *testing.T) {
	type status = resourcev1.ResourceClaimStatus
	allocate := func(request, device string) func(*status) {
		return func(s *status) {
			s.Allocation = &resourcev1.AllocationResult{}
			s.Allocation.Devices.Results = []resourcev1.DeviceRequestAllocationResult{
				{Request: request, Driver: "a", Pool: "a", Device: device},
			}
		}
	}
	reserve := func(s *status) {
		s.ReservedFor = []resourcev1.ResourceClaimConsumerReference{{Resource: "pods", Name: "a", UID: "1"}}
	}
	report := func(s *status) {
		s.Devices = []resourcev1.AllocatedDeviceStatus{{Driver: "a", Pool: "a", Device: "one"}}
	}
	run(t, func(t *testing.T, c *clustertest.Cluster) {
		name := c.Create(deviceClaim(`count: 1`)).GetName()
		for i, step := range []struct {
			edit func(*status)
			want string
		}{
			{reserve, "status.reservedFor"},
			{report, "status.devices[0]"},
			{allocate("other", "one"), "status.allocation.devices.results[0].request"},
			{allocate("gpu", "one"), ""},
			{allocate("gpu", "two"), "status.allocation"},
			{reserve, ""},
			{report, ""},
			{func(s *status) { s.Allocation, s.ReservedFor = nil, nil }, ""},
		} {
			_, err := clustertest.TryEdit(c, name, "status", func(claim *resourcev1.ResourceClaim) { step.edit(&claim.Status) })
			if refused(err) != step.want {
				t.Errorf("step %d: refused %q, want %q", i, refused(err), step.want)
			}
		}
		if left := clustertest.Get[*resourcev1.ResourceClaim](c, name).Status.Devices; len(left) > 0 {
			t.Errorf("a deallocated claim still reports %v", left)
		}
	})
}
