package devicetainteviction

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/devicestate"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

// Rules reports in each DeviceTaintRule whether Pods are yet to be evicted for it.
var Rules = control.Controller[*resourcev1.DeviceTaintRule]{
	Identity: control.Identity{Name: "device-taint-rule-status", Component: name},
	For:      kinds.DeviceTaintRules,
	Uses:     []control.Access{kinds.Pods.Read(), kinds.ResourceClaims.Read()},
	Plan:     planRule,
}

// The reasons of the condition EvictionInProgress.
const (
	noEffect   = "NoEffect"
	notStarted = "NotStarted"
	pending    = "PodsPendingEviction"
	completed  = "Completed"
)

func planRule(v control.View, rule *resourcev1.DeviceTaintRule) (p control.Plan[*resourcev1.DeviceTaintRule]) {
	last := meta.FindStatusCondition(rule.Status.Conditions, resourcev1.DeviceTaintConditionEvictionInProgress)
	isCurrent := last != nil && last.ObservedGeneration == rule.Generation
	evicts := rule.Spec.Taint.Effect == resourcev1.DeviceTaintEffectNoExecute
	if !evicts && isCurrent {
		return p // the forecast is made once, as the API describes it
	}
	affected, reason := affectedPods(v, rule), notStarted
	switch {
	case !evicts:
		reason, p.Why = noEffect, fmt.Sprintf("With the effect NoExecute, %s would be evicted.", countPods(affected))
	case affected > 0:
		reason, p.Why = pending, fmt.Sprintf("%s must still be evicted.", countPods(affected))
	case isCurrent && last.Status == metav1.ConditionFalse:
		return p
	case isCurrent:
		reason, p.Why = completed, "All affected Pods have been evicted."
	default:
		p.Why = "No Pod has to be evicted."
	}
	conditions := slices.DeleteFunc(slices.Clone(rule.Status.Conditions),
		func(c metav1.Condition) bool { return c.Type == resourcev1.DeviceTaintConditionEvictionInProgress })
	p.Status = &resourcev1.DeviceTaintRule{Status: resourcev1.DeviceTaintRuleStatus{Conditions: append(conditions,
		control.Condition(resourcev1.DeviceTaintConditionEvictionInProgress, reason == pending, reason, p.Why))}}
	return p
}

func countPods(n int) string {
	if n == 1 {
		return "1 Pod"
	}
	return fmt.Sprintf("%d Pods", n)
}

var consumers = kinds.Pods.Only(func(old, cur *corev1.Pod) bool { return isEvictable(old) != isEvictable(cur) })

// affectedPods counts the Pods that the rule evicts now or later, if its effect is NoExecute.
func affectedPods(v control.View, rule *resourcev1.DeviceTaintRule) int {
	taint, pods := rule.Spec.Taint, sets.New[types.UID]()
	taint.Effect = resourcev1.DeviceTaintEffectNoExecute
	suffers := func(result resourcev1.DeviceRequestAllocationResult) bool {
		_, limited := evictionTime(taint, result.Tolerations)
		return limited && devicestate.Selects(rule, result.Driver, result.Pool, result.Device)
	}
	for _, claim := range kinds.ResourceClaims.List(v, "", labels.Everything()) {
		if claim.Status.Allocation == nil || !slices.ContainsFunc(claim.Status.Allocation.Devices.Results, suffers) {
			continue
		}
		for _, consumer := range claim.Status.ReservedFor {
			if pod, found := consumers.Get(v, claim.Namespace, consumer.Name); found && pod.UID == consumer.UID && isEvictable(pod) {
				pods.Insert(pod.UID)
			}
		}
	}
	return len(pods)
}
