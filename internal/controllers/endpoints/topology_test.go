package endpoints_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
	"github.com/setpoint/setpoint/internal/testonly/controllertest"
)

// zoneHints shows each endpoint as its zone and the zone that it serves.
func zoneHints(f controllertest.NodeFixture) string {
	f.Settle()
	var all []string
	for _, slice := range webSlices(f) {
		for _, endpoint := range slice.Endpoints {
			serves := "-"
			if endpoint.Hints != nil {
				serves = endpoint.Hints.ForZones[0].Name
			}
			all = append(all, *endpoint.Zone+serves)
		}
	}
	slices.Sort(all)
	return strings.Join(all, " ")
}

func TestAutomaticHintsFollowTheZonesCPUs(t *testing.T) {
	controllertest.RunNodes(t, withSmallSlices(), func(f controllertest.NodeFixture) {
		setCPUs := func(node, cpus string) {
			clustertest.EditStatus(f, node, func(node *corev1.Node) {
				node.Status.Allocatable = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpus)}
			})
		}
		for _, zone := range []string{"a", "b"} {
			f.AddNode(zone, "topology.kubernetes.io/zone: "+zone)
			setCPUs(zone, "4")
		}
		f.AddNode("master", `node-role.kubernetes.io/control-plane: ""`)
		f.SetNodeReady(corev1.ConditionTrue, "a", "b", "master")
		f.Create(`{apiVersion: v1, kind: Service, metadata: {name: web, annotations: {service.kubernetes.io/topology-mode: Auto}},
			spec: {selector: {app: web}, ports: [{port: 80}]}}`)
		count := 0
		step := func(zones, want, event string) {
			f.T.Helper()
			for zone := range strings.FieldsSeq(zones) {
				count++
				addBackend(f, fmt.Sprint("p", count), fmt.Sprint("10.0.0.", count), "nodeName: "+zone)
			}
			f.Want("hints", zoneHints(f), want)
			if events := fmt.Sprint(f.Events("web")); !strings.Contains(events, event) {
				f.T.Errorf("no event says %q: %s", event, events)
			}
		}
		step("a", "a-", "Insufficient number of endpoints (1 endpoints, 2 zones), addressType: IPv4")
		step("b", "aa bb", "TopologyAwareHintsEnabled")
		step("a", "a- a- b-", "without exceeding overload threshold (3 endpoints, 2 zones)")
		step("a", "aa aa ab bb", "")
		setCPUs("a", "12")
		step("", "aa aa aa bb", "")

		// Another controller may have chosen other endpoints, which is no reason to write.
		f.StopControllers()
		for _, slice := range webSlices(f) {
			clustertest.Edit(f, slice.Name, func(slice *discoveryv1.EndpointSlice) {
				for _, endpoint := range slice.Endpoints {
					if name := endpoint.TargetRef.Name; name == "p1" || name == "p2" {
						endpoint.Hints.ForZones[0].Name = map[string]string{"p1": "b", "p2": "a"}[name]
					}
				}
			})
		}
		f.StartControllers()
		step("", "aa aa ab ba", "")

		f.SetNodeReady(corev1.ConditionFalse, "b")
		step("", "a- a- a- b-", "Nodes only ready in one zone")
		setCPUs("a", "0")
		step("", "a- a- a- b-", "Insufficient Node information")
	})
}
