package apiserver

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/api/clusternet"
	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

// A serviceResolver finds the webhook or aggregated server behind a Service. It goes to an endpoint
// directly, because nothing routes cluster IPs on the server's machine.
type serviceResolver struct {
	cache registry.Cache
	nodes registry.Nodes
}

// A simulatedService is the error for a Service whose ready endpoints are all on simulated nodes.
type simulatedService struct {
	*apierrors.StatusError
	// standsIn is true if one of its Pods is ready, and may stand in for its program.
	standsIn bool
}

func (e simulatedService) Unwrap() error { return e.StatusError }

// isStoodIn reports whether a Service could not be resolved only because simulated Pods stand in for its server.
func isStoodIn(err error) bool {
	simulated, _ := errors.AsType[simulatedService](err)
	return simulated.standsIn
}

func (r serviceResolver) ResolveEndpoint(namespace, name string, port int32) (*url.URL, error) {
	service, found := registry.Get[*corev1.Service](r.cache, namespace, name)
	if !found {
		return nil, apierrors.NewNotFound(corev1.Resource("services"), name)
	}
	if service.Spec.Type == corev1.ServiceTypeExternalName {
		return httpsURL(service.Spec.ExternalName, port), nil
	}
	served := slices.IndexFunc(service.Spec.Ports, func(p corev1.ServicePort) bool { return p.Port == port })
	if served < 0 {
		return nil, apierrors.NewServiceUnavailable(fmt.Sprintf("no service port %d found for service %q", port, name))
	}
	ready := r.readyEndpoints(service, service.Spec.Ports[served].Name)
	if len(ready) == 0 {
		return nil, apierrors.NewServiceUnavailable(fmt.Sprintf("no endpoints available for service %q", name))
	}
	if i := slices.IndexFunc(ready, func(e serviceEndpoint) bool { return !r.isSimulated(e) }); i >= 0 {
		return httpsURL(ready[i].address, ready[i].port), nil
	}
	return nil, simulatedService{
		apierrors.NewServiceUnavailable(fmt.Sprintf(
			"no endpoints available for service %q: its Pods are on simulated nodes, which run no containers", name)),
		slices.ContainsFunc(ready, r.isReadyPod) && r.standInAllowed(),
	}
}

func (r serviceResolver) standInAllowed() bool {
	return r.nodes.StandIn(registry.List[*corev1.Node](r.cache, ""))
}

// isReadyPod asks the Pod itself, because a Service can publish addresses that are not ready.
func (r serviceResolver) isReadyPod(endpoint serviceEndpoint) bool {
	if endpoint.target == nil {
		return false
	}
	pod, found := registry.Get[*corev1.Pod](r.cache, endpoint.target.Namespace, endpoint.target.Name)
	return found && podstate.Ready(pod)
}

type serviceEndpoint struct {
	address string
	port    int32
	node    string
	target  *corev1.ObjectReference
}

// isSimulated reports whether the address is made up. On the server's network it is nobody's, or an unrelated machine's.
func (r serviceResolver) isSimulated(endpoint serviceEndpoint) bool {
	if ip := clusternet.ParseIP(endpoint.address); ip == clusternet.ServerStandIn(clusternet.FamilyOf(ip)) {
		return true
	}
	node, found := registry.Get[*corev1.Node](r.cache, "", endpoint.node)
	return found && r.nodes.Simulates(node)
}

// readyEndpoints lists those of the Service's slices, and then those of its Endpoints.
func (r serviceResolver) readyEndpoints(service *corev1.Service, portName string) (ready []serviceEndpoint) {
	for _, slice := range registry.List[*discoveryv1.EndpointSlice](r.cache, service.Namespace) {
		port := slices.IndexFunc(slice.Ports, func(p discoveryv1.EndpointPort) bool {
			return ptr.Deref(p.Name, "") == portName && p.Port != nil
		})
		if slice.Labels[discoveryv1.LabelServiceName] != service.Name || port < 0 {
			continue
		}
		for _, e := range slice.Endpoints {
			if ptr.Deref(e.Conditions.Ready, true) {
				ready = append(ready, serviceEndpoint{
					e.Addresses[0], *slice.Ports[port].Port, ptr.Deref(e.NodeName, ""), e.TargetRef,
				})
			}
		}
	}
	endpoints, found := registry.Get[*corev1.Endpoints](r.cache, service.Namespace, service.Name)
	if !found {
		return ready
	}
	for _, subset := range endpoints.Subsets {
		port := slices.IndexFunc(subset.Ports, func(p corev1.EndpointPort) bool { return p.Name == portName })
		if port < 0 {
			continue
		}
		for _, a := range subset.Addresses {
			ready = append(ready, serviceEndpoint{a.IP, subset.Ports[port].Port, ptr.Deref(a.NodeName, ""), a.TargetRef})
		}
	}
	return ready
}

func httpsURL(host string, port int32) *url.URL {
	return &url.URL{Scheme: "https", Host: net.JoinHostPort(host, strconv.Itoa(int(port)))}
}
