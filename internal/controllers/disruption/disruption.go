// Package disruption implements the disruption controller. It calculates how many disruptions each PodDisruptionBudget
// allows, which the eviction API then decrements. It also clears stale DisruptionTarget conditions from Pods.
package disruption

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

// deletionTimeout is how long a Pod in status.disruptedPods counts as gone. The eviction API adds it there before it
// deletes it, so if the Pod has no deletionTimestamp by then, the delete has failed.
const deletionTimeout = 2 * time.Minute

const unmanagedPods = "Pods selected by this PodDisruptionBudget (selector: %v) were found to be unmanaged. As a result, " +
	"the status of the PDB cannot be calculated correctly, which may result in undefined behavior. To account for these " +
	`pods please set ".spec.minAvailable" field of the PDB to an integer value.`

// Controller keeps the status of each PodDisruptionBudget.
var Controller = control.Controller[*policyv1.PodDisruptionBudget]{
	Identity: control.Identity{Name: "disruption"},
	For:      kinds.PodDisruptionBudgets,
	Uses: []control.Access{
		kinds.Pods.Read(), kinds.Deployments.Read(), kinds.ReplicaSets.Read(), kinds.StatefulSets.Read(),
		kinds.ReplicationControllers.Read(),
		control.AnyKind.AskScale(),
	},
	Plan: plan,
}

var selectedPods = kinds.Pods.Only(func(old, cur *corev1.Pod) bool {
	return podstate.Ready(old) != podstate.Ready(cur) || !old.DeletionTimestamp.Equal(cur.DeletionTimestamp) ||
		!sameController(old, cur)
})

func plan(v control.View, pdb *policyv1.PodDisruptionBudget) (p control.Plan[*policyv1.PodDisruptionBudget]) {
	selector, err := metav1.LabelSelectorAsSelector(pdb.Spec.Selector)
	if err != nil {
		panic(err) // validation refuses such a selector
	}
	pods := selectedPods.List(v, pdb.Namespace, selector)
	if len(pods) == 0 {
		p.Note("NoPods", "No matching pods found")
	}
	status, notDeleted := countHealthy(v, pdb, pods)
	for _, pod := range notDeleted {
		event := control.Warning("NotDeleted",
			fmt.Sprintf("Pod was expected by PDB %s/%s to be deleted but it wasn't", pdb.Namespace, pdb.Name))
		event.About = kinds.Pods.Ref(pod)
		p.Events = append(p.Events, event)
	}
	allowed := metav1.Condition{
		Type: policyv1.DisruptionAllowedCondition, Status: metav1.ConditionFalse,
		Reason: policyv1.InsufficientPodsReason, ObservedGeneration: pdb.Generation,
	}
	status.ExpectedPods, status.DesiredHealthy, err = expectedAndDesired(v, pdb.Spec, pods)
	p.Why = fmt.Sprintf("%d Pods are healthy, and %d must be", status.CurrentHealthy, status.DesiredHealthy)
	switch {
	case err != nil:
		if pdb.Status.ObservedGeneration == pdb.Generation { // so that unready Pods can still be evicted
			status.ExpectedPods, status.DesiredHealthy = pdb.Status.ExpectedPods, pdb.Status.DesiredHealthy
		}
		p.Why = "the number of expected Pods is unknown: " + err.Error()
		allowed.Reason, allowed.Message = policyv1.SyncFailedReason, err.Error()
		p.Warn("CalculateExpectedPodCountFailed", "Failed to calculate the number of expected pods: "+err.Error())
	case status.ExpectedPods > 0 && status.CurrentHealthy > status.DesiredHealthy:
		status.DisruptionsAllowed = status.CurrentHealthy - status.DesiredHealthy
		allowed.Status, allowed.Reason = metav1.ConditionTrue, policyv1.SufficientPodsReason
	default:
		p.WaitFor(unready(pods)...)
	}
	if relativeLimit(pdb.Spec) != nil &&
		slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return metav1.GetControllerOfNoCopy(pod) == nil }) {
		p.Warn("UnmanagedPods", fmt.Sprintf(unmanagedPods, pdb.Spec.Selector))
	}
	status.Conditions = slices.DeleteFunc(slices.Clone(pdb.Status.Conditions), func(c metav1.Condition) bool {
		return c.Type == allowed.Type
	})
	status.Conditions = append(status.Conditions, allowed)
	p.Status = &policyv1.PodDisruptionBudget{Status: status}
	return p
}

func unready(pods []*corev1.Pod) (refs []control.Ref) {
	for _, pod := range pods {
		if podstate.Active(pod) && !podstate.Ready(pod) {
			refs = append(refs, kinds.Pods.Ref(pod))
		}
	}
	return refs
}

// countHealthy counts the healthy Pods. One whose eviction was granted does not count, even if the cache does not show
// its deletion yet: otherwise the same disruption would be allowed twice. The second result has the Pods that are still
// not deleted after deletionTimeout.
func countHealthy(
	v control.View, pdb *policyv1.PodDisruptionBudget, pods []*corev1.Pod,
) (status policyv1.PodDisruptionBudgetStatus, notDeleted []*corev1.Pod) {
	status.DisruptedPods = map[string]metav1.Time{}
	for _, pod := range pods {
		evictedAt, evicted := pdb.Status.DisruptedPods[pod.Name]
		switch {
		case pod.DeletionTimestamp != nil:
			continue
		case !evicted, evictedAt.Before(&pod.CreationTimestamp): // the eviction was of an earlier Pod of the same name
		case !v.Reached(evictedAt.Add(deletionTimeout)):
			status.DisruptedPods[pod.Name] = evictedAt
			continue
		default:
			notDeleted = append(notDeleted, pod)
		}
		if podstate.Ready(pod) {
			status.CurrentHealthy++
		}
	}
	return status, notDeleted
}

// relativeLimit returns the budget's limit if that is relative to the size of the Pods' controllers.
func relativeLimit(spec policyv1.PodDisruptionBudgetSpec) *intstr.IntOrString {
	if spec.MinAvailable != nil && spec.MinAvailable.Type == intstr.Int {
		return nil
	}
	return cmp.Or(spec.MaxUnavailable, spec.MinAvailable)
}

// expectedAndDesired returns how many Pods there should be, and how many of them must stay healthy.
func expectedAndDesired(
	v control.View, spec policyv1.PodDisruptionBudgetSpec, pods []*corev1.Pod,
) (expected, desired int32, err error) {
	limit := relativeLimit(spec)
	if limit == nil && spec.MinAvailable != nil {
		return int32(len(pods)), spec.MinAvailable.IntVal, nil
	}
	if limit == nil {
		return 0, 0, nil
	}
	expected, err = expectedScale(v, pods)
	if err != nil {
		return 0, 0, err
	}
	count, err := intstr.GetScaledValueFromIntOrPercent(limit, int(expected), true)
	if spec.MaxUnavailable != nil {
		return expected, max(0, expected-int32(count)), err
	}
	return expected, int32(count), err
}
