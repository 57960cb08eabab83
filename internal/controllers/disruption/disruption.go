// Package disruption decides how many Pods each PodDisruptionBudget can spare. Evictions spend that number.
// It also decides when a disruption that a Pod was marked for is off.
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

// deletionTimeout is how long a Pod whose eviction was granted counts as gone. If it is still not being
// deleted by then, the eviction failed half-way.
const deletionTimeout = 2 * time.Minute

const unmanagedPods = "Pods selected by this PodDisruptionBudget (selector: %v) were found to be unmanaged. As a result, " +
	"the status of the PDB cannot be calculated correctly, which may result in undefined behavior. To account for these " +
	`pods please set ".spec.minAvailable" field of the PDB to an integer value.`

// Controller keeps each budget's status.
var Controller = control.Controller[*policyv1.PodDisruptionBudget]{
	Identity: control.Identity{Name: "disruption"},
	For:      kinds.PodDisruptionBudgets,
	Uses: []control.Access{
		kinds.Pods.Read(), kinds.Deployments.Read(), kinds.ReplicaSets.Read(), kinds.StatefulSets.Read(), kinds.ReplicationControllers.Read(),
		control.AnyKind.AskScale(),
	},
	Plan: plan,
}

var coveredPods = kinds.Pods.Only(func(old, cur *corev1.Pod) bool {
	return podstate.Ready(old) != podstate.Ready(cur) || !old.DeletionTimestamp.Equal(cur.DeletionTimestamp) || !sameController(old, cur)
})

func plan(v control.View, budget *policyv1.PodDisruptionBudget) (p control.Plan[*policyv1.PodDisruptionBudget]) {
	selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector)
	if err != nil {
		panic(err) // validation refuses such a selector
	}
	pods := coveredPods.List(v, budget.Namespace, selector)
	if len(pods) == 0 {
		p.Note("NoPods", "No matching pods found")
	}
	status, late := health(v, budget, pods)
	for _, pod := range late {
		event := control.Warning("NotDeleted", fmt.Sprintf("Pod was expected by PDB %s/%s to be deleted but it wasn't", budget.Namespace, budget.Name))
		event.About = kinds.Pods.Ref(pod)
		p.Events = append(p.Events, event)
	}
	allowed := metav1.Condition{
		Type: policyv1.DisruptionAllowedCondition, Status: metav1.ConditionFalse,
		Reason: policyv1.InsufficientPodsReason, ObservedGeneration: budget.Generation,
	}
	status.ExpectedPods, status.DesiredHealthy, err = demand(v, budget.Spec, pods)
	p.Why = fmt.Sprintf("%d Pods are healthy, and %d must be", status.CurrentHealthy, status.DesiredHealthy)
	switch {
	case err != nil:
		if budget.Status.ObservedGeneration == budget.Generation { // so that unready Pods can still be evicted
			status.ExpectedPods, status.DesiredHealthy = budget.Status.ExpectedPods, budget.Status.DesiredHealthy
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
	if share(budget.Spec) != nil && slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return metav1.GetControllerOfNoCopy(pod) == nil }) {
		p.Warn("UnmanagedPods", fmt.Sprintf(unmanagedPods, budget.Spec.Selector))
	}
	status.Conditions = slices.DeleteFunc(slices.Clone(budget.Status.Conditions), func(c metav1.Condition) bool { return c.Type == allowed.Type })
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

// health counts the healthy Pods. Those whose eviction was granted are not, whatever the cache still shows.
// Late are the Pods that have outlived such a grant.
func health(v control.View, budget *policyv1.PodDisruptionBudget, pods []*corev1.Pod) (status policyv1.PodDisruptionBudgetStatus, late []*corev1.Pod) {
	status.DisruptedPods = map[string]metav1.Time{}
	for _, pod := range pods {
		granted, evicted := budget.Status.DisruptedPods[pod.Name]
		switch {
		case pod.DeletionTimestamp != nil:
			continue
		case !evicted, granted.Before(&pod.CreationTimestamp): // the grant was for an earlier Pod of the name
		case !v.Reached(granted.Add(deletionTimeout)):
			status.DisruptedPods[pod.Name] = granted
			continue
		default:
			late = append(late, pod)
		}
		if podstate.Ready(pod) {
			status.CurrentHealthy++
		}
	}
	return status, late
}

// share returns the budget's limit if that is relative to the size of the Pods' controllers.
func share(spec policyv1.PodDisruptionBudgetSpec) *intstr.IntOrString {
	if spec.MinAvailable != nil && spec.MinAvailable.Type == intstr.Int {
		return nil
	}
	return cmp.Or(spec.MaxUnavailable, spec.MinAvailable)
}

// demand returns how many Pods there should be, and how many of them must stay healthy.
func demand(v control.View, spec policyv1.PodDisruptionBudgetSpec, pods []*corev1.Pod) (expected, desired int32, err error) {
	limit := share(spec)
	if limit == nil && spec.MinAvailable != nil {
		return int32(len(pods)), spec.MinAvailable.IntVal, nil
	}
	if limit == nil {
		return 0, 0, nil
	}
	if expected, err = intendedPods(v, pods); err != nil {
		return 0, 0, err
	}
	count, err := intstr.GetScaledValueFromIntOrPercent(limit, int(expected), true)
	if spec.MaxUnavailable != nil {
		return expected, max(0, expected-int32(count)), err
	}
	return expected, int32(count), err
}
