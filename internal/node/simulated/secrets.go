package simulated

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
	"github.com/setpoint/setpoint/internal/node/podstatus"
	"github.com/setpoint/setpoint/internal/node/simulated/behaviour"
	"github.com/setpoint/setpoint/internal/node/simulated/secretmakers"
)

const (
	// SecretsAssumed is the condition of a Pod that does not wait for some Secrets. Its message names each, and why.
	SecretsAssumed corev1.PodConditionType = "setpoint.dev/SecretsAssumed"
	// AssumedSecret is the reason of that condition, and of the event about each Secret.
	AssumedSecret = "AssumedSecret"
)

// secretAssumer lets a Pod start without a Secret that a simulated program would have made. It is apart from the
// kubelet because it reads all kinds, and no Pod that has its Secrets should wait for that.
func (s Settings) secretAssumer() control.Runner {
	return control.Controller[*corev1.Pod]{
		Identity: identity("simulated-secrets"),
		For:      kinds.Pods,
		Uses:     append(secretmakers.Uses(), kinds.Nodes.Read(), kinds.Pods.Subresource("status", control.Update)),
		When:     func(pod *corev1.Pod) bool { return mayLackSecret(pod) || isSuccessfulTask(pod) },
		Plan:     s.planSecrets,
	}
}

func mayLackSecret(pod *corev1.Pod) bool {
	if pod.Status.StartTime == nil || pod.DeletionTimestamp != nil || podstate.Finished(pod) {
		return false
	}
	unconfigured := func(c corev1.ContainerStatus) bool {
		return c.State.Waiting != nil && c.State.Waiting.Reason == podstatus.ConfigError
	}
	_, mounted := podstatus.SandboxReadySince(pod)
	return !mounted || slices.ContainsFunc(pod.Status.InitContainerStatuses, unconfigured) ||
		slices.ContainsFunc(pod.Status.ContainerStatuses, unconfigured)
}

// isSuccessfulTask includes a task that is still on its way, because Helm deletes a hook and its role as soon as it ends.
func isSuccessfulTask(pod *corev1.Pod) bool {
	if pod.Spec.RestartPolicy == corev1.RestartPolicyAlways {
		return false
	}
	fails := func(c corev1.Container) bool { return behaviour.Of(pod, c.Name).ExitCode != 0 }
	return pod.Status.Phase == corev1.PodSucceeded || podstate.Ready(pod) && !slices.ContainsFunc(pod.Spec.Containers, fails)
}

// labelledNodes wakes a plan only when a node starts or stops being simulated.
var labelledNodes = kinds.Nodes.Only(func(old, node *corev1.Node) bool { return IsSimulated(old) != IsSimulated(node) })

func (s Settings) planSecrets(v control.View, pod *corev1.Pod) (p control.Plan[*corev1.Pod]) {
	node, found := labelledNodes.Get(v, "", pod.Spec.NodeName)
	if !found || !IsSimulated(node) || !s.standsIn(v) {
		return p
	}
	if !mayLackSecret(pod) {
		p.Add(secretmakers.NoteTask(v, pod)...)
		p.Why = "it ran, and may have had the right to create Secrets"
		return p
	}
	var sentences []string
	var events []control.Event
	for _, name := range unwrittenSecrets(v, pod) {
		if evidence := secretmakers.Find(v, pod.Namespace, name); evidence != "" {
			sentence := assumption(name) + ", because " + evidence + "."
			sentences, events = append(sentences, sentence), append(events, control.Normal(AssumedSecret, sentence))
		}
	}
	if len(sentences) > 0 {
		assume := func(pod *corev1.Pod) { addAssumptions(&pod.Status, sentences, metav1.NewTime(v.Now())) }
		p.Add(kinds.Pods.UpdateSubresource(pod, "status", assume).OnSuccess(events...))
		p.Why = "a simulated program would have made a Secret that it waits for"
	}
	return p
}

// unwrittenSecrets names those that hold the Pod up, or will.
func unwrittenSecrets(v control.View, pod *corev1.Pod) (names []string) {
	var references []reference
	for _, volume := range usedVolumes(pod) {
		references = append(references, volumeReferences(volume)...)
	}
	for _, c := range podstatus.AllContainers(pod) {
		references = append(references, environmentReferences(c.Spec)...)
	}
	for _, n := range references {
		if !n.isUnwrittenSecret(v, pod.Namespace) || assumes(pod, n.name) || slices.Contains(names, n.name) {
			continue
		}
		if key, err := n.missing(v, pod.Namespace); key != "" || err != nil {
			names = append(names, n.name)
		}
	}
	return names
}

func assumption(secret string) string {
	return fmt.Sprintf("The Secret %q is assumed to exist", secret)
}

func isAssumptions(c corev1.PodCondition) bool { return c.Type == SecretsAssumed }

func addAssumptions(status *corev1.PodStatus, sentences []string, now metav1.Time) {
	if !slices.ContainsFunc(status.Conditions, isAssumptions) {
		status.Conditions = append(status.Conditions, corev1.PodCondition{
			Type: SecretsAssumed, Status: corev1.ConditionTrue, Reason: AssumedSecret, LastTransitionTime: now,
		})
	}
	message := &status.Conditions[slices.IndexFunc(status.Conditions, isAssumptions)].Message
	*message = strings.TrimSpace(*message + " " + strings.Join(sentences, " "))
}

// assumes reports whether the Pod's condition names a Secret.
func assumes(pod *corev1.Pod, secret string) bool {
	i := slices.IndexFunc(pod.Status.Conditions, isAssumptions)
	return i >= 0 && strings.Contains(pod.Status.Conditions[i].Message, assumption(secret))
}
