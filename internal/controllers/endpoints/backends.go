// Package endpoints implements the Endpoints, EndpointSlice and EndpointSlice mirroring controllers. They list a
// Service's Pods in EndpointSlices and in the older Endpoints, and copy Endpoints that users wrote into EndpointSlices.
package endpoints

import (
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	netutils "k8s.io/utils/net"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

// selectsPods reports whether these controllers list the Service's endpoints: it has a selector, and is no
// ExternalName.
func selectsPods(svc *corev1.Service) bool {
	return len(svc.Spec.Selector) > 0 && svc.Spec.Type != corev1.ServiceTypeExternalName
}

func isHeadless(svc *corev1.Service) bool { return svc.Spec.ClusterIP == corev1.ClusterIPNone }

// podsAsBackends filters out the updates of a Pod that change no endpoint.
var podsAsBackends = kinds.Pods.Only(func(old, cur *corev1.Pod) bool {
	return podstate.Ready(old) != podstate.Ready(cur) || podstate.Finished(old) != podstate.Finished(cur) ||
		podstate.Terminating(old) != podstate.Terminating(cur) ||
		old.Spec.NodeName != cur.Spec.NodeName || !slices.Equal(old.Status.PodIPs, cur.Status.PodIPs)
})

// backends returns the Service's Pods that have not finished.
func backends(v control.View, svc *corev1.Service) []*corev1.Pod {
	return slices.DeleteFunc(podsAsBackends.List(v, svc.Namespace, labels.SelectorFromValidatedSet(svc.Spec.Selector)),
		podstate.Finished)
}

// explain sets the plan's Why, and makes it wait for the Service's Pods if none of them is ready.
func explain(p *control.Plan[*corev1.Service], svc *corev1.Service, pods []*corev1.Pod) {
	var unready []control.Ref
	for _, pod := range pods {
		if !podstate.Ready(pod) || podstate.Terminating(pod) {
			unready = append(unready, kinds.Pods.Ref(pod))
		}
	}
	p.Why = fmt.Sprintf("%d of the %d Pods that match %s are ready", len(pods)-len(unready), len(pods),
		labels.Set(svc.Spec.Selector))
	if len(pods) == 0 {
		p.Why = fmt.Sprintf("no Pod matches %s", labels.Set(svc.Spec.Selector))
	}
	if len(unready) == len(pods) {
		p.WaitFor(unready...)
	}
}

// parseAddress returns an IP in canonical form, unless validation forbids it in an endpoint. One such address would
// make the server refuse the whole object.
func parseAddress(ip string) (address string, family discoveryv1.AddressType, usable bool) {
	parsed, valid := netip.AddrFromSlice(netutils.ParseIPSloppy(ip))
	parsed = parsed.Unmap()
	if !valid || parsed.IsUnspecified() || parsed.IsLoopback() || parsed.IsLinkLocalUnicast() ||
		parsed.IsLinkLocalMulticast() {
		return "", "", false
	}
	if parsed.Is4() {
		return parsed.String(), discoveryv1.AddressTypeIPv4, true
	}
	return parsed.String(), discoveryv1.AddressTypeIPv6, true
}

func addressOf(pod *corev1.Pod, family discoveryv1.AddressType) (string, bool) {
	for _, ip := range pod.Status.PodIPs {
		if address, addressFamily, usable := parseAddress(ip.IP); usable && addressFamily == family {
			return address, true
		}
	}
	return "", false
}

// families returns the Service's address types, the primary one first.
func families(svc *corev1.Service) (types []discoveryv1.AddressType) {
	for _, family := range svc.Spec.IPFamilies {
		types = append(types, discoveryv1.AddressType(family))
	}
	if len(types) == 0 { // stored before there were families
		return []discoveryv1.AddressType{discoveryv1.AddressTypeIPv4}
	}
	return types
}

// portsOf resolves the Service's ports on one Pod. It leaves out a name that the Pod does not have.
func portsOf(svc *corev1.Service, pod *corev1.Pod) (ports []corev1.EndpointPort) {
	for _, port := range svc.Spec.Ports {
		number, found := port.TargetPort.IntVal, true
		if port.TargetPort.Type == intstr.String {
			number, found = namedPort(pod, port.TargetPort.StrVal, port.Protocol)
		}
		if found {
			ports = append(ports, corev1.EndpointPort{
				Name: port.Name, Port: number, Protocol: port.Protocol, AppProtocol: port.AppProtocol,
			})
		}
	}
	return ports
}

// namedPort looks in the containers, and then in the sidecars.
func namedPort(pod *corev1.Pod, name string, protocol corev1.Protocol) (number int32, found bool) {
	search := func(container *corev1.Container) {
		for _, port := range container.Ports {
			if !found && port.Name == name && port.Protocol == protocol {
				number, found = port.ContainerPort, true
			}
		}
	}
	for i := range pod.Spec.Containers {
		search(&pod.Spec.Containers[i])
	}
	for i := range pod.Spec.InitContainers {
		container := &pod.Spec.InitContainers[i]
		if ptr.Deref(container.RestartPolicy, "") == corev1.ContainerRestartPolicyAlways {
			search(container)
		}
	}
	return number, found
}

// addressFor returns a Pod's entry in Endpoints. The entry in an EndpointSlice is derived from it.
func addressFor(svc *corev1.Service, pod *corev1.Pod, ip string) corev1.EndpointAddress {
	address := corev1.EndpointAddress{
		IP: ip, TargetRef: &corev1.ObjectReference{Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID},
	}
	if pod.Spec.NodeName != "" {
		address.NodeName = new(pod.Spec.NodeName)
	}
	if pod.Spec.Subdomain == svc.Name {
		address.Hostname = pod.Spec.Hostname
	}
	return address
}

// inheritedLabels returns the Service's labels, plus the one that tells proxies to skip a headless Service.
func inheritedLabels(svc *corev1.Service) map[string]string {
	inherited := labels.Merge(svc.Labels, nil)
	delete(inherited, corev1.IsHeadlessService)
	if isHeadless(svc) {
		inherited[corev1.IsHeadlessService] = ""
	}
	return inherited
}

// keyOfPort returns a port in a form that can be compared and sorted.
func keyOfPort(port corev1.EndpointPort) string {
	return fmt.Sprintf("%s %d %s %s;", port.Name, port.Port, port.Protocol, ptr.Deref(port.AppProtocol, ""))
}
