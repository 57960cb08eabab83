package explain

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	resourcehelper "k8s.io/component-helpers/resource"
	claimhelper "k8s.io/dynamic-resource-allocation/resourceclaim"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/deviceallocator"
	"github.com/setpoint/setpoint/internal/api/devicestate"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

// awaitsDevices reports whether a Pod waits for a ResourceClaim that does not exist, for a driver to prepare its devices,
// or for a reservation that only a scheduler would have made.
func (a *analysis) awaitsDevices(f *Finding, pod *corev1.Pod) bool {
	since := pod.CreationTimestamp.Time
	lacks := func(resource control.Resource, name string) bool {
		f.setSummary("Pending until it has its ResourceClaims")
		absent := missing(resource, pod.Namespace, name, since)
		absent.setCause(MissingResourceClaim, since, absent.Advice)
		f.waitFor(absent)
		return true
	}
	for _, entry := range pod.Spec.ResourceClaims {
		name, generated, err := claimhelper.Name(pod, &entry)
		if err != nil && entry.ResourceClaimTemplateName != nil {
			if _, known := get(a, kinds.ResourceClaimTemplates, pod.Namespace, *entry.ResourceClaimTemplateName); known == absent {
				return lacks(kinds.ResourceClaimTemplates.Resource, *entry.ResourceClaimTemplateName)
			}
			f.setSummary("Pending: its ResourceClaim for %s has not been made", entry.Name)
			if warning := a.latestWarning(pod, "FailedResourceClaimCreation"); warning != nil {
				f.setSummary("Pending: %s", warning.Message)
				f.setCause(Refused, since, "Correct what the message names.")
			} else {
				a.setCauseAfter(f, IdleController, since, shortGrace,
					"Check that the cluster serves resource.k8s.io, and that resource-claim-controller runs.")
			}
			return true
		}
		if name == nil {
			continue
		}
		switch claim, known := get(a, kinds.ResourceClaims, pod.Namespace, *name); {
		case known == absent && !generated:
			return lacks(kinds.ResourceClaims.Resource, *name)
		case known == present && a.awaitsResourceClaim(f, pod, claim):
			return true
		}
	}
	return a.hasRefusedClaim(f, pod)
}

// hasRefusedClaim reports whether the scheduler's last word on a Pod is that it may not write one of its claims.
func (a *analysis) hasRefusedClaim(f *Finding, pod *corev1.Pod) bool {
	if pod.Spec.NodeName != "" || len(pod.Spec.ResourceClaims) == 0 && pod.Status.ExtendedResourceClaimStatus == nil {
		return false
	}
	warning := a.latestWarning(pod, "FailedScheduling")
	if warning == nil || !strings.HasPrefix(warning.Message, "allocating devices: ") {
		return false
	}
	f.setSummary("Pending: the scheduler was refused when %s", warning.Message)
	f.setCause(Refused, pod.CreationTimestamp.Time, "Correct what the message names.")
	return true
}

func (a *analysis) awaitsResourceClaim(f *Finding, pod *corev1.Pod, claim *resourcev1.ResourceClaim) bool {
	allocation, awaited := claim.Status.Allocation, devicestate.BindingOf(claim).Awaited
	switch {
	case pod.Spec.NodeName != "" && allocation == nil:
		f.setSummary("Pending on %s: its ResourceClaim %s has no devices, which only a scheduler allocates", pod.Spec.NodeName,
			claim.Name)
		a.setCauseAfter(f, NoDevice, pod.CreationTimestamp.Time, shortGrace,
			"Choose the node with a nodeSelector in place of spec.nodeName.")
	case pod.Spec.NodeName == "" && awaited != "" && devicestate.IsReservedFor(claim, pod):
		since := pod.CreationTimestamp.Time
		if allocation.AllocationTimestamp != nil {
			since = allocation.AllocationTimestamp.Time
		}
		f.setSummary("Pending: its ResourceClaim %s waits for %s", claim.Name, awaited)
		a.setCauseAfter(f, NoDevice, since, longGrace, "Check the driver, which is to set that condition in the claim's status.")
	default:
		return false
	}
	return true
}

// lacksDevices reports whether the scheduler has refused a Pod for its devices, and says which request it cannot meet.
func (a *analysis) lacksDevices(f *Finding, pod *corev1.Pod, scheduled corev1.PodCondition) bool {
	parts := fitMessage.FindStringSubmatch(scheduled.Message)
	if parts == nil {
		return false
	}
	text, advice := parts[2], "Compare the Pod's ResourceClaims with `kubectl get resourceslices -o yaml`."
	switch reasons := parts[2]; {
	case strings.Contains(reasons, "device class"), strings.Contains(reasons, "no DeviceClass"):
		advice = "Install the driver that brings the DeviceClass, or correct the name of the class."
	case strings.Contains(reasons, "resourceclaim not available"):
		advice = "A claim that it shares has its devices on other nodes. Make room there, or give the Pod a claim of its own."
	case strings.Contains(reasons, "cannot allocate devices"):
		advice = "Correct the selector in the ResourceClaim or in its DeviceClass."
	case strings.Contains(reasons, deviceallocator.ErrNoDevices.Error()), strings.Contains(reasons, deviceallocator.ErrTimedOut.Error()):
		if unmet, remedy := a.unmetRequest(pod, a.eligibleNodes(pod, reasons)); unmet != "" {
			text, advice = unmet, remedy
		} else if strings.Contains(reasons, "Insufficient") { // the devices may be free on a node that has no room
			return false
		}
	default:
		return false
	}
	f.setSummary("Pending, %s nodes fit: %s", parts[1], text)
	f.setCause(NoDevice, scheduled.LastTransitionTime.Time, advice)
	return true
}

// allocationPatience bounds each of the searches by which a request is examined.
const allocationPatience = time.Second

// A deviceProbe asks the scheduler's allocator what it could give to a Pod, on the nodes that the Pod can run on.
type deviceProbe struct {
	nodes []*corev1.Node
	// actual is the cluster as it is, idle is the same with no device in use, and pristine has no taints either.
	actual, idle, pristine *deviceallocator.Inventory
}

// unmetRequest says which request of a Pod's claims no device meets. It returns "" if it cannot tell.
func (a *analysis) unmetRequest(pod *corev1.Pod, nodes []*corev1.Node) (text, advice string) {
	probe, seen := a.newDeviceProbe(nodes)
	if !seen {
		return "", ""
	}
	var claims []*resourcev1.ResourceClaim
	for name := range claimhelper.PodClaims(pod) {
		if claim, known := get(a, kinds.ResourceClaims, pod.Namespace, name); known == present && claim.Status.Allocation == nil {
			claims = append(claims, claim)
		}
	}
	if pod.Status.ExtendedResourceClaimStatus == nil {
		classes := map[corev1.ResourceName]string{}
		for resource := range resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{}) {
			if class := probe.actual.ClassFor(resource); class != "" {
				classes[resource] = class
			}
		}
		if claim, _ := devicestate.ExtendedClaim(pod, classes); claim != nil {
			claims = append(claims, claim)
		}
	}
	for _, claim := range claims {
		for _, request := range claim.Spec.Devices.Requests {
			if problem, advice := probe.examine(request); problem != "" {
				return fmt.Sprintf("%s %s", describeRequest(claim, request), problem), advice
			}
		}
		if !probe.fits(probe.actual, claim) {
			return fmt.Sprintf("each request of its ResourceClaim %s can be met, but on no node all of them within its constraints",
				claim.Name), "Ask for fewer devices, loosen the constraints, or free some devices."
		}
	}
	if len(claims) > 1 && !probe.fits(probe.actual, claims...) {
		return "each of its ResourceClaims can be met, but on no node all of them", "Ask for fewer devices, or free some."
	}
	return "", ""
}

func describeRequest(claim *resourcev1.ResourceClaim, request resourcev1.DeviceRequest) string {
	if devicestate.IsExtendedClaim(claim) {
		return "its extended resource"
	}
	return fmt.Sprintf("the request %s of its ResourceClaim %s", request.Name, claim.Name)
}

func (a *analysis) newDeviceProbe(nodes []*corev1.Node) (probe deviceProbe, seen bool) {
	classes, classesSeen := list(a, kinds.DeviceClasses, "", nil)
	published, slicesSeen := list(a, kinds.ResourceSlices, "", nil)
	claims, claimsSeen := list(a, kinds.ResourceClaims, "", nil)
	rules, _ := list(a, kinds.DeviceTaintRules, "", nil) // most versions do not serve them
	probe = deviceProbe{nodes, deviceallocator.NewInventory(), deviceallocator.NewInventory(), deviceallocator.NewInventory()}
	for _, class := range classes {
		probe.actual.SetClass(class.Name, class)
		probe.idle.SetClass(class.Name, class)
		probe.pristine.SetClass(class.Name, class)
	}
	for _, slice := range published {
		probe.actual.SetSlice(slice.Name, slice)
		probe.idle.SetSlice(slice.Name, slice)
		untainted := slice.DeepCopy()
		for i := range untainted.Spec.Devices {
			untainted.Spec.Devices[i].Taints = nil
		}
		probe.pristine.SetSlice(slice.Name, untainted)
	}
	for _, rule := range rules {
		probe.actual.SetRule(rule.Name, rule)
		probe.idle.SetRule(rule.Name, rule)
	}
	for _, claim := range claims {
		probe.actual.Occupy(claim.Status.Allocation)
	}
	return probe, classesSeen && slicesSeen && claimsSeen && len(nodes) > 0
}

// examine takes away one obstacle after another, until a request can be met. It returns "" if it can be as it is.
func (p deviceProbe) examine(request resourcev1.DeviceRequest) (problem, advice string) {
	claim := &resourcev1.ResourceClaim{Spec: resourcev1.ResourceClaimSpec{
		Devices: resourcev1.DeviceClaim{Requests: []resourcev1.DeviceRequest{*request.DeepCopy()}},
	}}
	wanted, exactly := describeDemand(request), claim.Spec.Devices.Requests[0].Exactly
	switch {
	case p.fits(p.actual, claim):
		return "", ""
	case p.fits(p.idle, claim):
		return wanted + ", and other claims hold too many of those that suit it", "Free some devices, or add a node that has them."
	case p.fits(p.pristine, claim):
		return wanted + ", and those that suit it have a taint that it does not tolerate",
			"Remove the taint from the ResourceSlice or its DeviceTaintRule, or give the request a toleration."
	case exactly == nil:
		return wanted + ", and no node has the devices for any", "Add an alternative, or a node that has such devices."
	}
	exactly.AllocationMode, exactly.Count = resourcev1.DeviceAllocationModeExactCount, 1
	if p.fits(p.pristine, claim) {
		return wanted + ", and no node has that many that suit it", "Ask for fewer devices, or add a node that has more."
	}
	exactly.Capacity = nil
	if p.fits(p.pristine, claim) {
		return wanted + ", and none has the capacity that it asks for", "Ask for less capacity, or add larger devices."
	}
	exactly.Selectors = nil
	if p.fits(p.pristine, claim) {
		return wanted + ", and none matches its selectors",
			"Compare the selectors with the attributes in `kubectl get resourceslices -o yaml`."
	}
	return wanted + ", and no node that it can run on has any",
		"Install the driver, and check its ResourceSlices against the selectors of the DeviceClass."
}

func describeDemand(request resourcev1.DeviceRequest) string {
	switch r := request.Exactly; {
	case r == nil:
		return fmt.Sprintf("has %d alternatives", len(request.FirstAvailable))
	case r.AllocationMode == resourcev1.DeviceAllocationModeAll:
		return "asks for all of a node's devices of the class " + r.DeviceClassName
	case r.Count == 1:
		return "asks for 1 device of the class " + r.DeviceClassName
	default:
		return fmt.Sprintf("asks for %d devices of the class %s", r.Count, r.DeviceClassName)
	}
}

func (p deviceProbe) fits(inventory *deviceallocator.Inventory, claims ...*resourcev1.ResourceClaim) bool {
	search := inventory.NewSearch(allocationPatience)
	return slices.ContainsFunc(p.nodes, func(node *corev1.Node) bool {
		_, err := search.Allocate(node, claims)
		return err == nil
	})
}
