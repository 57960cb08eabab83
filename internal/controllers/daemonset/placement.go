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

// A fit says whether a node should have a Pod of a DaemonSet.
type fit int

const (
	// mustNotRun is for a node that does not match, or has an untolerated NoExecute taint.
	mustNotRun fit = iota
	// mayKeepRunning is for a node with an untolerated NoSchedule taint. It gets no new Pod, but keeps the one it has.
	mayKeepRunning
	// shouldRun is for a node that should have a Pod.
	shouldRun
)

// nodeRequirements are what a Pod template requires of a node. Free resources are left to the scheduler, which can
// preempt other Pods for them.
type nodeRequirements struct {
	nodeName    string
	affinity    nodeaffinity.RequiredNodeAffinity
	tolerations []corev1.Toleration
}

func nodeRequirementsOf(spec *corev1.PodSpec) nodeRequirements {
	return nodeRequirements{
		spec.NodeName, nodeaffinity.NewRequiredNodeAffinity(spec.NodeSelector, spec.Affinity), tolerationsOf(spec),
	}
}

func (d nodeRequirements) fit(node *corev1.Node) fit {
	if d.nodeName != "" && d.nodeName != node.Name {
		return mustNotRun
	}
	if matches, _ := d.affinity.Match(node); !matches { // a term that cannot be parsed matches no node
		return mustNotRun
	}
	result := shouldRun
	for i := range node.Spec.Taints {
		const comparisons = true // a server that lacks the operators Lt and Gt stores none
		switch taint := &node.Spec.Taints[i]; {
		case scheduling.TolerationsTolerateTaint(logr.Discard(), d.tolerations, taint, comparisons):
		case taint.Effect == corev1.TaintEffectNoExecute:
			return mustNotRun
		case taint.Effect == corev1.TaintEffectNoSchedule:
			result = mayKeepRunning
		}
	}
	return result
}

// fitMayChange reports whether a node's labels or taints changed, which is all that fit reads. A heartbeat does not.
func fitMayChange(old, cur *corev1.Node) bool {
	return !maps.Equal(old.Labels, cur.Labels) ||
		!slices.EqualFunc(old.Spec.Taints, cur.Spec.Taints, func(a, b corev1.Taint) bool {
			return a.MatchTaint(&b) && a.Value == b.Value
		})
}

// tolerationsOf adds the tolerations that keep a daemon on an unhealthy node, which it may be there to repair. They
// replace the template's own for the same taints, and so remove any tolerationSeconds.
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
		corev1.TaintNodeDiskPressure, corev1.TaintNodeMemoryPressure, corev1.TaintNodePIDPressure,
		corev1.TaintNodeUnschedulable)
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
	if pod.Spec.NodeName != "" || affinity == nil || affinity.NodeAffinity == nil ||
		affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution == nil {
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
