package explain

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

// needsBudget reports whether a drain would evict the Pod, and the API server would check its PodDisruptionBudget.
func needsBudget(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	return podstate.Active(pod) && pod.Status.Phase != corev1.PodPending &&
		(owner == nil || owner.Kind != "DaemonSet" && owner.Kind != "Node")
}

func forbidsEviction(budget *policyv1.PodDisruptionBudget, pod *corev1.Pod) bool {
	status := budget.Status
	if !podstate.Ready(pod) &&
		(ptr.Deref(budget.Spec.UnhealthyPodEvictionPolicy, "") == policyv1.AlwaysAllow ||
			status.DesiredHealthy > 0 && status.CurrentHealthy >= status.DesiredHealthy) {
		return false
	}
	return status.DisruptionsAllowed == 0
}

// drain finds the PodDisruptionBudgets that keep Pods on a cordoned node.
func (a *analysis) drain(f *Finding, pods []*corev1.Pod) {
	held := 0
	for _, pod := range filter(pods, needsBudget) {
		budgets, _ := list(a, kinds.PodDisruptionBudgets, pod.Namespace, nil)
		budgets = filter(budgets, func(b *policyv1.PodDisruptionBudget) bool {
			return selectorOf(b.Spec.Selector).Matches(labels.Set(pod.Labels))
		})
		switch {
		case len(budgets) > 1:
			var names []string
			for _, b := range budgets {
				names = append(names, b.Name)
			}
			covered := findingFor(kinds.Pods.Resource, pod.Namespace, pod.Name)
			covered.setSummary("the selectors of the budgets %s overlap on it, so it cannot be evicted", strings.Join(names, ", "))
			covered.setCause(OverlappingSelectors, budgets[0].CreationTimestamp.Time,
				"Narrow the selectors until one budget at most covers each Pod.")
			f.waitFor(covered)
		case len(budgets) == 1 && forbidsEviction(budgets[0], pod):
			f.waitFor(a.follow(kinds.PodDisruptionBudgets.Resource, budgets[0]))
		default:
			continue
		}
		held++
	}
	if held > 0 {
		f.Summary += fmt.Sprintf("; a drain cannot evict %s", count(held, "Pod"))
	}
}

// budget examines a PodDisruptionBudget. It is settled unless it waits for a Pod, or keeps one on a cordoned node.
func (a *analysis) budget(f *Finding, budget *policyv1.PodDisruptionBudget) {
	status := budget.Status
	if a.unseenGeneration(f, budget, status.ObservedGeneration, nil) {
		return
	}
	f.setSummary("%d of %d Pods are healthy and %d must be, so it allows %s", status.CurrentHealthy, status.ExpectedPods,
		status.DesiredHealthy, count(status.DisruptionsAllowed, "eviction"))
	if status.DisruptionsAllowed > 0 {
		return
	}
	pods, _ := list(a, kinds.Pods, budget.Namespace, selectorOf(budget.Spec.Selector))
	blocked := slices.IndexFunc(pods, func(pod *corev1.Pod) bool {
		if !needsBudget(pod) || !forbidsEviction(budget, pod) {
			return false
		}
		node, known := get(a, kinds.Nodes, "", pod.Spec.NodeName)
		return known == present && node.Spec.Unschedulable
	})
	if blocked < 0 && status.CurrentHealthy >= status.DesiredHealthy {
		return
	}
	for _, pod := range filter(pods, podstate.Active) {
		f.waitFor(a.follow(kinds.Pods.Resource, pod))
	}
	if blocked < 0 {
		if f.State == Settled && len(pods) > 0 {
			f.addNote("it asks for more Pods than there are, so it would block any drain")
		}
		return
	}
	since := budget.CreationTimestamp.Time
	if allowed := meta.FindStatusCondition(status.Conditions, policyv1.DisruptionAllowedCondition); allowed != nil {
		since = allowed.LastTransitionTime.Time
	}
	f.Summary += ", which blocks the drain of " + pods[blocked].Spec.NodeName
	switch f.State {
	case Settled:
		f.setCause(DisruptionBudget, since,
			"Even with all its Pods healthy the budget allows no eviction: loosen it, or add a replica.")
	case Stuck:
		f.setCause(DisruptionBudget, since, "The drain goes on once the budget's other Pods are ready.")
	}
}
