package nodelifecycle

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

// noScheduleTainter keeps new Pods off nodes that are not ready, under pressure or cordoned. Admission gives every new
// node the not-ready taint, and this removes it. It also keeps the beta OS and architecture labels up to date.
var noScheduleTainter = control.Controller[*corev1.Node]{
	Identity: identity("nodelifecycle"),
	For:      kinds.Nodes,
	Uses:     []control.Access{kinds.Nodes.Read(control.Update)},
	Plan:     planNoScheduleTaints,
}

type conditionState struct {
	condition corev1.NodeConditionType
	status    corev1.ConditionStatus
}

var taintFor = map[conditionState]string{
	{corev1.NodeReady, corev1.ConditionFalse}:             corev1.TaintNodeNotReady,
	{corev1.NodeReady, corev1.ConditionUnknown}:           corev1.TaintNodeUnreachable,
	{corev1.NodeMemoryPressure, corev1.ConditionTrue}:     corev1.TaintNodeMemoryPressure,
	{corev1.NodeDiskPressure, corev1.ConditionTrue}:       corev1.TaintNodeDiskPressure,
	{corev1.NodePIDPressure, corev1.ConditionTrue}:        corev1.TaintNodePIDPressure,
	{corev1.NodeNetworkUnavailable, corev1.ConditionTrue}: corev1.TaintNodeNetworkUnavailable,
}

var managedKeys = sets.New(slices.Collect(maps.Values(taintFor))...).Insert(corev1.TaintNodeUnschedulable)

// betaLabelFor maps labels to their deprecated equivalents, which old node selectors still use.
var betaLabelFor = map[string]string{
	corev1.LabelOSStable:   "beta.kubernetes.io/os",
	corev1.LabelArchStable: "beta.kubernetes.io/arch",
}

func planNoScheduleTaints(v control.View, node *corev1.Node) (p control.Plan[*corev1.Node]) {
	taints, retainted := schedulingTaints(v, node)
	labels := correctedLabels(node)
	switch {
	case retainted:
		p.Why = "its taints do not match its conditions"
	case len(labels) > 0:
		p.Why = "its beta labels do not match its stable ones"
	default:
		return p
	}
	p.Add(kinds.Nodes.Update(node, func(node *corev1.Node) {
		node.Spec.Taints = taints
		maps.Copy(node.Labels, labels)
	}))
	return p
}

// schedulingTaints returns the node's taints, with just the NoSchedule ones that its state calls for.
func schedulingTaints(v control.View, node *corev1.Node) (taints []corev1.Taint, changed bool) {
	due := dueTaints(node)
	for _, taint := range node.Spec.Taints {
		if taint.Effect == corev1.TaintEffectNoSchedule && managedKeys.Has(taint.Key) {
			if !due.Has(taint.Key) {
				continue
			}
			due.Delete(taint.Key)
		}
		taints = append(taints, taint)
	}
	changed = len(taints) != len(node.Spec.Taints) || len(due) > 0
	for _, key := range sets.List(due) {
		taints = append(taints, corev1.Taint{
			Key: key, Effect: corev1.TaintEffectNoSchedule, TimeAdded: &metav1.Time{Time: v.Now()},
		})
	}
	return taints, changed
}

func dueTaints(node *corev1.Node) sets.Set[string] {
	due := sets.New[string]()
	for _, condition := range node.Status.Conditions {
		if key, bad := taintFor[conditionState{condition.Type, condition.Status}]; bad {
			due.Insert(key)
		}
	}
	if node.Spec.Unschedulable {
		due.Insert(corev1.TaintNodeUnschedulable)
	}
	return due
}

func correctedLabels(node *corev1.Node) map[string]string {
	corrected := map[string]string{}
	for stable, beta := range betaLabelFor {
		want, hasStable := node.Labels[stable]
		if got, hasBeta := node.Labels[beta]; hasStable && (!hasBeta || got != want) {
			corrected[beta] = want
		}
	}
	return corrected
}
