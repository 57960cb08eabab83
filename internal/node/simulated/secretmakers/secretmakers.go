// Package secretmakers finds evidence that a simulated Pod would have made a Secret, had its program run. It goes by
// what the Pod was allowed to do, and never by what it is called.
package secretmakers

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

// Annotation names, on a Namespace, a task that ran there with the right to create Secrets. That has to be noted, since
// a Helm hook and its role are gone before the Pods exist that need its Secret.
const Annotation = "setpoint.dev/secret-creator"

// Uses returns what Find and NoteTask need.
func Uses() []control.Access {
	return []control.Access{
		kinds.Pods.Read(), kinds.Secrets.Read(), kinds.Namespaces.Read(control.Update), control.AnyKind.Read(),
		roles.Read(), kinds.ClusterRoles.Read(), roleBindings.Read(), clusterRoleBindings.Read(),
	}
}

// justEnded is for how long after a task's end its present rights count as those that it ran with.
const justEnded = 3 * time.Second

func endedBefore(pod *corev1.Pod, t time.Time) bool {
	return !slices.ContainsFunc(pod.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool {
		return c.State.Terminated == nil || !c.State.Terminated.FinishedAt.Time.Before(t)
	})
}

// NoteTask returns the write, if one is due, by which a task that ran counts as evidence once it is gone.
func NoteTask(v control.View, pod *corev1.Pod) []control.Write {
	if endedBefore(pod, v.Now().Add(-justEnded)) {
		return nil
	}
	namespace, found := kinds.Namespaces.Get(v, "", pod.Namespace)
	if !found || namespace.DeletionTimestamp != nil || namespace.Annotations[Annotation] != "" ||
		!grantsIn(v, pod.Namespace, pod).byName().rulesOf(pod).createSecrets() {
		return nil
	}
	return []control.Write{kinds.Namespaces.Update(namespace, func(namespace *corev1.Namespace) {
		metav1.SetMetaDataAnnotation(&namespace.ObjectMeta, Annotation, pod.Name)
	})}
}

// Find returns why a Secret would exist, as the end of a sentence, or "" if nothing says that it would.
func Find(v control.View, namespace, secret string) string {
	const inNamespace = "the simulated Pod %s ran in this namespace with the right to create it"
	operators, misspelt := operatorsIn(v, namespace), isMisspelt(v, namespace, secret)
	for _, o := range operators {
		if object := o.objectFor(v, namespace, secret, misspelt); object != "" {
			return fmt.Sprintf("%s asks for it, and the simulated Pod %s/%s has the rights of its operator", object,
				o.pod.Namespace, o.pod.Name)
		}
	}
	if misspelt { // the remaining evidence fits every name
		return ""
	}
	isAtHome := func(o operator) bool { return o.pod.Namespace == namespace && o.byName }
	if i := slices.IndexFunc(operators, isAtHome); i >= 0 {
		return fmt.Sprintf(inNamespace, operators[i].pod.Name)
	}
	if noted, found := kinds.Namespaces.Get(v, "", namespace); found && noted.Annotations[Annotation] != "" {
		return fmt.Sprintf(inNamespace, noted.Annotations[Annotation])
	}
	return ""
}

// An operator is a Pod that is at work, and may create Secrets in some namespace. Rules are its rights there.
type operator struct {
	pod   *corev1.Pod
	rules rules
	// byName is true if its own account was given that right.
	byName bool
}

// working wakes a plan only when a Pod starts or stops being at work.
var working = kinds.Pods.Only(func(old, pod *corev1.Pod) bool { return isAtWork(old) != isAtWork(pod) })

// isAtWork includes a Pod that has only run an init container, which may make a Secret for the other containers.
func isAtWork(pod *corev1.Pod) bool {
	succeeded := func(c corev1.ContainerStatus) bool {
		return c.State.Terminated != nil && c.State.Terminated.ExitCode == 0
	}
	if pod.Status.Phase == corev1.PodPending {
		return slices.ContainsFunc(pod.Status.InitContainerStatuses, succeeded)
	}
	return pod.Spec.RestartPolicy == corev1.RestartPolicyAlways && podstate.Ready(pod)
}

// operatorsIn returns one operator for each service account that has any.
func operatorsIn(v control.View, namespace string) (operators []operator) {
	grants := grantsIn(v, namespace, nil)
	for _, home := range grants.homesOfCreators(namespace) {
		var accounts []string
		for _, pod := range working.List(v, home, labels.Everything()) {
			if !isAtWork(pod) || !hasToken(pod) || slices.Contains(accounts, accountOf(pod)) {
				continue
			}
			accounts = append(accounts, accountOf(pod))
			if rules := grants.rulesOf(pod); rules.createSecrets() {
				operators = append(operators, operator{pod, rules, grants.byName().rulesOf(pod).createSecrets()})
			}
		}
	}
	return operators
}
