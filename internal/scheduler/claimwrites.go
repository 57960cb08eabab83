package scheduler

import (
	"slices"

	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/base/backoff"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

// A claimWrite is an update of a ResourceClaim whose outcome the cache does not show yet. A claim has at most one, and
// no Pod that uses the claim is tried meanwhile.
//
// This is why no device is given twice. The update is conditional on one version of the claim. So once the cache shows
// any later version, the update is part of that or can never be stored. Until then its devices count as in use, unless
// the server has plainly refused each request for it. After an unknown outcome the same update is sent again until the
// claim changes, even if the Pod is gone, since nothing else would ever free the devices.
type claimWrite struct {
	claim *resourcev1.ResourceClaim
	write control.Write
	// allocation has the devices that it gives to the claim, or is nil.
	allocation *resourcev1.AllocationResult
	// mayBeStored says that a request for it had an unknown outcome. A conflict is one, since client-go repeats a request
	// by itself after a time-out of the server, and the repetition then conflicts with what the first has stored.
	mayBeStored bool
}

func (s *state) updateClaim(
	p *pendingPod, claim *resourcev1.ResourceClaim, subresource string, allocation *resourcev1.AllocationResult,
	edit func(*resourcev1.ResourceClaim),
) {
	w := &claimWrite{
		claim: claim, allocation: allocation,
		write: kinds.ResourceClaims.UpdateSubresource(claim, subresource, edit).OnFailure(deviceFailure(p.pod.Pod)),
	}
	s.claimWrites[nameOf(claim)] = w
	s.cluster.Inventory().Occupy(allocation)
	s.sendClaimWrite(p, w)
}

func (s *state) sendClaimWrite(p *pendingPod, w *claimWrite) {
	s.unsent = append(s.unsent, &attempt{
		pendingPod: p, writes: []control.Write{w.write}, claimWrite: w,
		retryDelay: backoff.Delay(s.options.InitialBackOff, s.options.MaxBackOff, p.failures),
	})
}

// deviceWriteFailed frees the devices and the room of a Pod whose claim the server refuses, for as long as it backs off.
// A quota or a webhook can refuse for ever, and the Pod would keep them from all others.
func (s *state) deviceWriteFailed(a *attempt, err error) {
	p, w := a.pendingPod, a.claimWrite
	if w != nil && !isRefusal(err) {
		w.mayBeStored = true
	}
	if !isRefusal(err) || apierrors.IsAlreadyExists(err) || w != nil && (w.mayBeStored || s.claimWrites[nameOf(w.claim)] != w) {
		return
	}
	if w != nil { // it stays, so that the claim's Pods are not tried before the back-off has passed
		s.cluster.Inventory().Vacate(w.allocation)
		s.devicesChanged, w.allocation = s.devicesChanged || w.allocation != nil, nil
	}
	if s.pending[p.pod.UID] != p || p.waitingOn == "" {
		return
	}
	s.holdDevices(p, nil)
	s.assumeWhileWaiting(p, "")
	if w == nil {
		s.removeUnschedulable(p)
		s.active.Delete(p)
		a.requeues = true
	}
}

// retryClaimWrite follows a failure, once the back-off has passed.
func (s *state) retryClaimWrite(p *pendingPod, w *claimWrite) {
	switch {
	case s.claimWrites[nameOf(w.claim)] != w: // the claim has changed since
	case w.mayBeStored:
		s.sendClaimWrite(p, w)
	default:
		s.endClaimWrite(w, nil)
		s.activateResourceClaimUsers(w.claim)
	}
}

// endClaimWrite forgets a write. The argument stored is the allocation that the claim has now, if any.
func (s *state) endClaimWrite(w *claimWrite, stored *resourcev1.AllocationResult) {
	delete(s.claimWrites, nameOf(w.claim))
	s.cluster.Inventory().Vacate(w.allocation)
	s.devicesChanged = s.devicesChanged || w.allocation != nil && !sameDevices(w.allocation, stored)
}

func (s *state) awaitsClaimWrite(p *pendingPod) bool {
	if len(s.claimWrites) == 0 {
		return false
	}
	isWritten := func(name types.NamespacedName) bool { return s.claimWrites[name] != nil }
	extended := s.cluster.ExtendedClaim(p.pod.Pod)
	return extended != nil && isWritten(nameOf(extended)) || slices.ContainsFunc(p.resourceClaims, isWritten)
}
