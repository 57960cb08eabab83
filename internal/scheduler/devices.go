package scheduler

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	claimhelper "k8s.io/dynamic-resource-allocation/resourceclaim"

	"github.com/setpoint/setpoint/internal/api/devicestate"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
	"github.com/setpoint/setpoint/internal/scheduler/placement"
)

// A Pod with ResourceClaims is bound in steps, and the cache must show each before the next is taken. Each claim first
// gets the finalizer, and then its allocation and the Pod's reservation. Drivers may then have to prepare the devices.
// The Pod stays assumed on its node meanwhile, and holds its devices against other Pods.
//
// Nothing records how far a Pod has got. It is tried again at each change of one of its claims, and the step follows
// from their state. So after a restart, or after upstream's scheduler, the work goes on where it was.

// prepareDevices takes the next step with each claim of a Pod that has a node, and reports whether none is left.
func (s *state) prepareDevices(a *attempt, choice placement.Choice) (ready bool) {
	p := a.pendingPod
	pod := p.pod.Pod
	var mapped *corev1.PodExtendedResourceClaimStatus
	if len(choice.RequestMappings) > 0 {
		mapped = &corev1.PodExtendedResourceClaimStatus{
			ResourceClaimName: choice.ResourceClaims[len(choice.ResourceClaims)-1].Claim.Name,
			RequestMappings:   choice.RequestMappings,
		}
	}
	if !claimhelper.PodExtendedStatusEqual(mapped, pod.Status.ExtendedResourceClaimStatus) {
		a.createsClaim = true
		a.writes = append(a.writes, kinds.Pods.UpdateSubresource(pod, "status",
			func(pod *corev1.Pod) { pod.Status.ExtendedResourceClaimStatus = mapped }).OnFailure(deviceFailure(pod)))
		return false
	}
	ready = true
	for _, use := range choice.ResourceClaims {
		switch claim := use.Claim; {
		case claim.ResourceVersion == "":
			a.createsClaim = true
			a.writes = append(a.writes, kinds.ResourceClaims.Create(claim).OnFailure(deviceFailure(pod)))
		case use.Allocation != nil && !devicestate.IsProtected(claim):
			s.updateClaim(p, claim, "", nil, func(claim *resourcev1.ResourceClaim) {
				claim.Finalizers = append(claim.Finalizers, resourcev1.Finalizer)
			})
		case use.Allocation != nil || !devicestate.IsReservedFor(claim, pod):
			s.reserveClaim(p, use)
		case devicestate.BindingOf(claim).Awaited != "":
			s.wakeAt(p, bindingDeadline(p, claim))
			s.announceNode(a, choice.Node)
		default:
			continue
		}
		ready = false
	}
	return ready
}

func (s *state) reserveClaim(p *pendingPod, use placement.ClaimUse) {
	// From here on the write holds the devices in the Pod's place, since it can outlive the Pod.
	p.heldDevices = slices.DeleteFunc(p.heldDevices, func(held *resourcev1.AllocationResult) bool { return held == use.Allocation })
	s.cluster.Inventory().Vacate(use.Allocation)
	s.updateClaim(p, use.Claim, "status", use.Allocation, func(claim *resourcev1.ResourceClaim) {
		if use.Allocation != nil {
			claim.Status.Allocation = use.Allocation.DeepCopy()
			claim.Status.Allocation.AllocationTimestamp = new(metav1.Now())
		}
		claim.Status.ReservedFor = append(claim.Status.ReservedFor, devicestate.Consumer(p.pod.Pod))
	})
}

// releaseClaim takes the Pod off a claim. It deallocates the claim too, unless others have reserved it.
func (s *state) releaseClaim(a *attempt, claim *resourcev1.ResourceClaim) {
	p := a.pendingPod
	others := slices.DeleteFunc(slices.Clone(claim.Status.ReservedFor),
		func(consumer resourcev1.ResourceClaimConsumerReference) bool { return consumer.UID == p.pod.UID })
	switch {
	case len(p.bindingsSentTo) > 0: // the Pod may yet start with these devices
	case claim.Status.Allocation == nil:
		if claim == s.cluster.ExtendedClaim(p.pod.Pod) { // another node may need other requests
			a.writes = append(a.writes, kinds.ResourceClaims.Delete(claim).OnFailure(deviceFailure(p.pod.Pod)))
		}
	case len(others) == 0:
		s.updateClaim(p, claim, "status", nil, func(claim *resourcev1.ResourceClaim) { claim.Status = resourcev1.ResourceClaimStatus{} })
	case len(others) < len(claim.Status.ReservedFor):
		s.updateClaim(p, claim, "status", nil, func(claim *resourcev1.ResourceClaim) { claim.Status.ReservedFor = others })
	}
}

// bindingDeadline is when the wait for a claim's binding conditions ends. It is zero if the claim does not say.
func bindingDeadline(p *pendingPod, claim *resourcev1.ResourceClaim) time.Time {
	if allocated := claim.Status.Allocation.AllocationTimestamp; allocated != nil {
		return allocated.Add(p.pod.Profile().BindingTimeout)
	}
	return time.Time{}
}

// failedBinding returns the choice for a Pod if a driver has failed to prepare one of its claims, or not done so in time.
func (s *state) failedBinding(p *pendingPod) (choice placement.Choice, failed bool) {
	for _, name := range p.resourceClaims {
		claim := s.cluster.ResourceClaim(name)
		if claim == nil || len(p.bindingsSentTo) > 0 { // a binding that may be stored cannot be taken back
			continue
		}
		var reason error
		if binding := devicestate.BindingOf(claim); binding.Failed != "" {
			reason = fmt.Errorf("binding resourceclaim %q failed, as %s shows", claim.Name, binding.Failed)
		} else if binding.Awaited == "" {
			continue
		} else if deadline := bindingDeadline(p, claim); !deadline.IsZero() && !time.Now().Before(deadline) {
			reason = fmt.Errorf("binding resourceclaim %q timed out, waiting for %s", claim.Name, binding.Awaited)
		} else {
			continue
		}
		choice = s.cluster.Refusal(reason)
		choice.MisplacedClaims = []*resourcev1.ResourceClaim{claim}
		return choice, true
	}
	return choice, false
}

// holdDevices makes the Pod hold the devices that it is to get, in place of those that it held.
func (s *state) holdDevices(p *pendingPod, uses []placement.ClaimUse) {
	s.vacateHeld(p)
	before := p.heldDevices
	p.heldDevices = nil
	for _, use := range uses {
		if use.Allocation != nil {
			p.heldDevices = append(p.heldDevices, use.Allocation)
		}
	}
	s.occupyHeld(p)
	s.devicesChanged = s.devicesChanged || len(before) > 0 && !slices.EqualFunc(before, p.heldDevices, sameDevices)
}

func (s *state) occupyHeld(p *pendingPod) {
	for _, held := range p.heldDevices {
		s.cluster.Inventory().Occupy(held)
	}
}

func (s *state) vacateHeld(p *pendingPod) {
	for _, held := range p.heldDevices {
		s.cluster.Inventory().Vacate(held)
	}
}

// sameDevices ignores the IDs of shares, which the allocator makes up anew each time.
func sameDevices(a, b *resourcev1.AllocationResult) bool {
	return b != nil && slices.EqualFunc(a.Devices.Results, b.Devices.Results, func(x, y resourcev1.DeviceRequestAllocationResult) bool {
		return x.Driver == y.Driver && x.Pool == y.Pool && x.Device == y.Device
	})
}

// indexResourceClaims files a pending Pod under the claims that it names. For nil it takes it out of the index.
func (s *state) indexResourceClaims(p *pendingPod, pod *corev1.Pod) {
	for _, name := range p.resourceClaims {
		s.byResourceClaim.remove(name, p)
	}
	p.resourceClaims = nil
	for name := range claimhelper.PodClaims(pod) {
		p.resourceClaims = append(p.resourceClaims, types.NamespacedName{Namespace: pod.Namespace, Name: name})
	}
	for _, name := range p.resourceClaims {
		s.byResourceClaim.add(name, p)
	}
}

func (s *state) resourceClaimChanged(old, new *resourcev1.ResourceClaim) {
	claim := cmp.Or(new, old)
	s.cluster.SetResourceClaim(nameOf(claim), new)
	var allocation *resourcev1.AllocationResult
	if new != nil {
		allocation = new.Status.Allocation
	}
	if old != nil && old.Status.Allocation != nil && !equality.Semantic.DeepEqual(old.Status.Allocation, allocation) {
		if node := s.cluster.Inventory().OnlyNodeOf(old.Status.Allocation); node != "" {
			s.freedNodes.Insert(node)
		} else {
			s.devicesChanged = true
		}
	}
	if w := s.claimWrites[nameOf(claim)]; w != nil && (new == nil || new.ResourceVersion != w.claim.ResourceVersion) {
		s.endClaimWrite(w, allocation)
	}
	s.activateResourceClaimUsers(claim)
}

func (s *state) activateResourceClaimUsers(claim *resourcev1.ResourceClaim) {
	for p := range s.byResourceClaim[nameOf(claim)] {
		s.activate(p)
	}
	if owner := devicestate.OwningPod(claim); owner != nil && s.pending[owner.UID] != nil {
		s.activate(s.pending[owner.UID])
	}
}

func (s *state) deviceClassChanged(old, new *resourcev1.DeviceClass) {
	s.cluster.Inventory().SetClass(cmp.Or(new, old).Name, new)
	s.devicesChanged = true
}

func (s *state) sliceChanged(old, new *resourcev1.ResourceSlice) {
	s.cluster.Inventory().SetSlice(cmp.Or(new, old).Name, new)
	s.devicesChanged = true
}

func (s *state) taintRuleChanged(old, new *resourcev1.DeviceTaintRule) {
	s.cluster.Inventory().SetRule(cmp.Or(new, old).Name, new)
	s.devicesChanged = true
}
