package scheduler_test

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/api/devicestate"
	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/testkit/faults"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

var withDevices = clustertest.Options{Controllers: []string{
	"scheduler", "serviceaccount", "garbagecollector", "resource-claim-controller", "device-taint-eviction-controller",
}}

const (
	resourceV1 = "apiVersion: resource.k8s.io/v1, kind: "
	noDevices  = "0/1 nodes are available: 1 cannot allocate all claims."
	ownGPU     = "resourceClaims: [{name: gpu, resourceClaimTemplateName: gpu}]"
)

// createGPUs makes the class and the template "gpu", and a node "a" with these devices.
func createGPUs(c *clustertest.Cluster, devices string) {
	c.Create(`{` + resourceV1 + `DeviceClass, metadata: {name: gpu}, spec: {}}`)
	c.Create(`{` + resourceV1 + `ResourceClaimTemplate, metadata: {name: gpu},
		spec: {spec: {devices: {requests: [{name: gpu, exactly: {deviceClassName: gpu}}]}}}}`)
	createGPUNode(c, "a", devices)
}

func createGPUNode(c *clustertest.Cluster, name, devices string) {
	createNode(c, name, 8)
	c.Create(fmt.Sprintf(`{`+resourceV1+`ResourceSlice, metadata: {name: %[1]s}, spec: {driver: gpu.example.com, nodeName: %[1]s,
		pool: {name: %[1]s, resourceSliceCount: 1}, devices: [%s]}}`, name, devices))
}

// createClaimant makes a claim with one request, and a Pod of the same name that uses it.
func createClaimant(c *clustertest.Cluster, name, request string) {
	c.Create(`{` + resourceV1 + `ResourceClaim, metadata: {name: ` + name + `}, spec: {devices: {requests: [{name: r, ` + request + `}]}}}`)
	createPod(c, name, 0, uses(name))
}

func uses(claim string) string {
	return "resourceClaims: [{name: gpu, resourceClaimName: " + claim + "}]"
}

func gpus(fields string) string { return "exactly: {deviceClassName: gpu, " + fields + "}" }

// expectAllocated settles, and then checks the devices of all claims, each as "pool/device".
func expectAllocated(t *testing.T, c *clustertest.Cluster, want string) {
	t.Helper()
	c.Settle()
	var devices []string
	for _, claim := range clustertest.List[*resourcev1.ResourceClaim](c, "") {
		if allocation := claim.Status.Allocation; allocation != nil {
			for _, result := range allocation.Devices.Results {
				devices = append(devices, result.Pool+"/"+result.Device)
			}
		}
	}
	slices.Sort(devices)
	if got := strings.Join(devices, " "); got != want {
		t.Errorf("allocated: got %q, want %q", got, want)
	}
}

func TestADeviceGoesToTheNextPodOnlyOnceItsUserHasStopped(t *testing.T) {
	clustertest.Run(t, withDevices, func(t *testing.T, c *clustertest.Cluster) {
		c.ForbidBadWrites()
		createGPUs(c, "{name: one}")
		createPod(c, "first", 0, ownGPU)
		expect(t, c, "first", "a")
		if events := c.Events("first"); len(events) != 1 {
			t.Errorf("a Pod that fits got the events %q", events)
		}
		createPod(c, "second", 0, ownGPU)
		createPod(c, "urgent", 0, ownGPU, "priorityClassName: system-node-critical")
		expect(t, c, "urgent", noDevices)

		c.Delete(clustertest.Get[*corev1.Pod](c, "first"))
		c.Advance(time.Hour)
		expect(t, c, "urgent", noDevices)
		deletePod(c, "first")
		expect(t, c, "urgent", "a")
		expect(t, c, "second", noDevices)

		clustertest.EditStatus(c, "urgent", func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodSucceeded })
		expect(t, c, "second", "a")
		if claims := clustertest.List[*resourcev1.ResourceClaim](c, ""); len(claims) != 1 {
			t.Errorf("%d claims are left for one Pod that needs one", len(claims))
		}
	})
}

func TestASharedClaimKeepsItsDevicesUntilItsLastPodGoes(t *testing.T) {
	clustertest.Run(t, withDevices, func(t *testing.T, c *clustertest.Cluster) {
		createGPUs(c, "{name: one}")
		createGPUNode(c, "b", "{name: one}")
		createClaimant(c, "shared", gpus(""))
		createPod(c, "second", 0, uses("shared"))
		createPod(c, "direct", 0, uses("shared"), "nodeName: a")
		c.Settle()
		createPod(c, "elsewhere", 0, uses("shared"), "nodeSelector: {host: c}")
		node := clustertest.Get[*corev1.Pod](c, "shared").Spec.NodeName
		expect(t, c, "second", node)
		if reserved := clustertest.Get[*resourcev1.ResourceClaim](c, "shared").Status.ReservedFor; len(reserved) != 3 {
			t.Errorf("the claim is reserved for %v", reserved)
		}
		createGPUNode(c, "c", "{name: one}")
		deletePod(c, "shared")
		deletePod(c, "second")
		expectAllocated(t, c, node+"/one")
		deletePod(c, "direct")
		expect(t, c, "elsewhere", "c")
		expectAllocated(t, c, "c/one")
		deletePod(c, "elsewhere")
		expectAllocated(t, c, "")
		if left := clustertest.Get[*resourcev1.ResourceClaim](c, "shared").Finalizers; len(left) > 0 {
			t.Errorf("a claim without devices has the finalizers %q", left)
		}
	})
}

func TestADeviceIsNotGivenTwiceWhileItsAllocationMayStillLand(t *testing.T) {
	clustertest.RunWith(t, clustertest.ClientGo, withDevices, func(t *testing.T, c *clustertest.Cluster) {
		createGPUs(c, "{name: one}")
		var sent atomic.Int32
		stop := c.Intercept(func(r faults.Request) (*http.Response, error) {
			switch {
			case !r.Is("update", "resourceclaims/status") || r.Name != "first":
				return r.Send()
			case sent.Add(1) == 1:
				return nil, faults.ErrLost
			}
			return faults.Refuse(apierrors.NewTooManyRequests("", 0)) // which says nothing about the first request
		})
		createClaimant(c, "first", gpus(""))
		c.Advance(time.Second)
		// This Pod keeps the claim wanted, and so unchanged, when the one that it was being allocated for has gone.
		createPod(c, "gated", 0, uses("first"), "schedulingGates: [{name: example.com/hold}]")
		deletePod(c, "first")
		createClaimant(c, "second", gpus(""))
		c.Advance(time.Minute)
		if node := clustertest.Get[*corev1.Pod](c, "second").Spec.NodeName; node != "" {
			t.Errorf("the second Pod is on %s, while the lost request could still be stored", node)
		}
		stop()
		c.Advance(time.Minute)
		expect(t, c, "second", "a")
		expectAllocated(t, c, "a/one")
	})
}

func TestADeviceIsNotGivenTwiceWhileACacheLags(t *testing.T) {
	clustertest.RunWith(t, clustertest.ClientGo, withDevices, func(t *testing.T, c *clustertest.Cluster) {
		createGPUs(c, "{name: one}")
		for _, name := range []string{"first", "second"} {
			createPod(c, name, 0, uses(name), "schedulingGates: [{name: example.com/hold}]")
			c.Create(`{` + resourceV1 + `ResourceClaim, metadata: {name: ` + name + `, finalizers: [` + resourcev1.Finalizer + `]},
				spec: {devices: {requests: [{name: r, ` + gpus("") + `}]}}}`)
		}
		c.Settle()
		release := c.Lag("resourceclaims")
		for _, name := range []string{"first", "second"} {
			clustertest.Edit(c, name, func(pod *corev1.Pod) { pod.Spec.SchedulingGates = nil })
			c.Advance(time.Minute)
		}
		release()
		expect(t, c, "first", "a")
		expect(t, c, "second", noDevices)
		expectAllocated(t, c, "a/one")

		// The claim is reserved for a Pod that the controller's cache does not have yet.
		release = c.Lag("pods")
		createPod(c, "unseen", 0, uses("first"), "nodeName: a")
		unseen := clustertest.Get[*corev1.Pod](c, "unseen")
		clustertest.EditStatus(c, "first", func(claim *resourcev1.ResourceClaim) {
			claim.Status.ReservedFor[0].Name, claim.Status.ReservedFor[0].UID = unseen.Name, unseen.UID
		})
		c.Advance(time.Minute)
		if clustertest.Get[*resourcev1.ResourceClaim](c, "first").Status.Allocation == nil {
			t.Error("the claim has lost its devices")
		}
		release()
		c.StopControllers()
		c.StartControllers()
		expect(t, c, "second", noDevices)
	})
}

func TestAPodWhoseClaimIsRefusedKeepsNoDeviceFromOthers(t *testing.T) {
	clustertest.RunWith(t, clustertest.ClientGo, withDevices, func(t *testing.T, c *clustertest.Cluster) {
		createGPUs(c, "{name: one}")
		var refusals atomic.Int32
		c.Intercept(func(r faults.Request) (*http.Response, error) {
			if r.Controller == "scheduler" && (r.Is("create", "resourceclaims") || r.Name == "denied" && r.Resource == "resourceclaims") {
				refusals.Add(1)
				return faults.Refuse(apierrors.NewForbidden(resourcev1.Resource("resourceclaims"), "", errors.New("no")))
			}
			return r.Send()
		})
		createClaimant(c, "denied", gpus(""))
		c.Create(`{apiVersion: v1, kind: Pod, metadata: {name: extended},
			spec: {containers: [{name: c, image: i, resources: {limits: {` + resourcev1.ResourceDeviceClassPrefix + `gpu: 1}}}]}}`)
		c.Advance(time.Minute)
		if n := refusals.Load(); n < 2 || n > 100 {
			t.Errorf("%d writes were refused in a minute", n)
		}
		createClaimant(c, "allowed", gpus(""))
		c.Advance(time.Second)
		expect(t, c, "allowed", "a")
	})
}

func TestWhatARequestCanAskFor(t *testing.T) {
	clustertest.RunWith(t, clustertest.Embedded, withDevices, func(t *testing.T, c *clustertest.Cluster) {
		c.ForbidBadWrites()
		createGPUs(c, `{name: small, attributes: {model: {string: small}}},
			{name: broken, attributes: {model: {string: broken}}, taints: [{key: broken, effect: NoSchedule}]},
			{name: shared, attributes: {model: {string: shared}}, allowMultipleAllocations: true, capacity: {memory: {value: 8Gi}}}`)
		model := func(name string) string {
			return `selectors: [{cel: {expression: 'device.attributes["gpu.example.com"].model == "` + name + `"'}}], `
		}
		threeGi := gpus(model("shared") + "capacity: {requests: {memory: 3Gi}}")
		for i, step := range [][2]string{
			{gpus(model("large")), noDevices},
			{`firstAvailable: [{name: x, deviceClassName: gpu, ` + model("large") + `}, {name: z, deviceClassName: gpu, ` + model("small") + `}]`, "a"},
			{gpus(model("small")), noDevices},
			{gpus(model("broken")), noDevices},
			{gpus(model("broken") + "tolerations: [{key: broken, operator: Exists}]"), "a"},
			{threeGi, "a"},
			{threeGi, "a"},
			{threeGi, noDevices},
			{"exactly: {deviceClassName: tpu}", "0/1 nodes are available: request r: device class tpu does not exist."},
		} {
			name := fmt.Sprint("step-", i)
			createClaimant(c, name, step[0])
			expect(t, c, name, step[1])
		}
		deletePod(c, "step-5")
		expect(t, c, "step-7", "a")
		createPod(c, "orphan", 0, uses("none"))
		expect(t, c, "orphan", `0/1 nodes are available: could not find ResourceClaim "default/none".`)
	})
}

func TestPartitionsShareTheirCounters(t *testing.T) {
	clustertest.RunWith(t, clustertest.Embedded, withDevices, func(t *testing.T, c *clustertest.Cluster) {
		createGPUs(c, "")
		for name, content := range map[string]string{
			"counters": "sharedCounters: [{name: card, counters: {memory: {value: 8Gi}}}]",
			"parts": `devices: [{name: half, consumesCounters: [{counterSet: card, counters: {memory: {value: 4Gi}}}]},
				{name: whole, consumesCounters: [{counterSet: card, counters: {memory: {value: 8Gi}}}]}]`,
		} {
			c.Create(`{` + resourceV1 + `ResourceSlice, metadata: {name: ` + name + `},
				spec: {driver: gpu.example.com, nodeName: a, pool: {name: card, resourceSliceCount: 2}, ` + content + `}}`)
		}
		createPod(c, "first", 0, ownGPU)
		expect(t, c, "first", "a")
		createPod(c, "second", 0, ownGPU)
		expect(t, c, "second", noDevices)
	})
}

func TestAClaimThatIsTooHardHoldsUpNobody(t *testing.T) {
	clustertest.RunWith(t, clustertest.Embedded, withDevices, func(t *testing.T, c *clustertest.Cluster) {
		var devices []string
		for i := range 31 {
			devices = append(devices, fmt.Sprintf("{name: d%d}", i))
		}
		createGPUs(c, strings.Join(devices, ", "))
		createClaimant(c, "greedy", gpus("count: 32"))
		expect(t, c, "greedy", "0/1 nodes are available: 1 timed out trying to allocate devices.")
	})
}

func TestAPodWaitsForItsBindingConditions(t *testing.T) {
	clustertest.Run(t, withDevices, func(t *testing.T, c *clustertest.Cluster) {
		createGPUs(c, "{name: one, bindingConditions: [Attached], bindingFailureConditions: [Broken]}")
		createClaimant(c, "web", gpus(""))
		allocatedAt := func() time.Time {
			c.Settle()
			return clustertest.Get[*resourcev1.ResourceClaim](c, "web").Status.Allocation.AllocationTimestamp.Time
		}
		report := func(condition string) {
			clustertest.EditStatus(c, "web", func(claim *resourcev1.ResourceClaim) {
				claim.Status.Devices = []resourcev1.AllocatedDeviceStatus{{
					Driver: "gpu.example.com", Pool: "a", Device: "one",
					Conditions: []metav1.Condition{{Type: condition, Status: "True", Reason: "Test", LastTransitionTime: metav1.Now()}},
				}}
			})
		}
		first := allocatedAt()
		if pod := clustertest.Get[*corev1.Pod](c, "web"); pod.Spec.NodeName != "" || pod.Status.NominatedNodeName != "a" {
			t.Errorf("the Pod is bound to %q and nominated for %q", pod.Spec.NodeName, pod.Status.NominatedNodeName)
		}
		c.Advance(11 * time.Minute)
		second := allocatedAt()
		if got := second.Sub(first); got != 10*time.Minute {
			t.Errorf("the claim was allocated again after %v", got)
		}
		report("Broken")
		if !allocatedAt().After(second) {
			t.Error("a claim whose device has failed was not allocated again")
		}
		report("Attached")
		expect(t, c, "web", "a")
	})
}

func TestDevicesProvideExtendedResources(t *testing.T) {
	clustertest.Run(t, withDevices, func(t *testing.T, c *clustertest.Cluster) {
		c.ForbidBadWrites()
		createGPUs(c, "{name: one}, {name: two}")
		create := func(name, spec string) {
			c.Create(`{apiVersion: v1, kind: Pod, metadata: {name: ` + name + `},
				spec: {containers: [{name: c, image: i, resources: &gpus {limits: {example.com/gpu: 2}}}], ` + spec + `}}`)
		}
		create("first", "initContainers: [{name: setup, image: i, resources: *gpus}]")
		expect(t, c, "first", "0/1 nodes are available: 1 Insufficient example.com/gpu.")
		clustertest.Edit(c, "gpu", func(class *resourcev1.DeviceClass) { class.Spec.ExtendedResourceName = new("example.com/gpu") })
		expect(t, c, "first", "a")
		expectAllocated(t, c, "a/one a/two")
		status := clustertest.Get[*corev1.Pod](c, "first").Status.ExtendedResourceClaimStatus
		clustertest.Get[*resourcev1.ResourceClaim](c, status.ResourceClaimName)
		if got := fmt.Sprint(status.RequestMappings); !strings.Contains(got, "setup example.com/gpu container-1-request-0") {
			t.Errorf("the init container does not borrow the devices: %s", got)
		}

		create("second", "")
		expect(t, c, "second", noDevices)
		c.Create(`{apiVersion: v1, kind: Node, metadata: {name: plugin}, status: {allocatable: {pods: 9, example.com/gpu: 2}}}`)
		clustertest.Edit(c, "plugin", func(node *corev1.Node) { node.Spec.Taints = nil })
		expect(t, c, "second", "plugin")
		deletePod(c, "first")
		expectAllocated(t, c, "")
	})
}

func TestDeviceTaintsEvictPods(t *testing.T) {
	clustertest.Run(t, withDevices, func(t *testing.T, c *clustertest.Cluster) {
		c.ForbidBadWrites()
		createGPUs(c, "{name: one}, {name: two}, {name: three}")
		for _, claimant := range [][2]string{
			{"touchy", ""},
			{"patient", "tolerations: [{operator: Exists, effect: NoExecute, tolerationSeconds: 60}]"},
			{"tough", "tolerations: [{key: hot, operator: Exists}]"},
		} {
			createClaimant(c, claimant[0], gpus(claimant[1]))
			expect(t, c, claimant[0], "a")
		}
		check := func(evicted, condition string) {
			t.Helper()
			c.Settle()
			var names []string
			for _, pod := range clustertest.List[*corev1.Pod](c, "") {
				if pod.DeletionTimestamp != nil && podstate.Disrupted(pod) {
					names = append(names, pod.Name)
				}
			}
			reported := clustertest.Get[*resourcev1.DeviceTaintRule](c, "hot").Status.Conditions[0]
			if got := fmt.Sprint(names, reported.Status, ": ", reported.Message); got != evicted+condition {
				t.Errorf("got %q, want %q", got, evicted+condition)
			}
		}
		c.Create(`{` + resourceV1 + `DeviceTaintRule, metadata: {name: hot},
			spec: {deviceSelector: {pool: a}, taint: {key: hot, effect: None}}}`)
		c.Advance(time.Hour)
		check("[]", "False: With the effect NoExecute, 2 Pods would be evicted.")
		clustertest.Edit(c, "hot", func(rule *resourcev1.DeviceTaintRule) { rule.Spec.Taint.Effect = "NoExecute" })
		c.Advance(50 * time.Second)
		c.StopControllers()
		c.StartControllers()
		check("[touchy]", "True: 1 Pod must still be evicted.")
		c.Advance(10 * time.Second)
		check("[patient touchy]", "False: All affected Pods have been evicted.")

		clustertest.Edit(c, "a", func(slice *resourcev1.ResourceSlice) {
			slice.Spec.Devices[2].Taints = []resourcev1.DeviceTaint{{Key: "gone", Effect: "NoExecute"}}
		})
		check("[patient touchy tough]", "False: All affected Pods have been evicted.")
	})
}

func TestSimulatedNodesHaveDevicesByAnnotation(t *testing.T) {
	clustertest.Run(t, clustertest.Options{Nodes: 1}, func(t *testing.T, c *clustertest.Cluster) {
		annotate := func(devices string) {
			clustertest.Edit(c, "node-1", func(node *corev1.Node) {
				metav1.SetMetaDataAnnotation(&node.ObjectMeta, "simulate.setpoint.dev/devices", devices)
			})
		}
		annotate("gpu=1")
		c.Create(`{` + resourceV1 + `ResourceClaimTemplate, metadata: {name: gpu},
			spec: {spec: {devices: {requests: [{name: gpu, exactly: {deviceClassName: gpu, count: 2}}]}}}}`)
		createPod(c, "scheduled", 0, ownGPU)
		createPod(c, "direct", 0, ownGPU, "nodeName: node-1")
		expect(t, c, "scheduled", noDevices)
		annotate("gpu = 4, nic=1")
		clustertest.Await(c, "scheduled", podstate.Ready)
		annotate("gpu=many")
		c.Advance(time.Minute)
		expectAllocated(t, c, "node-1/device-0 node-1/device-1")
		c.AwaitEvent("direct", "FailedPrepareDynamicResources")
		if podstate.Ready(clustertest.Get[*corev1.Pod](c, "direct")) {
			t.Error("a Pod runs without its devices")
		}
		clustertest.AwaitCount[*resourcev1.ResourceSlice](c, "", 2)
		annotate("")
		clustertest.AwaitCount[*resourcev1.ResourceSlice](c, "", 0)
	})
}

func TestExtendedResourcesNeedTheirFeature(t *testing.T) {
	older := withDevices
	older.Features = features.MustNew("1.34")
	clustertest.RunWith(t, clustertest.Embedded, older, func(t *testing.T, c *clustertest.Cluster) {
		const implicit = resourcev1.ResourceDeviceClassPrefix + "gpu"
		createGPUs(c, "{name: one}")
		c.Create(`{apiVersion: v1, kind: Pod, metadata: {name: implicit},
			spec: {containers: [{name: c, image: i, resources: {limits: {` + implicit + `: 1}}}]}}`)
		expect(t, c, "implicit", "0/1 nodes are available: 1 Insufficient "+implicit+".")
		createPod(c, "claiming", 0, ownGPU)
		expect(t, c, "claiming", "a")
	})
}

func TestAConflictDoesNotFreeADevice(t *testing.T) {
	clustertest.RunWith(t, clustertest.ClientGo, withDevices, func(t *testing.T, c *clustertest.Cluster) {
		createGPUs(c, "{name: one}")
		for _, name := range []string{"first", "urgent"} {
			createPod(c, "keeps-"+name, 0, uses(name), "schedulingGates: [{name: example.com/hold}]")
			c.Create(`{` + resourceV1 + `ResourceClaim, metadata: {name: ` + name + `, finalizers: [` + resourcev1.Finalizer + `]},
				spec: {devices: {requests: [{name: r, ` + gpus("") + `}]}}}`)
		}
		c.Settle()
		defer c.Lag("resourceclaims")()
		var timedOut atomic.Bool
		c.Intercept(func(r faults.Request) (*http.Response, error) {
			response, err := r.Send()
			if err != nil || !r.Is("update", "resourceclaims/status") || timedOut.Swap(true) {
				return response, err
			}
			_ = response.Body.Close()
			// The update is stored, and this is what client-go gets for its own repetition.
			return faults.Refuse(apierrors.NewConflict(resourcev1.Resource("resourceclaims"), r.Name, errors.New("modified")))
		})
		createPod(c, "first", 0, uses("first"))
		c.Settle()
		createPod(c, "urgent", 0, uses("urgent"), "priorityClassName: system-node-critical")
		c.Advance(time.Minute)
		expectAllocated(t, c, "a/one")
	})
}

func TestALaggingCacheEvictsNoPod(t *testing.T) {
	const rule = `{` + resourceV1 + `DeviceTaintRule, metadata: {name: hot},
		spec: {deviceSelector: {device: one}, taint: {key: hot, effect: NoExecute}}}`
	// The test plays a scheduler whose caches are up to date.
	place := func(c *clustertest.Cluster, name, device string) {
		createPod(c, name, 0, uses("shared"), "nodeName: a")
		pod := clustertest.Get[*corev1.Pod](c, name)
		clustertest.EditStatus(c, "shared", func(claim *resourcev1.ResourceClaim) { claim.Status = resourcev1.ResourceClaimStatus{} })
		clustertest.EditStatus(c, "shared", func(claim *resourcev1.ResourceClaim) {
			claim.Status.ReservedFor = []resourcev1.ResourceClaimConsumerReference{devicestate.Consumer(pod)}
			claim.Status.Allocation = &resourcev1.AllocationResult{Devices: resourcev1.DeviceAllocationResult{
				Results: []resourcev1.DeviceRequestAllocationResult{{Request: "r", Driver: "gpu.example.com", Pool: "a", Device: device}},
			}}
		})
		c.Advance(time.Minute)
	}
	options := clustertest.Options{Controllers: []string{"serviceaccount", "device-taint-eviction-controller"}}
	clustertest.RunWith(t, clustertest.ClientGo, options, func(t *testing.T, c *clustertest.Cluster) {
		wantDisrupted := func(name string, want bool) {
			t.Helper()
			if got := podstate.Disrupted(clustertest.Get[*corev1.Pod](c, name)); got != want {
				t.Errorf("%s is disrupted: %t, want %t", name, got, want)
			}
		}
		createGPUs(c, "{name: one}, {name: two}, {name: three, taints: [{key: hot, effect: NoExecute}]}")
		c.Create(`{` + resourceV1 + `ResourceClaim, metadata: {name: shared}, spec: {devices: {requests: [{name: r, ` + gpus("") + `}]}}}`)
		hot := c.Create(rule)
		place(c, "evicted", "one")
		wantDisrupted("evicted", true)

		release := c.Lag("resourceclaims")
		place(c, "on-another-device", "two")
		wantDisrupted("on-another-device", false)
		release()

		defer c.Lag("devicetaintrules")()
		c.Delete(hot)
		place(c, "after-the-rule", "one")
		wantDisrupted("after-the-rule", false)

		defer c.Lag("resourceslices")()
		clustertest.Edit(c, "a", func(slice *resourcev1.ResourceSlice) { slice.Spec.Devices[2].Taints = nil })
		place(c, "after-the-taint", "three")
		wantDisrupted("after-the-taint", false)
	})
}

func TestAFreedDeviceHelpsOnEachNodeThatCanUseIt(t *testing.T) {
	clustertest.RunWith(t, clustertest.Embedded, withDevices, func(t *testing.T, c *clustertest.Cluster) {
		createGPUs(c, "")
		createNode(c, "b", 8)
		c.Create(`{` + resourceV1 + `ResourceSlice, metadata: {name: fabric}, spec: {driver: gpu.example.com, allNodes: true,
			pool: {name: fabric, resourceSliceCount: 1}, devices: [{name: one, bindsToNode: true}]}}`)
		createPod(c, "first", 0, ownGPU, "nodeSelector: {host: a}")
		expect(t, c, "first", "a")
		createPod(c, "second", 0, ownGPU, "nodeSelector: {host: b}")
		expectAllocated(t, c, "fabric/one")
		deletePod(c, "first")
		expect(t, c, "second", "b")
	})
}

func TestAPodGoesWhereItGetsItsFirstChoiceOfDevice(t *testing.T) {
	clustertest.RunWith(t, clustertest.Embedded, withDevices, func(t *testing.T, c *clustertest.Cluster) {
		createGPUs(c, "{name: one}")
		createGPUNode(c, "b", "{name: one}, {name: two}")
		c.Settle()
		createClaimant(c, "web", "firstAvailable: [{name: both, deviceClassName: gpu, count: 2}, {name: single, deviceClassName: gpu}]")
		expect(t, c, "web", "b") // a tie would go to a
		expectAllocated(t, c, "b/one b/two")
	})
}
