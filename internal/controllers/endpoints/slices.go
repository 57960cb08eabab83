package endpoints

import (
	"cmp"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

const sliceManager = "endpointslice-controller.k8s.io"

// SliceOptions are the tunables of [Slices]. A zero field has upstream's default.
type SliceOptions struct {
	// EndpointsPerSlice is at most 1,000.
	EndpointsPerSlice int
}

// Slices keeps the EndpointSlices of each Service that has a selector. They go with the Service, which owns them.
func Slices(o SliceOptions) control.Runner {
	o.EndpointsPerSlice = cmp.Or(o.EndpointsPerSlice, 100)
	return control.Controller[*corev1.Service]{
		Identity: control.Identity{Name: "endpointslice", Component: "endpoint-slice-controller"},
		For:      kinds.Services,
		Uses: []control.Access{
			kinds.Pods.Read(), kinds.Nodes.Read(), kinds.EndpointSlices.Read(control.Create, control.Update, control.Delete),
			kinds.Services.Subresource("finalizers", control.Update),
		},
		Plan: o.plan,
	}
}

func (o SliceOptions) plan(v control.View, svc *corev1.Service) (p control.Plan[*corev1.Service]) {
	set := sliceSet{
		owner: svc, references: kinds.Services.ControlledBy(svc), manager: sliceManager, capacity: o.EndpointsPerSlice,
		labels: inheritedLabels(svc),
	}
	if selectsPods(svc) {
		pods := backends(v, svc)
		explain(&p, svc, pods)
		trigger, memory := triggerTime(v, svc, pods)
		p.Memory = memory
		set.annotate = func(old map[string]string) map[string]string { return withTrigger(old, trigger) }
		set.placeholders = families(svc)
		listPods(v, svc, pods, &set)
		if wantsAutomaticHints(svc) {
			for _, family := range families(svc) {
				p.Events = append(p.Events, set.addAutomaticHints(v, family)...)
			}
		}
	}
	failed := control.Warning("FailedToUpdateEndpointSlices",
		fmt.Sprintf("Error updating Endpoint Slices for Service %s/%s: %s", svc.Namespace, svc.Name, control.Cause))
	for _, write := range set.writes(v) {
		p.Add(write.OnFailure(failed))
	}
	return p
}

var nodeZones = kinds.Nodes.Only(func(old, cur *corev1.Node) bool {
	return old.Labels[corev1.LabelTopologyZone] != cur.Labels[corev1.LabelTopologyZone]
})

func listPods(v control.View, svc *corev1.Service, pods []*corev1.Pod, into *sliceSet) {
	nodes := map[string]*corev1.Node{}
	for _, family := range families(svc) {
		for _, pod := range pods {
			ip, found := addressOf(pod, family)
			if !found {
				continue
			}
			node, asked := nodes[pod.Spec.NodeName]
			if !asked {
				node, _ = nodeZones.Get(v, "", pod.Spec.NodeName)
				nodes[pod.Spec.NodeName] = node
			}
			// A Pod whose Node is gone is still Ready until the Pod garbage collector deletes it, so it is left out.
			if node != nil || pod.Spec.NodeName == "" || svc.Spec.PublishNotReadyAddresses {
				into.add(family, portsOf(svc, pod), podEndpoint(svc, pod, ip, node))
			}
		}
	}
}

func podEndpoint(svc *corev1.Service, pod *corev1.Pod, ip string, node *corev1.Node) discoveryv1.Endpoint {
	serving, terminating := podstate.Ready(pod), podstate.Terminating(pod)
	endpoint := endpointAt(addressFor(svc, pod, ip), svc.Spec.PublishNotReadyAddresses || serving && !terminating)
	endpoint.Conditions.Serving, endpoint.Conditions.Terminating = &serving, &terminating
	if node != nil && metav1.HasLabel(node.ObjectMeta, corev1.LabelTopologyZone) {
		endpoint.Zone = new(node.Labels[corev1.LabelTopologyZone])
	}
	endpoint.Hints = hints(svc, endpoint)
	return endpoint
}

func endpointAt(address corev1.EndpointAddress, ready bool) discoveryv1.Endpoint {
	endpoint := discoveryv1.Endpoint{
		Addresses: []string{address.IP}, Conditions: discoveryv1.EndpointConditions{Ready: &ready},
		TargetRef: address.TargetRef, NodeName: address.NodeName,
	}
	if address.Hostname != "" {
		endpoint.Hostname = &address.Hostname
	}
	return endpoint
}

// hints tell proxies which clients should prefer a ready endpoint.
func hints(svc *corev1.Service, endpoint discoveryv1.Endpoint) *discoveryv1.EndpointHints {
	if svc.Spec.TrafficDistribution == nil || !*endpoint.Conditions.Ready || wantsAutomaticHints(svc) {
		return nil
	}
	var result discoveryv1.EndpointHints
	if endpoint.Zone != nil && *endpoint.Zone != "" {
		result.ForZones = []discoveryv1.ForZone{{Name: *endpoint.Zone}}
	}
	if *svc.Spec.TrafficDistribution == corev1.ServiceTrafficDistributionPreferSameNode && endpoint.NodeName != nil {
		result.ForNodes = []discoveryv1.ForNode{{Name: *endpoint.NodeName}}
	}
	if result.ForZones == nil && result.ForNodes == nil {
		return nil
	}
	return &result
}
