package explain

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
	"github.com/setpoint/setpoint/internal/controllers/tainteviction"
)

func (a *analysis) pod(f *Finding, pod *corev1.Pod) {
	switch {
	case pod.Status.Phase == corev1.PodSucceeded:
		f.setSummary("it has succeeded")
	case pod.Status.Phase == corev1.PodFailed:
		failedPod(f, pod)
	case pod.Spec.NodeName == "":
		a.unscheduled(f, pod)
	case podstate.Ready(pod) && !a.isListedWithout(pod.Spec.NodeName):
		f.setSummary("Running and ready, on %s", pod.Spec.NodeName)
		a.resize(f, pod)
	case a.containerProblem(f, pod):
	case a.nodeProblem(f, pod):
	case pod.Status.Phase == corev1.PodPending:
		a.starting(f, pod)
	default:
		a.unready(f, pod)
	}
	if assumed := conditionOf(pod, secretsAssumed); assumed.Status == corev1.ConditionTrue {
		f.addNote("%s", assumed.Message)
	}
}

func conditionOf(pod *corev1.Pod, conditionType corev1.PodConditionType) corev1.PodCondition {
	for _, c := range pod.Status.Conditions {
		if c.Type == conditionType {
			return c
		}
	}
	return corev1.PodCondition{LastTransitionTime: pod.CreationTimestamp}
}

func unreadySince(pod *corev1.Pod) time.Time {
	return cmp.Or(conditionOf(pod, corev1.PodReady).LastTransitionTime.Time, pod.CreationTimestamp.Time)
}

func containerStatuses(pod *corev1.Pod) []corev1.ContainerStatus {
	return slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
}

func failedPod(f *Finding, pod *corev1.Pod) {
	f.setSummary("Failed, %s: %s", cmp.Or(pod.Status.Reason, "for no stated reason"), pod.Status.Message)
	f.setCause(PodFailed, unreadySince(pod), "A Pod that has failed is not started again.")
	for _, c := range containerStatuses(pod) {
		if end := c.State.Terminated; end != nil && end.ExitCode != 0 && pod.Status.Reason == "" {
			f.setSummary("Failed: its container %s %s", c.Name, describeExit(end))
			f.Advice = adviceOnExit(f, c.Name, end, "")
			break
		}
	}
	f.State = Failed
}

// nodeProblem reports whether the Pod is held up by its node, which is missing or not ready.
func (a *analysis) nodeProblem(f *Finding, pod *corev1.Pod) bool {
	node, known := get(a, kinds.Nodes, "", pod.Spec.NodeName)
	switch {
	case known == absent:
		f.setSummary("its node %s does not exist", pod.Spec.NodeName)
		f.waitFor(missingNode(pod.Spec.NodeName, time.Time{}))
		return true
	case known == unknown && isMarkedNotReady(pod):
		f.setSummary("its node %s is not ready", pod.Spec.NodeName)
		f.setCause(NodeNotReady, unreadySince(pod), "Ask whoever runs the cluster about that node.")
		return true
	case known == unknown || nodeReadiness(node).Status == corev1.ConditionTrue:
		return false
	}
	f.waitFor(a.follow(kinds.Nodes.Resource, node))
	switch deadline, limited := tainteviction.Deadline(pod, node, a.now); {
	case pod.DeletionTimestamp != nil:
		f.setSummary("it is deleted, and only its node can confirm that it has stopped")
	case limited && deadline.After(a.now):
		f.setSummary("its node is not ready, so it is evicted in %s", span(deadline.Sub(a.now)))
	case limited:
		f.setSummary("its node is not ready, and its eviction is due")
	case slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Effect == corev1.TaintEffectNoExecute }):
		f.setSummary("its node is not ready, and it tolerates that for ever")
	default:
		f.setSummary("its node is not ready; no eviction is set yet, which is held back while many nodes are down")
	}
	return true
}

// isMarkedNotReady reports whether the node controller has taken a Pod's readiness away, as it does when the node fails.
// It gives no reason, and its Event expires. But no kubelet calls a Pod unready whose containers and gates are all ready.
func isMarkedNotReady(pod *corev1.Pod) bool {
	ready := conditionOf(pod, corev1.PodReady)
	switch {
	case ready.Status != corev1.ConditionFalse:
		return false
	case ready.Reason != "":
		return ready.Reason == "NodeNotReady"
	}
	return conditionOf(pod, corev1.ContainersReady).Status == corev1.ConditionTrue &&
		!slices.ContainsFunc(pod.Spec.ReadinessGates, func(gate corev1.PodReadinessGate) bool {
			return conditionOf(pod, gate.ConditionType).Status != corev1.ConditionTrue
		})
}

// starting examines a Pod that has a node, and whose containers do not run yet.
func (a *analysis) starting(f *Finding, pod *corev1.Pod) {
	f.escalate(Progressing)
	f.setSummary("Pending on %s", pod.Spec.NodeName)
	boundAt := conditionOf(pod, corev1.PodScheduled).LastTransitionTime.Time
	for _, c := range pod.Status.InitContainerStatuses {
		if running := c.State.Running; running != nil && !isSidecar(pod, c.Name) {
			f.setSummary("Pending: its init container %s has been running for %s", c.Name, a.ago(running.StartedAt.Time))
			return
		} else if running != nil && !c.Ready && a.failingProbe(f, pod, c) {
			return
		}
	}
	if a.awaitsDevices(f, pod) || a.missingVolumes(f, pod, boundAt) || a.unattachedVolumes(f, pod, boundAt) {
		return
	}
	if len(pod.Status.ContainerStatuses) == 0 {
		f.setSummary("Pending: its node %s has not reported on it", pod.Spec.NodeName)
		if !a.isSimulated(pod.Spec.NodeName) || !a.lacksRights(f, nodesComponent, boundAt) {
			a.setCauseAfter(f, IdleController, boundAt, longGrace, "Check that a kubelet runs on that node, and read its log.")
		}
	} else if warning := a.latestWarning(pod, "FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox",
		"NetworkNotReady"); warning != nil && !isAboutAssumedSecret(pod, warning.Message) {
		f.setSummary("Pending on %s: %s", pod.Spec.NodeName, warning.Message)
		if !a.missingByMessage(f, pod, warning.Message, boundAt) {
			a.setCauseAfter(f, ContainerError, boundAt, longGrace, "Correct that, or read the log of that node's agent or kubelet.")
		}
	} else if !a.inPostStart(f, pod) {
		f.Summary += ": its containers are being started"
	}
}

// unready examines a Pod that is running and not ready.
func (a *analysis) unready(f *Finding, pod *corev1.Pod) {
	f.escalate(Progressing)
	f.setSummary("Running, and not ready yet")
	for _, c := range containerStatuses(pod) {
		if c.State.Running != nil && !c.Ready && a.failingProbe(f, pod, c) {
			return
		}
	}
	if conditionOf(pod, corev1.ContainersReady).Status != corev1.ConditionTrue {
		return
	}
	for _, gate := range pod.Spec.ReadinessGates {
		if conditionOf(pod, gate.ConditionType).Status != corev1.ConditionTrue {
			f.setSummary("Running, but its readiness gate %s is not true", gate.ConditionType)
			a.setCauseAfter(f, ReadinessGate, unreadySince(pod), longGrace,
				fmt.Sprintf("Check the controller that is to set the condition %s.", gate.ConditionType))
			return
		}
	}
}
