package explain

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

// targetPorts checks that each port of a Service leads to a port of its Pods. A name must be declared. A number need not
// be, so it only raises a doubt, and only if the Pods declare others.
func targetPorts(f *Finding, svc *corev1.Service, pods []*corev1.Pod) {
	declared := declaredPorts(pods)
	var undeclared []string
	for _, port := range svc.Spec.Ports {
		target := port.TargetPort
		alike := filter(declared, func(p corev1.ContainerPort) bool {
			return target.Type == intstr.String && p.Name == target.StrVal ||
				target.Type == intstr.Int && p.ContainerPort == target.IntVal
		})
		switch {
		case slices.ContainsFunc(alike, func(p corev1.ContainerPort) bool { return p.Protocol == port.Protocol }):
		case target.Type == intstr.Int:
			undeclared = append(undeclared, fmt.Sprintf("%d/%s", target.IntVal, port.Protocol))
		case len(alike) > 0:
			f.setSummary("its port %d is %s, but its Pods' port %s is %s", port.Port, port.Protocol, target.StrVal, alike[0].Protocol)
			f.setCause(UnknownPort, lastWritten(svc, false), "Give the Service's port and the container's the same protocol.")
		default:
			f.setSummary("none of its Pods has a port named %s", target.StrVal)
			f.setCause(UnknownPort, lastWritten(svc, false), "Give a container's port that name, or correct the targetPort.")
		}
	}
	if len(undeclared) == 0 || len(declared) == 0 {
		return
	}
	others := sets.New[string]()
	for _, p := range declared {
		others.Insert(fmt.Sprintf("%d/%s", p.ContainerPort, p.Protocol))
	}
	doubt := fmt.Sprintf("it sends to port %s, and its Pods declare only %s", strings.Join(undeclared, ", "),
		strings.Join(sets.List(others), ", "))
	if len(undeclared) == len(svc.Spec.Ports) && f.State == Settled {
		f.cannotTell("%s", doubt)
	} else {
		f.addNote("%s", doubt)
	}
}

// declaredPorts returns the ports of the containers that keep running.
func declaredPorts(pods []*corev1.Pod) (ports []corev1.ContainerPort) {
	for _, pod := range pods {
		sidecars := filter(pod.Spec.InitContainers, func(c corev1.Container) bool { return isSidecar(pod, c.Name) })
		for _, c := range slices.Concat(pod.Spec.Containers, sidecars) {
			ports = append(ports, c.Ports...)
		}
	}
	return ports
}

// ownEndpoints examines a Service without a selector, for which somebody else has to list the endpoints.
func (a *analysis) ownEndpoints(f *Finding, svc *corev1.Service) {
	// An API server that listens only on loopback cannot list itself, and is evidently there.
	if len(svc.Spec.Ports) == 0 || svc.Namespace == metav1.NamespaceDefault && svc.Name == "kubernetes" {
		return
	}
	all, seen := list(a, kinds.EndpointSlices, svc.Namespace,
		labels.SelectorFromValidatedSet(labels.Set{discoveryv1.LabelServiceName: svc.Name}))
	if !seen {
		f.cannotTell("it has no selector, and its EndpointSlices cannot be read")
		return
	}
	for _, port := range svc.Spec.Ports {
		serves := func(slice *discoveryv1.EndpointSlice) bool {
			isNamed := func(p discoveryv1.EndpointPort) bool { return ptr.Deref(p.Name, "") == port.Name }
			isReady := func(e discoveryv1.Endpoint) bool { return ptr.Deref(e.Conditions.Ready, true) }
			return slices.ContainsFunc(slice.Ports, isNamed) && slices.ContainsFunc(slice.Endpoints, isReady)
		}
		if !slices.ContainsFunc(all, serves) {
			f.setSummary("it has no selector, and no EndpointSlice has a ready endpoint for its port %d", port.Port)
			a.setCauseAfter(f, NoEndpoints, lastWritten(svc, false), shortGrace,
				"Give it a selector, or an EndpointSlice whose ports have the same names as its own.")
			return
		}
	}
}
