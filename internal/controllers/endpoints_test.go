package controllers_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/controllers/endpoints"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

// routingFleet has slices of three.
func routingFleet() clustertest.Options {
	opts := fleetRunning("endpoint", "endpointslicemirroring")
	opts.Extra = append(opts.Extra, endpoints.Slices(endpoints.SliceOptions{EndpointsPerSlice: 3}))
	return opts
}

const selectingService = `{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {selector: {app: web}, ports: [{name: a, port: 80}, {name: b, port: 81}]}}`

// addBackends makes ready Pods with the addresses 10.0.0.N.
func (f fleet) addBackends(numbers ...int) {
	for _, n := range numbers {
		f.addBackend(fmt.Sprint("p", n), fmt.Sprint("10.0.0.", n), "")
	}
}

func (f fleet) addBackend(name, ip, spec string) {
	f.Create(`{apiVersion: v1, kind: Pod, metadata: {name: ` + name + `, labels: {app: web}}, spec: {containers: [{name: c, image: i}], ` + spec + `}}`)
	f.setPodReady(name)
	clustertest.EditStatus(f, name, func(pod *corev1.Pod) { pod.Status.PodIP = ip })
}

func (f fleet) webSlices() []*discoveryv1.EndpointSlice {
	return clustertest.List[*discoveryv1.EndpointSlice](f, "kubernetes.io/service-name=web")
}

// packing shows each slice as its host numbers, with "!" after one that is not ready.
func (f fleet) packing() (all []string) {
	f.Settle()
	for _, slice := range f.webSlices() {
		var hosts []string
		for _, endpoint := range slice.Endpoints {
			host := strings.TrimPrefix(endpoint.Addresses[0], "10.0.0.")
			if !*endpoint.Conditions.Ready {
				host += "!"
			}
			hosts = append(hosts, host)
		}
		all = append(all, "("+strings.Join(hosts, " ")+")")
	}
	slices.Sort(all)
	return all
}

func TestSlicesArePackedWithFewWrites(t *testing.T) {
	onFleet(t, routingFleet(), func(f fleet) {
		creates, updates, deletes := f.CountWrites("create", "endpointslices"), f.CountWrites("update", "endpointslices"), f.CountWrites("delete", "endpointslices")
		step := func(change func(), packing, writes string) {
			f.t.Helper()
			f.StopControllers() // so that the change arrives whole
			before := [3]int{creates(), updates(), deletes()}
			change()
			f.StartControllers()
			f.want("slices", f.packing(), packing)
			f.want("creates, updates and deletes", fmt.Sprint(creates()-before[0], updates()-before[1], deletes()-before[2]), writes)
		}
		remove := func(names ...string) {
			for _, name := range names {
				f.Delete(clustertest.Get[*corev1.Pod](f, name))
			}
		}
		step(func() { f.Create(selectingService) }, "[()]", "1 0 0")
		step(func() { f.addBackends(1, 2, 3, 4) }, "[(1 2 3) (4)]", "1 1 0")
		step(func() { remove("p2"); f.addBackends(5) }, "[(1 3 5) (4)]", "0 1 0")
		step(func() { remove("p3") }, "[(1 5) (4)]", "0 1 0")
		step(func() { f.addBackends(6) }, "[(1 5 6) (4)]", "0 1 0")
		step(func() { f.addBackends(7, 8, 9) }, "[(1 5 6) (4) (7 8 9)]", "1 0 0")
		step(func() {
			clustertest.Edit(f, "web", func(svc *corev1.Service) { svc.Spec.Ports = svc.Spec.Ports[:1] })
		}, "[(1 4 5) (6 7 8) (9)]", "0 3 0")
		step(func() { remove("p1", "p4", "p5", "p6", "p7", "p8", "p9") }, "[()]", "0 1 2")
	})
}

func TestAPodFlapsWhileTheWatchesLag(t *testing.T) {
	onFleetWith(t, clustertest.ClientGo, routingFleet(), func(f fleet) {
		f.addBackends(1)
		f.Settle() // the first slice must list the Pod, since no write can follow it while the watch lags
		releaseSlices, releaseEndpoints := f.Lag("endpointslices"), f.Lag("endpoints")
		f.Create(selectingService)
		for _, status := range []corev1.ConditionStatus{"False", "True", "False"} {
			f.Advance(time.Minute)
			clustertest.EditStatus(f, "p1", func(pod *corev1.Pod) { pod.Status.Conditions[0].Status = status })
		}
		f.want("slices meanwhile", f.packing(), "[(1)]")
		releaseSlices()
		releaseEndpoints()
		f.want("slices", f.packing(), "[(1!)]")
		subset := clustertest.Get[*corev1.Endpoints](f, "web").Subsets[0]
		f.want("ready and unready addresses", fmt.Sprint(len(subset.Addresses), len(subset.NotReadyAddresses)), "0 1")
	})
}

func TestEndpointsInAnotherOrderStayAndDuplicatesGo(t *testing.T) {
	onFleet(t, routingFleet(), func(f fleet) {
		f.addBackends(1, 2)
		f.Create(selectingService)
		f.Settle()
		f.StopControllers()
		slice := clustertest.Edit(f, f.webSlices()[0].Name, func(slice *discoveryv1.EndpointSlice) {
			slices.Reverse(slice.Ports)
			slices.Reverse(slice.Endpoints)
		})
		clustertest.Edit(f, "web", func(e *corev1.Endpoints) {
			slices.Reverse(e.Subsets[0].Ports)
			slices.Reverse(e.Subsets[0].Addresses)
		})
		slice.Name, slice.ResourceVersion = "web-zzzzzz", ""
		if _, err := f.Client.DiscoveryV1().EndpointSlices("default").Create(f.t.Context(), slice, metav1.CreateOptions{}); err != nil {
			f.t.Fatal(err)
		}
		sliceUpdates, updates := f.CountWrites("update", "endpointslices"), f.CountWrites("update", "endpoints")
		f.StartControllers()
		f.want("slices", f.packing(), "[(2 1)]")
		f.want("updates", sliceUpdates()+updates(), 0)
	})
}

func TestPodsThatNobodyCanReachAreLeftOut(t *testing.T) {
	onFleet(t, routingFleet(), func(f fleet) {
		f.addNode("a", "")
		f.addBackend("loopback", "127.0.0.1", "")
		f.addBackend("other-family", "fd00::1", "")
		f.addBackend("host-1", "10.0.0.1", "nodeName: a")
		f.addBackend("host-2", "10.0.0.1", "nodeName: a")
		f.addBackends(2, 3)
		clustertest.EditStatus(f, "p3", func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodSucceeded })
		f.Create(selectingService)
		f.want("slices", f.packing(), "[(1 1 2)]")
		f.Delete(f.node("a"))
		f.want("slices without the node", f.packing(), "[(2)]")
	})
}

func TestAServiceThatLosesItsSelectorHandsOverToItsEndpoints(t *testing.T) {
	onFleet(t, routingFleet(), func(f fleet) {
		f.addBackends(1)
		f.Create(selectingService)
		f.Settle()
		clustertest.Edit(f, "web", func(svc *corev1.Service) { svc.Spec.Selector = nil })
		f.Settle()
		clustertest.Edit(f, "web", func(e *corev1.Endpoints) { e.Subsets[0].Addresses[0].IP = "10.0.0.9" })
		f.want("slices", f.packing(), "[(9)]")

		clustertest.Edit(f, "web", func(svc *corev1.Service) { svc.Spec.Selector = map[string]string{"app": "web"} })
		f.want("slices with the selector back", f.packing(), "[(1)]")
		clustertest.Edit(f, "web", func(svc *corev1.Service) {
			svc.Spec.Type, svc.Spec.ExternalName = corev1.ServiceTypeExternalName, "example.com"
		})
		f.want("slices of an ExternalName", f.packing(), "[]")
		f.want("its Endpoints", nameIfExists[*corev1.Endpoints](f.Cluster, "web"), "[]")
	})
}

func TestEndpointsGoWithTheirServiceAndMayComeBeforeIt(t *testing.T) {
	onFleet(t, routingFleet(), func(f fleet) {
		f.Create(`{apiVersion: v1, kind: Endpoints, metadata: {name: early}}`)
		svc := f.Create(selectingService)
		f.Settle()
		f.StopControllers()
		f.Delete(svc)
		f.StartControllers()
		f.Settle()
		f.want("Endpoints", slices.Concat(nameIfExists[*corev1.Endpoints](f.Cluster, "web"), nameIfExists[*corev1.Endpoints](f.Cluster, "early")), "[early]")

		successor := f.Create(selectingService)
		f.want("slices", f.packing(), "[()]")
		f.want("their owner", f.webSlices()[0].OwnerReferences[0].UID, successor.GetUID())
	})
}

func TestTheTriggerTimeIsOnlyThatOfTheLatestChange(t *testing.T) {
	onFleet(t, routingFleet(), func(f fleet) {
		triggers := func() []string {
			f.Settle()
			const key = corev1.EndpointsLastChangeTriggerTime
			return []string{f.webSlices()[0].Annotations[key], clustertest.Get[*corev1.Endpoints](f, "web").Annotations[key]}
		}
		second := func(n time.Duration) []string {
			return slices.Repeat([]string{f.start.Add(n * time.Second).UTC().Format(time.RFC3339)}, 2)
		}
		f.addBackends(1)
		f.Create(selectingService)
		f.want("for a new Service", triggers(), second(0))
		f.at(10)
		pod := clustertest.EditStatus(f, "p1", func(pod *corev1.Pod) {
			pod.Status.Conditions[0].Status, pod.Status.Conditions[0].LastTransitionTime = corev1.ConditionFalse, metav1.Now()
		})
		f.want("for a Pod's readiness", triggers(), second(10))
		f.Delete(pod)
		f.want("for a deletion", triggers(), []string{"", ""})
	})
}

func TestMirroringStopsAtAThousandAddressesAndPrefersReadyOnes(t *testing.T) {
	onFleet(t, routingFleet(), func(f fleet) {
		var ready []string
		for i := range 999 {
			ready = append(ready, fmt.Sprintf("{ip: 10.1.%d.%d}", i/256, i%256))
		}
		f.Create(`{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {ports: [{port: 80}]}}`)
		f.Create(`{apiVersion: v1, kind: Endpoints, metadata: {name: web}, subsets: [{ports: [{port: 80}],
			notReadyAddresses: [{ip: 10.0.0.1}, {ip: 10.0.0.2}, {ip: 10.0.0.3}], addresses: [` + strings.Join(ready, ", ") + `]}]}`)
		packing := f.packing()
		f.want("slices, endpoints and unready ones", fmt.Sprint(len(packing), len(strings.Fields(packing[0])), strings.Count(packing[0], "!")), "1 1000 1")
		f.want("events", f.Events("web"),
			"[TooManyAddressesToMirror: A max of 1000 addresses can be mirrored to EndpointSlices per Endpoints subset. 2 addresses were skipped]")
	})
}
