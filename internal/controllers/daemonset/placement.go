package daemonset

import (
	"cmp"
	"maps"
	"slices"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	scheduling "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
)

// A fit is what a node allows a DaemonSet.
type fit int

const (
	// barred nodes must have no Pod.
	barred fit = iota
	// closed nodes get no new Pod, but may keep the one that they have.
	closed
	// welcome nodes should have a Pod.
	welcome
)

// demands are what a template asks of a node. Room is left to the scheduler, which can preempt for it.
type demands struct {
	nodeName    string
	affinity    nodeaffinity.RequiredNodeAffinity
	tolerations []corev1.Toleration
}

func demandsOf(spec *corev1.PodSpec) demands {
	return demands{spec.NodeName, nodeaffinity.NewRequiredNodeAffinity(spec.NodeSelector, spec.Affinity), tolerationsOf(spec)}
}

func (d demands) fit(node *corev1.Node) fit {
	if d.nodeName != "" && d.nodeName != node.Name {
		return barred
	}
	if matches, _ := d.affinity.Match(node); !matches { // a term that cannot be parsed matches no node
		return barred
	}
	verdict := welcome
	for i := range node.Spec.Taints {
		const comparisons = true // a server that lacks the operators Lt and Gt stores none
		switch taint := &node.Spec.Taints[i]; {
		case scheduling.TolerationsTolerateTaint(logr.Discard(), d.tolerations, taint, comparisons):
		case taint.Effect == corev1.TaintEffectNoExecute:
			return barred
		case taint.Effect == corev1.TaintEffectNoSchedule:
			verdict = closed
		}
	}
	return verdict
}

// fitMayChange is false for a heartbeat, and for all else that fit does not read.
func fitMayChange(old, cur *corev1.Node) bool {
	return !maps.Equal(old.Labels, cur.Labels) || !slices.EqualFunc(old.Spec.Taints, cur.Spec.Taints, func(a, b corev1.Taint) bool {
		return a.MatchTaint(&b) && a.Value == b.Value
	})
}

// tolerationsOf adds those that keep a daemon on a node in trouble, which it may be there to mend.
// They replace the template's own for the same taints, and so any time limit.
func tolerationsOf(spec *corev1.PodSpec) []corev1.Toleration {
	all := slices.Clone(spec.Tolerations)
	add := func(effect corev1.TaintEffect, keys ...string) {
		for _, key := range keys {
			toleration := corev1.Toleration{Key: key, Operator: corev1.TolerationOpExists, Effect: effect}
			replaced := false
			for i := range all {
				if all[i].MatchToleration(&toleration) {
					all[i], replaced = toleration, true
				}
			}
			if !replaced {
				all = append(all, toleration)
			}
		}
	}
	add(corev1.TaintEffectNoExecute, corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable)
	add(corev1.TaintEffectNoSchedule,
		corev1.TaintNodeDiskPressure, corev1.TaintNodeMemoryPressure, corev1.TaintNodePIDPressure, corev1.TaintNodeUnschedulable)
	if spec.HostNetwork {
		add(corev1.TaintEffectNoSchedule, corev1.TaintNodeNetworkUnavailable)
	}
	return all
}

// pin replaces the required node affinity, which the node has met, with one that only this node meets.
func pin(pod *corev1.Pod, node string) {
	affinity := cmp.Or(pod.Spec.Affinity, &corev1.Affinity{})
	affinity.NodeAffinity = cmp.Or(affinity.NodeAffinity, &corev1.NodeAffinity{})
	affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution = &corev1.NodeSelector{
		NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchFields: []corev1.NodeSelectorRequirement{
			{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: []string{node}},
		}}},
	}
	pod.Spec.Affinity = affinity
}

// nodeOf returns the node that a Pod is bound or pinned to, or "".
func nodeOf(pod *corev1.Pod) string {
	affinity := pod.Spec.Affinity
	if pod.Spec.NodeName != "" || affinity == nil || affinity.NodeAffinity == nil || affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution == nil {
		return pod.Spec.NodeName
	}
	for _, term := range affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms {
		for _, field := range term.MatchFields {
			if field.Key == metav1.ObjectNameField && field.Operator == corev1.NodeSelectorOpIn && len(field.Values) == 1 {
				return field.Values[0]
			}
		}
	}
	return ""
}
