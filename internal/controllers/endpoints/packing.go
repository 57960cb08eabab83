package endpoints

import (
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/utils/ptr"
)

// A shape is what all endpoints of one slice have in common.
type shape struct {
	family discoveryv1.AddressType
	ports  string
}

// shapeOf ignores the order of ports, so that slices written by upstream stay as they are.
func shapeOf(family discoveryv1.AddressType, ports []corev1.EndpointPort) shape {
	keys := make([]string, len(ports))
	for i, port := range ports {
		keys[i] = keyOfPort(port)
	}
	slices.Sort(keys)
	return shape{family, strings.Join(keys, "")}
}

func storedPorts(slice *discoveryv1.EndpointSlice) (ports []corev1.EndpointPort) {
	for _, p := range slice.Ports {
		ports = append(ports, corev1.EndpointPort{Name: ptr.Deref(p.Name, ""), Port: ptr.Deref(p.Port, 0), Protocol: ptr.Deref(p.Protocol, ""), AppProtocol: p.AppProtocol})
	}
	return ports
}

func slicePorts(ports []corev1.EndpointPort) (converted []discoveryv1.EndpointPort) {
	for _, p := range ports {
		converted = append(converted, discoveryv1.EndpointPort{Name: &p.Name, Port: &p.Port, Protocol: &p.Protocol, AppProtocol: p.AppProtocol})
	}
	return converted
}

// An endpointKey follows an endpoint through changes of its conditions. Pods on the host's network share their address.
type endpointKey struct{ address, target string }

func keyOf(endpoint discoveryv1.Endpoint) endpointKey {
	key := endpointKey{address: strings.Join(endpoint.Addresses, " ")}
	if endpoint.TargetRef != nil {
		key.target = endpoint.TargetRef.Name
	}
	return key
}

// A group is the endpoints of one shape, and the slices that have that shape.
type group struct {
	family discoveryv1.AddressType
	ports  []corev1.EndpointPort
	wanted map[endpointKey]discoveryv1.Endpoint // pack takes out those that it has placed
	order  []endpointKey
	drafts []*draft
}

// A draft is a slice as it is going to be.
type draft struct {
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

// pack prefers few writes to full slices. No endpoint moves, so no subset of the writes loses one.
// New endpoints go first into slices that change anyway, and then into one more write for each slice's worth.
func (g *group) pack(capacity int) (used []*draft, emptied []*discoveryv1.EndpointSlice) {
	if len(g.order) == 0 {
		return g.placeholder()
	}
	for _, d := range g.drafts {
		g.retain(d)
		if len(d.endpoints) == 0 {
			emptied = append(emptied, d.stored)
		} else {
			used = append(used, d)
		}
	}
	var homeless []discoveryv1.Endpoint
	for _, key := range g.order {
		if endpoint, unplaced := g.wanted[key]; unplaced {
			homeless = append(homeless, endpoint)
		}
	}
	for _, d := range used {
		if d.changed {
			homeless = d.take(homeless, capacity)
		}
	}
	for len(homeless) > 0 {
		d := fullestWithRoom(used, capacity-len(homeless))
		if d == nil {
			d = &draft{group: g}
			used = append(used, d)
		}
		homeless = d.take(homeless, capacity)
	}
	return used, emptied
}

// placeholder packs a group without endpoints into a single empty slice.
func (g *group) placeholder() (used []*draft, emptied []*discoveryv1.EndpointSlice) {
	if len(g.drafts) == 0 {
		return []*draft{{group: g, changed: true}}, nil
	}
	g.retain(g.drafts[0])
	for _, d := range g.drafts[1:] {
		emptied = append(emptied, d.stored)
	}
	return g.drafts[:1], emptied
}

// retain keeps, and brings up to date, the stored endpoints that are wanted and in no earlier slice.
func (g *group) retain(d *draft) {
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

func (d *draft) take(endpoints []discoveryv1.Endpoint, capacity int) (rest []discoveryv1.Endpoint) {
	n := min(len(endpoints), max(capacity-len(d.endpoints), 0))
	d.endpoints, d.changed = append(d.endpoints, endpoints[:n]...), true
	return endpoints[n:]
}

func fullestWithRoom(drafts []*draft, atMost int) (fullest *draft) {
	for _, d := range drafts {
		if len(d.endpoints) <= atMost && (fullest == nil || len(d.endpoints) > len(fullest.endpoints)) {
			fullest = d
		}
	}
	return fullest
}
