// Package podgc implements the Pod garbage collector. It deletes Pods that no kubelet will ever terminate, and the
// finished Pods beyond a threshold.
package podgc

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

// Options configure the controller.
type Options struct {
	// Quarantine is how long a node must be missing before its Pods go. It may be registering anew.
	Quarantine time.Duration
	// TerminatedThreshold is how many finished Pods the cluster keeps. 0 or less keeps all.
	TerminatedThreshold int
}

// DefaultOptions returns upstream's defaults.
func DefaultOptions() Options {
	return Options{Quarantine: 40 * time.Second, TerminatedThreshold: 12500}
}

// Runners returns the parts of the controller.
func Runners(o Options) []control.Runner {
	if o.TerminatedThreshold <= 0 {
		return []control.Runner{o.orphans()}
	}
	return []control.Runner{o.orphans(), o.terminated()}
}

var identity = control.Identity{Name: "podgc", Component: "pod-garbage-collector"}

// orphans deletes the Pods of a missing node, and the terminating Pods that have no node or one that is out of service.
func (o Options) orphans() control.Runner {
	return control.Controller[*corev1.Pod]{
		Identity: identity,
		For: kinds.Pods.Only(func(old, cur *corev1.Pod) bool {
			return old.Spec.NodeName != cur.Spec.NodeName || !old.DeletionTimestamp.Equal(cur.DeletionTimestamp)
		}),
		Uses: []control.Access{
			kinds.Nodes.Read(), kinds.Pods.Read(control.Delete), kinds.Pods.Subresource("status", control.Patch),
		},
		When: func(pod *corev1.Pod) bool {
			if pod.DeletionTimestamp == nil {
				return pod.Spec.NodeName != ""
			}
			return !podstate.Finished(pod) || ptr.Deref(pod.DeletionGracePeriodSeconds, 0) > 0 // or only finalizers hold it
		},
		Plan: o.planOrphans,
	}
}

var (
	nodeExistence     = kinds.Nodes.Only(func(_, _ *corev1.Node) bool { return false })
	nodesOutOfService = kinds.Nodes.Only(func(old, cur *corev1.Node) bool { return outOfService(old) != outOfService(cur) })
)

// outOfService reports whether the node is not ready and has the out-of-service taint, by which an administrator states
// that it is shut down.
func outOfService(node *corev1.Node) bool {
	isOutOfService := func(t corev1.Taint) bool { return t.Key == corev1.TaintNodeOutOfService }
	return slices.ContainsFunc(node.Spec.Taints, isOutOfService) &&
		!slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
			return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
		})
}

func (o Options) planOrphans(v control.View, pod *corev1.Pod) (p control.Plan[*corev1.Pod]) {
	if pod.Spec.NodeName == "" {
		p.Add(remove(pod, func(*corev1.Pod) {}))
		p.Why = "it was deleted before it had a node"
		return p
	}
	nodes := nodeExistence
	if pod.DeletionTimestamp != nil {
		nodes = nodesOutOfService
	}
	node, exists := nodes.Get(v, "", pod.Spec.NodeName)
	if !exists {
		return o.planMissingNode(v, pod)
	}
	if pod.DeletionTimestamp != nil && outOfService(node) {
		p.Add(remove(pod, func(*corev1.Pod) {}))
		p.Why = "its node " + node.Name + " is out of service"
	}
	return p
}

func (o Options) planMissingNode(v control.View, pod *corev1.Pod) (p control.Plan[*corev1.Pod]) {
	missingSince, known := control.Recall[time.Time](v)
	if !known {
		missingSince = v.Now()
	}
	p.Memory = control.Remember(missingSince)
	p.Why = "its node " + pod.Spec.NodeName + " does not exist"
	node := control.Ref{Resource: kinds.Nodes.Resource, Name: pod.Spec.NodeName}
	if !v.Reached(missingSince.Add(o.Quarantine)) {
		p.WaitFor(node)
		return p
	}
	p.Add(remove(pod, func(pod *corev1.Pod) {
		podstate.MarkDisrupted(pod, "DeletionByPodGC", "PodGC: node no longer exists", v.Now())
	}).Provided(control.Gone(node))) // the cache may show a Pod before its node
	return p
}

// remove sets the Pod's phase to Failed, since a Job keeps its finalizer on a Pod until that has finished. The next
// reconcile deletes it with no grace period.
func remove(pod *corev1.Pod, explain func(*corev1.Pod)) control.Write {
	if podstate.Finished(pod) {
		return kinds.Pods.DeleteWith(pod, *metav1.NewDeleteOptions(0))
	}
	return kinds.Pods.UpdateSubresource(pod, "status", func(pod *corev1.Pod) {
		pod.Status.Phase, pod.Status.ObservedGeneration = corev1.PodFailed, pod.Generation
		explain(pod)
	}).AsPatch()
}
