package resources_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/api/features"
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

func deviceSlice(fields string) string {
	return inGroup("resource", "ResourceSlice", `spec: {driver: a, nodeName: a, pool: {name: a, resourceSliceCount: 1}, `+fields+`}`)
}

func TestTheNewerFieldsOfDevicesAreValidated(t *testing.T) {
	device := func(fields string) string { return deviceSlice("devices: [{name: d, " + fields + "}]") }
	policy := func(fields string) string {
		return device("allowMultipleAllocations: true, capacity: {m: {value: 8, requestPolicy: {" + fields + "}}}")
	}
	const (
		d        = "spec.devices[0]"
		p        = d + ".capacity[m].requestPolicy"
		counters = "sharedCounters: [{name: s, counters: {m: {value: 1}}}]"
	)
	expectRefusals(t, []struct{ manifest, want string }{
		{deviceSlice(counters), ""},
		{deviceSlice(counters + ", devices: [{name: d}]"), "spec"},
		{deviceSlice("sharedCounters: [{name: s}]"), "spec.sharedCounters[0].counters"},
		{deviceSlice("perDeviceNodeSelection: true"), "spec"},
		{device("nodeName: a"), d},
		{device("consumesCounters: [{counters: {M: {value: 1}}}]"), d + ".consumesCounters[0].counterSet " + d + ".consumesCounters[0].counters[M]"},
		{device("taints: [{key: a, effect: PreferNoSchedule}]"), d + ".taints[0].effect"},
		{device("bindingConditions: [A]"), d + ".bindingFailureConditions"},
		{device("capacity: {m: {value: 8, requestPolicy: {default: 1}}}"), p},
		{policy("default: 2, validRange: {min: 0, max: 8, step: 2}"), ""},
		{policy("default: 3, validRange: {min: 0, max: 10, step: 2}"), p + ".validRange.max " + p + ".validRange.step"},
		{policy("default: 1, validValues: [4, 2]"), p + ".validValues " + p + ".validValues[1]"},
		{policy("validValues: [1]"), p + ".default"},
		{inGroup("resource", "DeviceClass", "spec: {extendedResourceName: cpu}"), "spec.extendedResourceName"},
		{inGroup("resource", "DeviceTaintRule", "spec: {deviceSelector: {device: A}, taint: {key: a}}"),
			"spec.deviceSelector.device spec.taint.effect"},
		{inGroup("resource", "ResourceClaim", "spec: {devices: {constraints: [{distinctAttribute: short}, {}]}}"),
			"spec.devices.constraints[0].distinctAttribute spec.devices.constraints[1]"},
	})
}

func TestATaintKeepsItsTimeWhenADriverRepeatsIt(t *testing.T) {
	run(t, func(t *testing.T, c *clustertest.Cluster) {
		created := c.Create(deviceSlice("devices: [{name: d, taints: [{key: a, effect: NoExecute}]}]"))
		c.Advance(time.Minute)
		slice := clustertest.Edit(c, created.GetName(),
			func(slice *resourcev1.ResourceSlice) { slice.Spec.Devices[0].Taints[0].TimeAdded = nil })
		if slice.Spec.Devices[0].Taints[0].TimeAdded == nil || slice.ResourceVersion != created.GetResourceVersion() {
			t.Errorf("the slice has changed to %v", slice.Spec.Devices[0].Taints)
		}
	})
}

func TestEachPartOfAClaimsStatusNeedsItsOwnRight(t *testing.T) {
	run(t, func(t *testing.T, c *clustertest.Cluster) {
		name := c.Create(deviceClaim(`count: 1`)).GetName()
		grant := func(user, rule string) {
			c.Create(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: ` + user + `}, rules: [
				{apiGroups: [resource.k8s.io], resources: [resourceclaims, resourceclaims/status], verbs: [get, update]},
				{apiGroups: [resource.k8s.io], ` + rule + `}]}`)
			c.Create(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: ` + user + `},
				roleRef: {kind: ClusterRole, name: ` + user + `}, subjects: [{kind: User, name: ` + user + `}]}`)
		}
		grant("scheduler", "resources: [resourceclaims/binding], verbs: [update]")
		grant("driver", "resources: [resourceclaims/driver], resourceNames: [a], verbs: ['arbitrary-node:update']")
		allocate := func(claim *resourcev1.ResourceClaim) {
			claim.Status.Allocation = &resourcev1.AllocationResult{}
			claim.Status.Allocation.Devices.Results = []resourcev1.DeviceRequestAllocationResult{
				{Request: "gpu", Driver: "a", Pool: "a", Device: "one"},
			}
		}
		report := func(claim *resourcev1.ResourceClaim) {
			claim.Status.Devices = []resourcev1.AllocatedDeviceStatus{{Driver: "a", Pool: "a", Device: "one"}}
		}
		for i, step := range []struct {
			user string
			edit func(*resourcev1.ResourceClaim)
			want string
		}{
			{"driver", allocate, "status"},
			{"scheduler", allocate, ""},
			{"scheduler", report, "status.devices"},
			{"driver", report, ""},
			{"scheduler", func(claim *resourcev1.ResourceClaim) { claim.Status.Allocation = nil }, ""},
		} {
			claim := clustertest.Get[*resourcev1.ResourceClaim](c, name)
			step.edit(claim)
			_, err := c.As(step.user).ResourceV1().ResourceClaims("default").UpdateStatus(t.Context(), claim, metav1.UpdateOptions{})
			if refused(err) != step.want {
				t.Errorf("step %d: refused %q, want %q", i, refused(err), step.want)
			}
		}
	})
}

func TestClaimsAreServedInTheBetaVersions(t *testing.T) {
	set, err := features.New(features.Config{RuntimeConfig: map[string]bool{"resource.k8s.io/v1beta1": true, "resource.k8s.io/v1beta2": true}})
	if err != nil {
		t.Fatal(err)
	}
	options := clustertest.Options{Features: set, Controllers: []string{"none"}}
	clustertest.RunWith(t, clustertest.Embedded, options, func(t *testing.T, c *clustertest.Cluster) {
		c.Create(`{apiVersion: resource.k8s.io/v1beta1, kind: ResourceClaim, metadata: {name: old},
			spec: {devices: {requests: [{name: gpu, deviceClassName: gpu}]}}}`)
		claim, err := c.Client.ResourceV1beta2().ResourceClaims("default").Get(t.Context(), "old", metav1.GetOptions{})
		if err != nil {
			t.Fatal(err)
		}
		if r := claim.Spec.Devices.Requests[0].Exactly; r == nil || r.DeviceClassName != "gpu" || r.Count != 1 {
			t.Errorf("the request is %v", r)
		}
	})
}
