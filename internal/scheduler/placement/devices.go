package placement

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	claimhelper "k8s.io/dynamic-resource-allocation/resourceclaim"

	"github.com/setpoint/setpoint/internal/api/deviceallocator"
	"github.com/setpoint/setpoint/internal/api/devicestate"
)

// A ClaimUse is one of the ResourceClaims that a Pod uses on its node.
type ClaimUse struct {
	// Claim has no resourceVersion if it is the one for the Pod's extended resources, and is yet to be created.
	Claim *resourcev1.ResourceClaim
	// Allocation is the devices to give it, or nil if it has some.
	Allocation *resourcev1.AllocationResult
}

// errAwaitsClaim is no reason to report: the claim controller is about to make a claim, or reports itself why not.
var errAwaitsClaim = errors.New("waiting for the resource claim controller")

// deviceNeeds are what a Pod's ResourceClaims and extended resources ask of a node.
type deviceNeeds struct {
	claims []*resourcev1.ResourceClaim
	// classes has the DeviceClass of each extended resource of the Pod that devices can provide.
	classes map[corev1.ResourceName]string
	// extended is the claim that an earlier attempt has made for those, if any. It is among claims.
	extended *resourcev1.ResourceClaim

	allocator *deviceallocator.Search // nil until it is needed
	// byNode saves preemption, which checks a node many times, from allocating again. Evicting Pods frees no device.
	byNode map[*node]deviceFit
	// misplaced are the claims whose allocation or requests have ruled out a node that would otherwise do.
	misplaced []*resourcev1.ResourceClaim
	// fault is an error in a claim or a class, for which the allocator has refused a node.
	fault error
}

// A deviceFit is how a Pod's claims can be met on one node, or why they cannot.
type deviceFit struct {
	uses     []ClaimUse
	mappings []corev1.ContainerExtendedResourceRequest
	whyNot   string
}

// deviceNeedsOf fails if the state of a claim keeps the Pod off all nodes.
func (c *Cluster) deviceNeedsOf(pod *Pod) (needs deviceNeeds, err error) {
	if !pod.profile.filters(DynamicResources) {
		if len(pod.Spec.ResourceClaims) > 0 {
			err = errors.New("pod has resourceClaims, and its scheduler profile has the plugin DynamicResources switched off")
		}
		return needs, err
	}
	for i := range pod.Spec.ResourceClaims {
		claim, err := c.claimOf(pod, &pod.Spec.ResourceClaims[i])
		if err != nil {
			return needs, err
		}
		if claim != nil && !slices.Contains(needs.claims, claim) {
			needs.claims = append(needs.claims, claim)
		}
	}
	for resource := range pod.requests.others {
		if class := c.classFor(pod, resource); class != "" {
			if needs.classes == nil {
				needs.classes = map[corev1.ResourceName]string{}
			}
			needs.classes[resource] = class
		}
	}
	if needs.extended = c.ExtendedClaim(pod.Pod); needs.extended != nil {
		needs.claims = append(needs.claims, needs.extended)
	}
	for _, claim := range needs.claims {
		if err := c.checkResourceClaim(pod, claim); err != nil {
			return needs, err
		}
	}
	return needs, nil
}

// claimOf returns nil for an entry that needs no claim.
func (c *Cluster) claimOf(pod *Pod, entry *corev1.PodResourceClaim) (*resourcev1.ResourceClaim, error) {
	name, generated, err := claimhelper.Name(pod.Pod, entry)
	if err == nil && name == nil {
		return nil, nil
	}
	var claim *resourcev1.ResourceClaim
	if err == nil {
		claim = c.resourceClaims[types.NamespacedName{Namespace: pod.Namespace, Name: *name}]
	}
	switch {
	case claim != nil && generated:
		return claim, claimhelper.IsForPod(pod.Pod, claim, false)
	case claim != nil:
		return claim, nil
	case !c.inventory.HasClasses(): // as on a server without that API, where nobody else would say so
		return nil, errors.New("pod has resourceClaims, and the cluster has no DeviceClass in resource.k8s.io/v1")
	case entry.ResourceClaimTemplateName != nil:
		return nil, errAwaitsClaim
	case err != nil:
		return nil, err
	}
	return nil, fmt.Errorf("could not find ResourceClaim %q", pod.Namespace+"/"+*name)
}

func (c *Cluster) checkResourceClaim(pod *Pod, claim *resourcev1.ResourceClaim) error {
	switch {
	case claim.DeletionTimestamp != nil:
		return fmt.Errorf("resourceclaim %q is being deleted", claim.Name)
	case devicestate.IsFull(claim) && !devicestate.IsReservedFor(claim, pod.Pod):
		return errors.New("resourceclaim in use")
	case claim.Status.Allocation != nil:
		return nil
	}
	for _, request := range claim.Spec.Devices.Requests {
		if r := request.Exactly; r != nil && !c.inventory.HasClass(r.DeviceClassName) {
			return fmt.Errorf("request %s: device class %s does not exist", request.Name, r.DeviceClassName)
		}
		for _, r := range request.FirstAvailable {
			if !c.inventory.HasClass(r.DeviceClassName) {
				return fmt.Errorf("request %s/%s: device class %s does not exist", request.Name, r.Name, r.DeviceClassName)
			}
		}
	}
	return nil
}

// classFor returns the DeviceClass that provides a resource to the Pod on a node that has none of it, or "".
func (c *Cluster) classFor(pod *Pod, resource corev1.ResourceName) string {
	if !c.ExtendedResources || !pod.profile.filters(DynamicResources) {
		return ""
	}
	return c.inventory.ClassFor(resource)
}

// MayUseDevices reports whether a change to the devices can change where the Pod fits.
func (p *Pod) MayUseDevices() bool {
	for resource := range p.requests.others {
		if strings.Contains(string(resource), "/") {
			return true
		}
	}
	return len(p.Spec.ResourceClaims) > 0
}

// LacksDevices reports whether a node is sure to have too few free devices for the Pod.
func (c *Cluster) LacksDevices(pod *Pod, nodeName string) bool {
	n := c.existing(nodeName)
	needs, err := c.deviceNeedsOf(pod)
	if n == nil || err != nil {
		return false
	}
	s := &search{Cluster: c, pod: pod, devices: needs}
	return s.devicesOn(n).whyNot == deviceallocator.ErrNoDevices.Error()
}

func (s *search) deviceFilter(n *node) filterResult {
	if fit := s.devicesOn(n); fit.whyNot != "" {
		return reject(fit.whyNot, 0)
	}
	return filterResult{}
}

func (s *search) devicesOn(n *node) deviceFit {
	needs := &s.devices
	if len(needs.claims)+len(needs.classes) == 0 {
		return deviceFit{}
	}
	fit, known := needs.byNode[n]
	if !known {
		if needs.byNode == nil {
			needs.byNode = map[*node]deviceFit{}
		}
		fit = s.fitDevices(n)
		needs.byNode[n] = fit
	}
	return fit
}

func (s *search) fitDevices(n *node) (fit deviceFit) {
	needs := &s.devices
	// A node that has an extended resource in its status provides it by a device plugin.
	classes := maps.Clone(needs.classes)
	maps.DeleteFunc(classes, func(resource corev1.ResourceName, _ string) bool { return n.allocatable.other(resource) > 0 })
	wanted, mappings := devicestate.ExtendedClaim(s.pod.Pod, classes)
	claims := needs.claims
	if wanted != nil && needs.extended == nil {
		claims = append(slices.Clip(claims), wanted)
	}
	var unallocated []*resourcev1.ResourceClaim
	for _, claim := range claims {
		isOutdated := claim == needs.extended && (wanted == nil || !equality.Semantic.DeepEqual(claim.Spec, wanted.Spec))
		if isOutdated || !isAvailableOn(claim, n) {
			if !slices.Contains(needs.misplaced, claim) {
				needs.misplaced = append(needs.misplaced, claim)
			}
			fit.whyNot = "resourceclaim not available on the node"
		} else if claim.Status.Allocation == nil {
			unallocated = append(unallocated, claim)
		}
	}
	if fit.whyNot != "" {
		return fit
	}
	allocations, err := s.allocate(n, unallocated)
	if err != nil {
		return deviceFit{whyNot: err.Error()}
	}
	for _, claim := range claims {
		use := ClaimUse{Claim: claim}
		if at := slices.Index(unallocated, claim); at >= 0 {
			use.Allocation = &allocations[at]
		}
		fit.uses = append(fit.uses, use)
	}
	fit.mappings = mappings
	return fit
}

func (s *search) allocate(n *node, claims []*resourcev1.ResourceClaim) ([]resourcev1.AllocationResult, error) {
	needs := &s.devices
	if len(claims) == 0 || needs.fault != nil {
		return nil, needs.fault
	}
	if needs.allocator == nil {
		needs.allocator = s.inventory.NewSearch(s.pod.profile.FilterTimeout)
	}
	allocations, err := needs.allocator.Allocate(n.object, claims)
	if _, onlyHere := errors.AsType[deviceallocator.NodeError](err); !onlyHere {
		needs.fault = err
	}
	return allocations, err
}

// isAvailableOn is true for a claim that has no devices yet.
func isAvailableOn(claim *resourcev1.ResourceClaim, n *node) bool {
	allocation := claim.Status.Allocation
	if allocation == nil || allocation.NodeSelector == nil {
		return true
	}
	matches, _ := nodeaffinity.NewLazyErrorNodeSelector(allocation.NodeSelector).Match(n.object) // a malformed term matches no node
	return matches
}

// preferenceScores is highest where requests with firstAvailable get their earliest alternatives.
func (s *search) preferenceScores(nodes []*node) []float64 {
	if len(s.devices.claims) == 0 {
		return nil
	}
	return normalizeByMax(scoreEach(nodes, func(n *node) (score float64) {
		for _, use := range s.devicesOn(n).uses {
			if use.Allocation != nil {
				score += preferenceOf(use)
			}
		}
		return score
	}))
}

func preferenceOf(use ClaimUse) (score float64) {
	for _, request := range use.Claim.Spec.Devices.Requests {
		for rank, alternative := range request.FirstAvailable {
			if slices.ContainsFunc(use.Allocation.Devices.Results, func(r resourcev1.DeviceRequestAllocationResult) bool {
				return r.Request == request.Name+"/"+alternative.Name
			}) {
				score += float64(resourcev1.FirstAvailableDeviceRequestMaxSize - rank)
			}
		}
	}
	return score
}
