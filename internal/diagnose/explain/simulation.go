package explain

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/identities"
	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
	"github.com/setpoint/setpoint/internal/diagnose/reader"
)

// This file tells what is missing only because simulated Pods run no program. docs/simulation.md lists the signs.

const (
	simulatedContainer                         = "simulated://"
	secretsAssumed     corev1.PodConditionType = "setpoint.dev/SecretsAssumed"
	// onSimulatedNodes is in the error with which Setpoint's server fails a call that is not stood in for.
	onSimulatedNodes = "its Pods are on simulated nodes"

	notStoodInAdvice = "Run its Pods on a real node. Simulated ones stand in only in a cluster that has no real node, " +
		"and not under --stand-in=false."
)

// areSimulated reports whether there are Pods, and all of them are simulated. It needs no right to read Nodes.
func areSimulated(pods []*corev1.Pod) bool {
	return len(pods) > 0 && !slices.ContainsFunc(pods, func(pod *corev1.Pod) bool {
		return !slices.ContainsFunc(containerStatuses(pod), func(c corev1.ContainerStatus) bool {
			return strings.HasPrefix(c.ContainerID, simulatedContainer)
		})
	})
}

// hasRealNode reports whether a node is known to run containers, which ends all standing in.
func (a *analysis) hasRealNode() bool {
	nodes, _ := typed[*corev1.Node](a.objectsIfAllowed(reader.Collection{Resource: kinds.Nodes.Resource}), true)
	return slices.ContainsFunc(nodes, func(node *corev1.Node) bool {
		info := node.Status.NodeInfo
		return node.Labels[identities.SimulatedNodeLabel] != "true" && info.KubeletVersion+info.ContainerRuntimeVersion != ""
	})
}

// assumesSecret reports whether a simulated node starts the Pod without a Secret.
func assumesSecret(pod *corev1.Pod, name string) bool {
	return strings.Contains(conditionOf(pod, secretsAssumed).Message, "Secret "+strconv.Quote(name))
}

// isAboutAssumedSecret is for the Event of a Pod that waited for a Secret before that was assumed.
func isAboutAssumedSecret(pod *corev1.Pod, message string) bool {
	object := objectNotFound.FindStringSubmatch(message)
	return object != nil && object[1] == "secret" && assumesSecret(pod, object[2])
}

// systemComponents are what other clusters run as Pods in kube-system, by the values of their customary labels.
var systemComponents = []string{
	"etcd", "kube-apiserver", "kube-controller-manager", "kube-dns", "kube-proxy", "kube-scheduler",
}

// selectsSimulatedPods reports whether a Service that selects nothing is for Pods that only Setpoint lacks: those of
// the control plane, those that a custom resource asks of its operator, or those that label themselves.
func (a *analysis) selectsSimulatedPods(f *Finding, svc *corev1.Service) bool {
	if !a.isSetpoint() {
		return false
	}
	values := slices.Sorted(maps.Values(svc.Spec.Selector))
	for _, component := range systemComponents {
		if svc.Namespace == metav1.NamespaceSystem && slices.Contains(values, component) {
			f.cannotTellSimulated("it is for a system component that Setpoint does not run in Pods")
			return true
		}
	}
	owner := a.followCustom(svc.Namespace, func(obj *unstructured.Unstructured) bool {
		spec, _ := obj.Object["spec"].(map[string]any)
		if podLabels, found, _ := unstructured.NestedStringMap(spec, "template", "metadata", "labels"); found {
			return labels.SelectorFromValidatedSet(svc.Spec.Selector).Matches(labels.Set(podLabels))
		}
		// An operator labels the Pods with the name of the object that they are for.
		asksForPods := spec["replicas"] != nil || spec["instances"] != nil || spec["image"] != nil
		return asksForPods && slices.Contains(values, obj.GetName())
	})
	switch {
	case owner == nil:
		if pod := a.selfLabelling(svc); pod != nil {
			f.cannotTellSimulated("it selects nothing, but the simulated Pod %s has its ports, and may be meant to label itself",
				pod.Name)
		}
	case owner.Simulated:
		f.cannotTellSimulated("it is for the Pods of %s, whose operator is simulated and makes none", spell(owner))
	default:
		f.setSummary("it is for %s, which has no Pods", spell(owner))
		f.waitFor(owner)
	}
	return f.State != Settled
}

// selfLabelling returns a ready simulated Pod that has a Service's ports and the right to change Pods, and that only
// lacks some labels to be selected. Servers give themselves such labels once they lead or are ready. It may return nil.
func (a *analysis) selfLabelling(svc *corev1.Service) *corev1.Pod {
	pods, _ := list(a, kinds.Pods, svc.Namespace, nil)
	for _, pod := range pods {
		one, ports := []*corev1.Pod{pod}, &Finding{State: Settled}
		targetPorts(ports, svc, one)
		if !podstate.Ready(pod) || !areSimulated(one) || labels.Conflicts(svc.Spec.Selector, pod.Labels) ||
			ports.State != Settled || len(declaredPorts(one)) == 0 {
			continue
		}
		bindings, _ := a.allBindings()
		if slices.ContainsFunc(bindings, func(b binding) bool { return b.isFor(pod) && b.allows(writeVerbs, "", "pods") }) {
			return pod
		}
	}
	return nil
}

// followCustom examines the first custom resource in a namespace for which wanted is true, or returns nil.
func (a *analysis) followCustom(namespace string, wanted func(*unstructured.Unstructured) bool) *Finding {
	var collections []reader.Collection
	for resource, served := range a.discover().All {
		if isCustom(resource) && resource.Namespaced && isListable(served) {
			collections = append(collections, reader.Collection{Resource: resource, Namespace: namespace})
		}
	}
	a.prefetch(collections)
	for _, in := range collections {
		for _, obj := range a.objectsIfAllowed(in) {
			if whole, isWhole := obj.(*unstructured.Unstructured); isWhole && wanted(whole) {
				return a.examine(in.Resource, obj)
			}
		}
	}
	return nil
}

// simulatedAddressee returns a simulated operator that one of the object's annotations is meant for, as one that begins
// with its API group is, or nil.
func (a *analysis) simulatedAddressee(obj control.Object) *corev1.Pod {
	keys := slices.Collect(maps.Keys(obj.GetAnnotations()))
	for resource := range a.discover().All {
		isMeant := slices.ContainsFunc(keys, func(key string) bool { return strings.HasPrefix(key, resource.Group+"/") })
		if !isMeant || !isCustom(resource) {
			continue
		}
		if ready := filter(a.operatorsOf(resource).writers, podstate.Ready); areSimulated(ready) {
			return ready[0]
		}
	}
	return nil
}

func spell(f *Finding) string { return reader.Spell(f.Kind, "", f.Name, "") }
