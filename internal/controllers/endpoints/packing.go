package endpoints

import (
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/utils/ptr"
)

// A sliceKey is what all endpoints of one EndpointSlice have in common: the address type and the ports.
type sliceKey struct {
	family discoveryv1.AddressType
	ports  string
}

// sliceKeyOf ignores the order of ports, so that slices written by upstream stay as they are.
func sliceKeyOf(family discoveryv1.AddressType, ports []corev1.EndpointPort) sliceKey {
	keys := make([]string, len(ports))
	for i, port := range ports {
		keys[i] = keyOfPort(port)
	}
	slices.Sort(keys)
	return sliceKey{family, strings.Join(keys, "")}
}

func storedPorts(slice *discoveryv1.EndpointSlice) (ports []corev1.EndpointPort) {
	for _, p := range slice.Ports {
		ports = append(ports, corev1.EndpointPort{
			Name: ptr.Deref(p.Name, ""), Port: ptr.Deref(p.Port, 0), Protocol: ptr.Deref(p.Protocol, ""),
			AppProtocol: p.AppProtocol,
		})
	}
	return ports
}

func slicePorts(ports []corev1.EndpointPort) (converted []discoveryv1.EndpointPort) {
	for _, p := range ports {
		converted = append(converted, discoveryv1.EndpointPort{
			Name: &p.Name, Port: &p.Port, Protocol: &p.Protocol, AppProtocol: p.AppProtocol,
		})
	}
	return converted
}

// An endpointKey identifies an endpoint while its conditions change. It includes the Pod's name because Pods on the
// host's network share their address.
type endpointKey struct{ address, target string }

func keyOf(endpoint discoveryv1.Endpoint) endpointKey {
	key := endpointKey{address: strings.Join(endpoint.Addresses, " ")}
	if endpoint.TargetRef != nil {
		key.target = endpoint.TargetRef.Name
	}
	return key
}

// A group is the wanted endpoints and the stored EndpointSlices that have one sliceKey.
type group struct {
	family  discoveryv1.AddressType
	ports   []corev1.EndpointPort
	wanted  map[endpointKey]discoveryv1.Endpoint // pack takes out those that it has placed
	order   []endpointKey
	planned []*plannedSlice
}

// A plannedSlice is an EndpointSlice as it will be after this reconcile.
type plannedSlice struct {
	group     *group
	stored    *discoveryv1.EndpointSlice // nil for a new one
	endpoints []discoveryv1.Endpoint
	changed   bool
}

// add keeps the first of two endpoints that are the same.
func (g *group) add(endpoint discoveryv1.Endpoint) {
	key := keyOf(endpoint)
	if _, known := g.wanted[key]; !known {
		g.wanted[key], g.order = endpoint, append(g.order, key)
	}
}

// pack distributes the group's endpoints over its slices, and prefers few writes to full slices. It never moves an
// endpoint between slices, so none is lost if only some of the writes succeed. New endpoints go first into slices that
// change anyway, then into the fullest slice that has room for all the rest, and else into new slices.
func (g *group) pack(capacity int) (used []*plannedSlice, emptied []*discoveryv1.EndpointSlice) {
	if len(g.order) == 0 {
		return g.placeholder()
	}
	for _, d := range g.planned {
		g.retain(d)
		if len(d.endpoints) == 0 {
			emptied = append(emptied, d.stored)
		} else {
			used = append(used, d)
		}
	}
	var unplacedEndpoints []discoveryv1.Endpoint
	for _, key := range g.order {
		if endpoint, unplaced := g.wanted[key]; unplaced {
			unplacedEndpoints = append(unplacedEndpoints, endpoint)
		}
	}
	for _, d := range used {
		if d.changed {
			unplacedEndpoints = d.take(unplacedEndpoints, capacity)
		}
	}
	for len(unplacedEndpoints) > 0 {
		d := fullestWithRoom(used, capacity-len(unplacedEndpoints))
		if d == nil {
			d = &plannedSlice{group: g}
			used = append(used, d)
		}
		unplacedEndpoints = d.take(unplacedEndpoints, capacity)
	}
	return used, emptied
}

// placeholder packs a group without endpoints into a single empty slice.
func (g *group) placeholder() (used []*plannedSlice, emptied []*discoveryv1.EndpointSlice) {
	if len(g.planned) == 0 {
		return []*plannedSlice{{group: g, changed: true}}, nil
	}
	g.retain(g.planned[0])
	for _, d := range g.planned[1:] {
		emptied = append(emptied, d.stored)
	}
	return g.planned[:1], emptied
}

// retain keeps, and brings up to date, the stored endpoints that are wanted and in no earlier slice.
func (g *group) retain(d *plannedSlice) {
	for _, stored := range d.stored.Endpoints {
		key := keyOf(stored)
		endpoint, wanted := g.wanted[key]
		if wanted {
			d.endpoints = append(d.endpoints, endpoint)
			delete(g.wanted, key)
		}
		d.changed = d.changed || !wanted || !reflect.DeepEqual(stored, endpoint)
	}
}

func (d *plannedSlice) take(endpoints []discoveryv1.Endpoint, capacity int) (rest []discoveryv1.Endpoint) {
	n := min(len(endpoints), max(capacity-len(d.endpoints), 0))
	d.endpoints, d.changed = append(d.endpoints, endpoints[:n]...), true
	return endpoints[n:]
}

func fullestWithRoom(planned []*plannedSlice, atMost int) (fullest *plannedSlice) {
	for _, d := range planned {
		if len(d.endpoints) <= atMost && (fullest == nil || len(d.endpoints) > len(fullest.endpoints)) {
			fullest = d
		}
	}
	return fullest
}
