package scenarios_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

const slicesOfWeb = "kubernetes.io/service-name=web"

// selectingService makes a Service "web", with more of its spec in flow style.
func selectingService(c *clustertest.API, spec string) {
	c.Create(`{apiVersion: v1, kind: Service, metadata: {name: web, labels: {team: blue}},
		spec: {selector: {app: web}, ` + spec + `}}`)
}

// backend makes a Pod of that Service.
func backend(c *clustertest.API, name, ports, spec string) {
	c.Create(`{apiVersion: v1, kind: Pod, metadata: {name: ` + name + `, labels: {app: web}},
		spec: {containers: [{name: c, image: i, ports: [` + ports + `]}], ` + spec + `}}`)
}

const neverReady = `readinessGates: [{conditionType: example.com/never}]`

func sortedLine(words []string, separator string) string {
	slices.Sort(words)
	return strings.Join(words, separator)
}

// awaitSlices waits for a line for each slice, as in "http:80 -> a b", with each endpoint as show has it.
func awaitSlices(c *clustertest.API, show func(discoveryv1.Endpoint) string, want ...string) []*discoveryv1.EndpointSlice {
	return clustertest.AwaitList(c, slicesOfWeb, func(found []*discoveryv1.EndpointSlice) bool {
		var lines []string
		for _, slice := range found {
			var ports, endpoints []string
			for _, port := range slice.Ports {
				ports = append(ports, fmt.Sprintf("%s:%d", *port.Name, *port.Port))
			}
			for _, endpoint := range slice.Endpoints {
				endpoints = append(endpoints, show(endpoint))
			}
			lines = append(lines, strings.TrimSpace(sortedLine(ports, " ")+" -> "+sortedLine(endpoints, " ")))
		}
		slices.Sort(lines)
		return slices.Equal(lines, want)
	})
}

// endpointState shows the Pod's name, or the address, and a letter for each of ready, serving and terminating.
func endpointState(e discoveryv1.Endpoint) string {
	state := e.Addresses[0] + "="
	if e.TargetRef != nil {
		state = e.TargetRef.Name + "="
	}
	for i, condition := range []*bool{e.Conditions.Ready, e.Conditions.Serving, e.Conditions.Terminating} {
		if ptr.Deref(condition, false) {
			state += "RST"[i : i+1]
		}
	}
	return state
}

// awaitSubsets waits for a line for each subset, as in "http:80 -> a b!", where b is not ready.
func awaitSubsets(c *clustertest.API, want ...string) *corev1.Endpoints {
	return clustertest.Await(c, "web", func(e *corev1.Endpoints) bool {
		var lines []string
		for _, subset := range e.Subsets {
			var ports, pods []string
			for _, port := range subset.Ports {
				ports = append(ports, fmt.Sprintf("%s:%d", port.Name, port.Port))
			}
			for _, address := range subset.Addresses {
				pods = append(pods, address.TargetRef.Name)
			}
			for _, address := range subset.NotReadyAddresses {
				pods = append(pods, address.TargetRef.Name+"!")
			}
			lines = append(lines, strings.TrimSpace(sortedLine(ports, " ")+" -> "+sortedLine(pods, " ")))
		}
		slices.Sort(lines)
		return slices.Equal(lines, want)
	})
}

func TestServiceWithoutPodsHasEmptyEndpointsUntilItGoes(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		selectingService(c, `ports: [{port: 80}]`)
		slice := awaitSlices(c, endpointState, "->")[0]
		expect(t, "the slice's labels", labels.Set(slice.Labels).String(),
			"endpointslice.kubernetes.io/managed-by=endpointslice-controller.k8s.io,kubernetes.io/service-name=web,team=blue")
		expect(t, "its name and type", slice.GenerateName+string(slice.AddressType), "web-IPv4")
		expect(t, "its owner", metav1.GetControllerOf(slice).Kind, "Service")
		expect(t, "the Endpoints' labels", labels.Set(awaitSubsets(c).Labels).String(),
			"endpoints.kubernetes.io/managed-by=endpoint-controller,team=blue")

		svc := clustertest.Edit(c, "web", func(svc *corev1.Service) { svc.Labels = map[string]string{"team": "red"} })
		clustertest.AwaitCount[*discoveryv1.EndpointSlice](c, "team=red", 1)
		clustertest.AwaitCount[*corev1.Endpoints](c, "team=red", 1)
		c.Delete(slice)
		clustertest.AwaitCount(c, slicesOfWeb, 1, func(other *discoveryv1.EndpointSlice) bool { return other.UID != slice.UID })
		c.Delete(svc)
		clustertest.AwaitCount[*discoveryv1.EndpointSlice](c, slicesOfWeb, 0)
		clustertest.AwaitGone[*corev1.Endpoints](c, "web")
	})
}

func TestServiceFollowsItsPodsConditions(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		selectingService(c, `ports: [{name: http, port: 80, targetPort: 8080, appProtocol: http}]`)
		backend(c, "leaving", "", "")
		backend(c, "ready", "", "")
		backend(c, "unready", "", neverReady)
		slice := awaitSlices(c, endpointState, "http:8080 -> leaving=RS ready=RS unready=")[0]
		expect(t, "appProtocol", ptr.Deref(slice.Ports[0].AppProtocol, ""), "http")
		for _, endpoint := range slice.Endpoints {
			pod := clustertest.Get[*corev1.Pod](c, endpoint.TargetRef.Name)
			expect(t, "address and node", endpoint.Addresses[0]+" "+*endpoint.NodeName, pod.Status.PodIP+" "+pod.Spec.NodeName)
			expect(t, "target", *endpoint.TargetRef, corev1.ObjectReference{
				Kind: "Pod", Namespace: c.Namespace, Name: pod.Name, UID: pod.UID,
			})
		}
		awaitSubsets(c, "http:8080 -> leaving ready unready!")

		leaving := clustertest.Edit(c, "leaving", func(pod *corev1.Pod) {
			metav1.SetMetaDataAnnotation(&pod.ObjectMeta, "simulate.setpoint.dev/stop-delay", "1h")
		})
		c.Delete(leaving, *metav1.NewDeleteOptions(3600))
		awaitSlices(c, endpointState, "http:8080 -> leaving=ST ready=RS unready=")
		awaitSubsets(c, "http:8080 -> ready unready!")

		clustertest.Edit(c, "web", func(svc *corev1.Service) { svc.Spec.PublishNotReadyAddresses = true })
		awaitSlices(c, endpointState, "http:8080 -> leaving=RST ready=RS unready=R")
		awaitSubsets(c, "http:8080 -> leaving ready unready")

		c.Delete(leaving, *metav1.NewDeleteOptions(0))
		clustertest.Edit(c, "unready", func(pod *corev1.Pod) { pod.Labels = nil })
		awaitSlices(c, endpointState, "http:8080 -> ready=RS")
		awaitSubsets(c, "http:8080 -> ready")
	})
}

func TestServiceResolvesNamedPortsOnEachPod(t *testing.T) {
	scenario(t, func(_ *testing.T, c *clustertest.API) {
		selectingService(c, `ports: [{name: http, port: 80, targetPort: http}, {name: admin, port: 81, targetPort: admin}]`)
		backend(c, "both", "{name: http, containerPort: 8080}, {name: admin, containerPort: 9000}", "")
		backend(c, "one", "{name: http, containerPort: 8080}", "")
		backend(c, "sidecar", "",
			"initContainers: [{name: proxy, image: i, restartPolicy: Always, ports: [{name: http, containerPort: 15000}]}]")
		backend(c, "udp", "{name: http, containerPort: 8080, protocol: UDP}", "")
		awaitSlices(c, endpointState, "-> udp=RS", "admin:9000 http:8080 -> both=RS", "http:15000 -> sidecar=RS",
			"http:8080 -> one=RS")
		awaitSubsets(c, "admin:9000 -> both", "http:15000 -> sidecar", "http:8080 -> both one")
	})
}

func TestServiceThatIsHeadlessPublishesHostnames(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		selectingService(c, `clusterIP: None`)
		backend(c, "named", "", "hostname: first, subdomain: web")
		backend(c, "other", "", "hostname: second, subdomain: other")
		awaitSlices(c, func(e discoveryv1.Endpoint) string {
			return endpointState(e) + ptr.Deref(e.Hostname, "")
		}, "-> named=RSfirst other=RS")
		addresses := awaitSubsets(c, "-> named other").Subsets[0].Addresses
		expect(t, "hostnames", addresses[0].Hostname+addresses[1].Hostname, "first")
		clustertest.AwaitCount[*discoveryv1.EndpointSlice](c, corev1.IsHeadlessService, 1)
		clustertest.AwaitCount[*corev1.Endpoints](c, corev1.IsHeadlessService, 1)
	})
}

func TestServiceHintsAtZonesAndNodes(t *testing.T) {
	scenario(t, func(_ *testing.T, c *clustertest.API) {
		zoned, plain := ownNode(c, "a", "topology.kubernetes.io/zone: east"), ownNode(c, "b")
		selectingService(c, `ports: [{port: 80}]`)
		backend(c, "plain", "", "nodeName: "+plain)
		backend(c, "unready", "", "nodeName: "+zoned+", "+neverReady)
		backend(c, "zoned", "", "nodeName: "+zoned)
		place := func(e discoveryv1.Endpoint) string {
			hints := ptr.Deref(e.Hints, discoveryv1.EndpointHints{})
			return strings.ReplaceAll(fmt.Sprint(e.TargetRef.Name, "@", ptr.Deref(e.Zone, ""), hints.ForZones, "",
				hints.ForNodes), c.Namespace+"-", "")
		}
		distribute := func(how *string) {
			clustertest.Edit(c, "web", func(svc *corev1.Service) { svc.Spec.TrafficDistribution = how })
		}
		distribute(new("PreferSameZone"))
		awaitSlices(c, place, ":80 -> plain@[][] unready@east[][] zoned@east[{east}][]")
		distribute(new("PreferSameNode"))
		awaitSlices(c, place, ":80 -> plain@[][{b}] unready@east[][] zoned@east[{east}][{a}]")
		distribute(nil)
		awaitSlices(c, place, ":80 -> plain@[][] unready@east[][] zoned@east[][]")
	})
}

func TestServiceWithoutASelectorHasItsEndpointsMirrored(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		svc := c.Create(`{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {ports: [{name: http, port: 80}]}}`)
		c.Create(`{apiVersion: v1, kind: Endpoints,
			metadata: {name: web, labels: {team: blue}, annotations: {note: kept}}, subsets: [{ports: [{name: http, port: 80}],
			addresses: [{ip: 10.1.2.3}, {ip: "2001:db8::1"}], notReadyAddresses: [{ip: 10.1.2.4}]}]}`)
		slice := awaitSlices(c, endpointState, "http:80 -> 10.1.2.3=R 10.1.2.4=", "http:80 -> 2001:db8::1=R")[0]
		expect(t, "labels", labels.Set(slice.Labels).String(),
			"endpointslice.kubernetes.io/managed-by=endpointslicemirroring-controller.k8s.io,kubernetes.io/service-name=web,team=blue")
		expect(t, "annotations", labels.Set(slice.Annotations).String(), "note=kept")
		expect(t, "owner", metav1.GetControllerOf(slice).Kind, "Endpoints")

		clustertest.Edit(c, "web", func(e *corev1.Endpoints) {
			e.Subsets[0].Addresses, e.Subsets[0].NotReadyAddresses = []corev1.EndpointAddress{{IP: "10.2.3.4"}}, nil
		})
		awaitSlices(c, endpointState, "http:80 -> 10.2.3.4=R")
		clustertest.Edit(c, "web", func(e *corev1.Endpoints) { e.Labels[discoveryv1.LabelSkipMirror] = "true" })
		awaitSlices(c, endpointState)
		clustertest.Edit(c, "web", func(e *corev1.Endpoints) { e.Labels = nil })
		awaitSlices(c, endpointState, "http:80 -> 10.2.3.4=R")
		c.Delete(svc)
		clustertest.AwaitGone[*corev1.Endpoints](c, "web")
		awaitSlices(c, endpointState)
	})
}

func TestServiceThatLosesItsSelectorKeepsOnlyItsEndpoints(t *testing.T) {
	skipOnUpstream(t, "leaves the slices of a Service that has lost its selector")
	scenario(t, func(_ *testing.T, c *clustertest.API) {
		selectingService(c, `ports: [{port: 80}]`)
		backend(c, "a", "", "")
		awaitSlices(c, endpointState, ":80 -> a=RS")
		awaitSubsets(c, ":80 -> a")
		clustertest.Edit(c, "web", func(svc *corev1.Service) { svc.Spec.Selector = nil })
		awaitSlices(c, endpointState, ":80 -> a=R")
	})
}

func TestServiceLeavesOthersSlicesAlone(t *testing.T) {
	scenario(t, func(_ *testing.T, c *clustertest.API) {
		c.Create(`{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, addressType: IPv4,
			endpoints: [{addresses: [10.1.2.3]}],
			metadata: {name: mine, labels: {kubernetes.io/service-name: web, endpointslice.kubernetes.io/managed-by: me}}}`)
		selectingService(c, `ports: [{port: 80}]`)
		awaitSlices(c, endpointState, "->", "-> 10.1.2.3=")
		clustertest.Holds(c, slicesOfWeb, 3*time.Second, func(found []*discoveryv1.EndpointSlice) bool {
			return len(found) == 2
		})
	})
}
