package endpoints_test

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
	"github.com/setpoint/setpoint/internal/testonly/controllertest"
)

// withSmallSlices has slices of three.
func withSmallSlices() clustertest.Options {
	opts := controllertest.Only("endpoint", "endpointslicemirroring")
	opts.Extra = append(opts.Extra, endpoints.Slices(endpoints.SliceOptions{EndpointsPerSlice: 3}))
	return opts
}

const selectingService = `{apiVersion: v1, kind: Service, metadata: {name: web},
	spec: {selector: {app: web}, ports: [{name: a, port: 80}, {name: b, port: 81}]}}`

// addBackends makes ready Pods with the addresses 10.0.0.N.
func addBackends(f controllertest.NodeFixture, numbers ...int) {
	for _, n := range numbers {
		addBackend(f, fmt.Sprint("p", n), fmt.Sprint("10.0.0.", n), "")
	}
}

func addBackend(f controllertest.NodeFixture, name, ip, spec string) {
	f.Create(`{apiVersion: v1, kind: Pod, metadata: {name: ` + name + `, labels: {app: web}},
		spec: {containers: [{name: c, image: i}], ` + spec + `}}`)
	f.SetPodReady(name)
	clustertest.EditStatus(f, name, func(pod *corev1.Pod) { pod.Status.PodIP = ip })
}

func webSlices(f controllertest.NodeFixture) []*discoveryv1.EndpointSlice {
	return clustertest.List[*discoveryv1.EndpointSlice](f, "kubernetes.io/service-name=web")
}

// packing shows each slice as its host numbers, with "!" after one that is not ready.
func packing(f controllertest.NodeFixture) (all []string) {
	f.Settle()
	for _, slice := range webSlices(f) {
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
	controllertest.RunNodes(t, withSmallSlices(), func(f controllertest.NodeFixture) {
		creates, updates, deletes := f.CountWrites("create", "endpointslices"),
			f.CountWrites("update", "endpointslices"), f.CountWrites("delete", "endpointslices")
		step := func(change func(), wantSlices, writes string) {
			f.T.Helper()
			f.StopControllers() // so that the change arrives whole
			before := [3]int{creates(), updates(), deletes()}
			change()
			f.StartControllers()
			f.Want("slices", packing(f), wantSlices)
			f.Want("creates, updates and deletes",
				fmt.Sprint(creates()-before[0], updates()-before[1], deletes()-before[2]), writes)
		}
		remove := func(names ...string) {
			for _, name := range names {
				f.Delete(clustertest.Get[*corev1.Pod](f, name))
			}
		}
		step(func() { f.Create(selectingService) }, "[()]", "1 0 0")
		step(func() { addBackends(f, 1, 2, 3, 4) }, "[(1 2 3) (4)]", "1 1 0")
		step(func() { remove("p2"); addBackends(f, 5) }, "[(1 3 5) (4)]", "0 1 0")
		step(func() { remove("p3") }, "[(1 5) (4)]", "0 1 0")
		step(func() { addBackends(f, 6) }, "[(1 5 6) (4)]", "0 1 0")
		step(func() { addBackends(f, 7, 8, 9) }, "[(1 5 6) (4) (7 8 9)]", "1 0 0")
		step(func() {
			clustertest.Edit(f, "web", func(svc *corev1.Service) { svc.Spec.Ports = svc.Spec.Ports[:1] })
		}, "[(1 4 5) (6 7 8) (9)]", "0 3 0")
		step(func() { remove("p1", "p4", "p5", "p6", "p7", "p8", "p9") }, "[()]", "0 1 2")
	})
}

func TestAPodFlapsWhileTheWatchesLag(t *testing.T) {
	controllertest.RunNodesWith(t, clustertest.ClientGo, withSmallSlices(), func(f controllertest.NodeFixture) {
		addBackends(f, 1)
		f.Settle() // the first slice must list the Pod, since no write can follow it while the watch lags
		releaseSlices, releaseEndpoints := f.Lag("endpointslices"), f.Lag("endpoints")
		f.Create(selectingService)
		for _, status := range []corev1.ConditionStatus{"False", "True", "False"} {
			f.Advance(time.Minute)
			clustertest.EditStatus(f, "p1", func(pod *corev1.Pod) { pod.Status.Conditions[0].Status = status })
		}
		f.Want("slices meanwhile", packing(f), "[(1)]")
		releaseSlices()
		releaseEndpoints()
		f.Want("slices", packing(f), "[(1!)]")
		subset := clustertest.Get[*corev1.Endpoints](f, "web").Subsets[0]
		f.Want("ready and unready addresses", fmt.Sprint(len(subset.Addresses), len(subset.NotReadyAddresses)), "0 1")
	})
}

func TestEndpointsInAnotherOrderStayAndDuplicatesGo(t *testing.T) {
	controllertest.RunNodes(t, withSmallSlices(), func(f controllertest.NodeFixture) {
		addBackends(f, 1, 2)
		f.Create(selectingService)
		f.Settle()
		f.StopControllers()
		slice := clustertest.Edit(f, webSlices(f)[0].Name, func(slice *discoveryv1.EndpointSlice) {
			slices.Reverse(slice.Ports)
			slices.Reverse(slice.Endpoints)
		})
		clustertest.Edit(f, "web", func(e *corev1.Endpoints) {
			slices.Reverse(e.Subsets[0].Ports)
			slices.Reverse(e.Subsets[0].Addresses)
		})
		slice.Name, slice.ResourceVersion = "web-zzzzzz", ""
		_, err := f.Client.DiscoveryV1().EndpointSlices("default").Create(f.T.Context(), slice, metav1.CreateOptions{})
		if err != nil {
			f.T.Fatal(err)
		}
		sliceUpdates, updates := f.CountWrites("update", "endpointslices"), f.CountWrites("update", "endpoints")
		f.StartControllers()
		f.Want("slices", packing(f), "[(2 1)]")
		f.Want("updates", sliceUpdates()+updates(), 0)
	})
}

func TestPodsThatNobodyCanReachAreLeftOut(t *testing.T) {
	controllertest.RunNodes(t, withSmallSlices(), func(f controllertest.NodeFixture) {
		f.AddNode("a", "")
		addBackend(f, "loopback", "127.0.0.1", "")
		addBackend(f, "other-family", "fd00::1", "")
		addBackend(f, "host-1", "10.0.0.1", "nodeName: a")
		addBackend(f, "host-2", "10.0.0.1", "nodeName: a")
		addBackends(f, 2, 3)
		clustertest.EditStatus(f, "p3", func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodSucceeded })
		f.Create(selectingService)
		f.Want("slices", packing(f), "[(1 1 2)]")
		f.Delete(f.Node("a"))
		f.Want("slices without the node", packing(f), "[(2)]")
	})
}

func TestAServiceThatLosesItsSelectorHandsOverToItsEndpoints(t *testing.T) {
	controllertest.RunNodes(t, withSmallSlices(), func(f controllertest.NodeFixture) {
		addBackends(f, 1)
		f.Create(selectingService)
		f.Settle()
		clustertest.Edit(f, "web", func(svc *corev1.Service) { svc.Spec.Selector = nil })
		f.Settle()
		clustertest.Edit(f, "web", func(e *corev1.Endpoints) { e.Subsets[0].Addresses[0].IP = "10.0.0.9" })
		f.Want("slices", packing(f), "[(9)]")

		clustertest.Edit(f, "web", func(svc *corev1.Service) { svc.Spec.Selector = map[string]string{"app": "web"} })
		f.Want("slices with the selector back", packing(f), "[(1)]")
		clustertest.Edit(f, "web", func(svc *corev1.Service) {
			svc.Spec.Type, svc.Spec.ExternalName = corev1.ServiceTypeExternalName, "example.com"
		})
		f.Want("slices of an ExternalName", packing(f), "[]")
		f.Want("its Endpoints", controllertest.NameIfExists[*corev1.Endpoints](f.Cluster, "web"), "[]")
	})
}

func TestEndpointsGoWithTheirServiceAndMayComeBeforeIt(t *testing.T) {
	controllertest.RunNodes(t, withSmallSlices(), func(f controllertest.NodeFixture) {
		f.Create(`{apiVersion: v1, kind: Endpoints, metadata: {name: early}}`)
		svc := f.Create(selectingService)
		f.Settle()
		f.StopControllers()
		f.Delete(svc)
		// The API server has deleted the Endpoints. A controller whose cache is behind could create them again.
		f.Create(`{apiVersion: v1, kind: Endpoints,
			metadata: {name: web, labels: {endpoints.kubernetes.io/managed-by: endpoint-controller}}}`)
		f.StartControllers()
		f.Settle()
		f.Want("Endpoints", slices.Concat(controllertest.NameIfExists[*corev1.Endpoints](f.Cluster, "web"),
			controllertest.NameIfExists[*corev1.Endpoints](f.Cluster, "early")), "[early]")

		successor := f.Create(selectingService)
		f.Want("slices", packing(f), "[()]")
		f.Want("their owner", webSlices(f)[0].OwnerReferences[0].UID, successor.GetUID())
	})
}

func TestTheTriggerTimeIsOnlyThatOfTheLatestChange(t *testing.T) {
	controllertest.RunNodes(t, withSmallSlices(), func(f controllertest.NodeFixture) {
		triggers := func() []string {
			f.Settle()
			const key = corev1.EndpointsLastChangeTriggerTime
			return []string{webSlices(f)[0].Annotations[key], clustertest.Get[*corev1.Endpoints](f, "web").Annotations[key]}
		}
		second := func(n time.Duration) []string {
			return slices.Repeat([]string{f.Start.Add(n * time.Second).UTC().Format(time.RFC3339)}, 2)
		}
		addBackends(f, 1)
		f.Create(selectingService)
		f.Want("for a new Service", triggers(), second(0))
		f.At(10)
		pod := clustertest.EditStatus(f, "p1", func(pod *corev1.Pod) {
			pod.Status.Conditions[0].Status, pod.Status.Conditions[0].LastTransitionTime = corev1.ConditionFalse, metav1.Now()
		})
		f.Want("for a Pod's readiness", triggers(), second(10))
		f.Delete(pod)
		f.Want("for a deletion", triggers(), []string{"", ""})
	})
}

func TestMirroringStopsAtAThousandAddressesAndPrefersReadyOnes(t *testing.T) {
	controllertest.RunNodes(t, withSmallSlices(), func(f controllertest.NodeFixture) {
		var ready []string
		for i := range 999 {
			ready = append(ready, fmt.Sprintf("{ip: 10.1.%d.%d}", i/256, i%256))
		}
		f.Create(`{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {ports: [{port: 80}]}}`)
		f.Create(`{apiVersion: v1, kind: Endpoints, metadata: {name: web}, subsets: [{ports: [{port: 80}],
			notReadyAddresses: [{ip: 10.0.0.1}, {ip: 10.0.0.2}, {ip: 10.0.0.3}],
			addresses: [` + strings.Join(ready, ", ") + `]}]}`)
		packing := packing(f)
		f.Want("slices, endpoints and unready ones",
			fmt.Sprint(len(packing), len(strings.Fields(packing[0])), strings.Count(packing[0], "!")), "1 1000 1")
		f.Want("events", f.Events("web"),
			"[TooManyAddressesToMirror: A max of 1000 addresses can be mirrored to EndpointSlices per Endpoints subset. "+
				"2 addresses were skipped]")
	})
}
