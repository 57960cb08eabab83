// Package devicetainteviction implements the controller that deletes the Pods whose devices have a NoExecute taint, from
// their ResourceSlice or from a DeviceTaintRule.
package devicetainteviction

import (
	"fmt"
	"math"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/labels"
	claimhelper "k8s.io/dynamic-resource-allocation/resourceclaim"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/devicestate"
	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

const (
	name        = "device-taint-eviction-controller"
	eventReason = "DeviceTaintManagerEviction"
)

// Pods evicts each Pod that has a claim which does not tolerate a taint of its devices, or no longer does.
var Pods = control.Controller[*corev1.Pod]{
	Identity: control.Identity{Name: name, Component: name},
	For:      kinds.Pods,
	Uses: []control.Access{
		kinds.Pods.Read(control.Delete), kinds.ResourceClaims.Read(), kinds.ResourceSlices.Read(),
		kinds.DeviceTaintRules.Read(),
	},
	When: func(pod *corev1.Pod) bool {
		return isEvictable(pod) && (len(pod.Spec.ResourceClaims) > 0 || pod.Status.ExtendedResourceClaimStatus != nil)
	},
	Plan: planPod,
}

func isEvictable(pod *corev1.Pod) bool { return pod.Spec.NodeName != "" && podstate.Active(pod) }

// pendingEviction is what the controller remembers of a Pod whose tolerationSeconds are counting down.
type pendingEviction struct{}

func planPod(v control.View, pod *corev1.Pod) (p control.Plan[*corev1.Pod]) {
	var due []eviction
	for claimName := range claimhelper.PodClaims(pod) {
		// A version of the claim that is not reserved for the Pod may still have the devices of an earlier Pod.
		claim, found := kinds.ResourceClaims.Get(v, pod.Namespace, claimName)
		if found && claimhelper.IsReservedForPod(pod, claim, true) {
			due = append(due, evictionsOf(v, claim)...)
		}
	}
	if len(due) == 0 {
		if _, pending := control.Recall[pendingEviction](v); pending {
			p.Note(eventReason, "Cancelling deletion")
		}
		return p
	}
	first := slices.MinFunc(due, func(a, b eviction) int { return a.at.Compare(b.at) })
	p.Why = fmt.Sprintf("its device %s has the taint %s", first.device, first.taint)
	switch {
	case !v.Reached(first.at):
		p.Why += ", which it tolerates until " + first.at.UTC().Format(time.RFC3339)
		p.Memory = control.Remember(pendingEviction{})
	case podstate.Disrupted(pod):
		p.Add(kinds.Pods.Delete(pod).Provided(first.source).OnSuccess(control.Normal(eventReason, "Marking for deletion")))
	default: // the condition comes first, so that whoever sees the deletion also sees its reason
		p.Add(kinds.Pods.UpdateSubresource(pod, "status", func(pod *corev1.Pod) {
			podstate.MarkDisrupted(pod, "DeletionByDeviceTaintManager",
				"Device Taint manager: deleting due to NoExecute taint", v.Now())
		}).Provided(first.source))
	}
	return p
}

// A sourcedTaint has the check that its slice or rule is still as the cache shows it. The taint may have been lifted,
// and the Pod placed on the device for that very reason.
type sourcedTaint struct {
	taint  resourcev1.DeviceTaint
	source control.Check
}

// An eviction is the time at which a taint of one device drives out the Pods of a claim.
type eviction struct {
	sourcedTaint
	device string
	at     time.Time
}

func evictionsOf(v control.View, claim *resourcev1.ResourceClaim) (due []eviction) {
	if claim.Status.Allocation == nil {
		return nil
	}
	rules := ruleSpecs.List(v, "", labels.Everything())
	for _, result := range claim.Status.Allocation.Devices.Results {
		taints := publishedTaints(v, result)
		for _, rule := range rules {
			if devicestate.Selects(rule, result.Driver, result.Pool, result.Device) {
				taints = append(taints, sourcedTaint{rule.Spec.Taint, kinds.DeviceTaintRules.Unchanged(rule)})
			}
		}
		for _, t := range taints {
			at, limited := evictionTime(t.taint, result.Tolerations)
			if limited && t.taint.Effect == resourcev1.DeviceTaintEffectNoExecute {
				due = append(due, eviction{t, result.Device, at})
			}
		}
	}
	return due
}

var (
	ruleSpecs = kinds.DeviceTaintRules.Only(
		func(old, cur *resourcev1.DeviceTaintRule) bool { return old.Generation != cur.Generation })

	slicesByPool = kinds.ResourceSlices.Index(func(slice *resourcev1.ResourceSlice) []string {
		return []string{slice.Spec.Driver + "/" + slice.Spec.Pool.Name}
	})
)

// publishedTaints returns the taints that a device has in the newest generation of its pool.
func publishedTaints(v control.View, result resourcev1.DeviceRequestAllocationResult) (taints []sourcedTaint) {
	pool, newest := slicesByPool.Get(v, result.Driver+"/"+result.Pool), int64(0)
	for _, slice := range pool {
		newest = max(newest, slice.Spec.Pool.Generation)
	}
	for _, slice := range pool {
		for i := range slice.Spec.Devices {
			if device := &slice.Spec.Devices[i]; device.Name == result.Device && slice.Spec.Pool.Generation == newest {
				for _, taint := range device.Taints {
					taints = append(taints, sourcedTaint{taint, kinds.ResourceSlices.Unchanged(slice)})
				}
			}
		}
	}
	return taints
}

// evictionTime returns when the shortest matching toleration runs out. It returns false if one of them has no limit.
func evictionTime(taint resourcev1.DeviceTaint, tolerations []resourcev1.DeviceToleration) (at time.Time, limited bool) {
	var seconds []int64
	for _, toleration := range tolerations {
		if !claimhelper.ToleratesTaint(toleration, taint) {
			continue
		}
		if toleration.TolerationSeconds == nil {
			return at, false
		}
		const longest = math.MaxInt64 / int64(time.Second) // more would overflow a Duration
		seconds = append(seconds, min(max(*toleration.TolerationSeconds, 0), longest))
	}
	if taint.TimeAdded != nil { // the server sets it
		at = taint.TimeAdded.Time
	}
	if len(seconds) == 0 {
		return time.Time{}, true
	}
	return at.Add(time.Duration(slices.Min(seconds)) * time.Second), true
}
