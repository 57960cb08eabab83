package endpoints

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/internal/api/podstate"
)

// maxEndpointsAddresses is the most addresses that Endpoints list.
const maxEndpointsAddresses = 1000

// A backendAddress is one Pod's address, and whether it is ready.
type backendAddress struct {
	corev1.EndpointAddress
	ready bool
}

// A portBackends is a port with the addresses that listen on it. A headless Service without ports has one zero port.
type portBackends struct {
	port     corev1.EndpointPort
	backends []*backendAddress
}

// subsetsOf puts ports that have the same addresses into one subset.
func subsetsOf(svc *corev1.Service, pods []*corev1.Pod) (subsets []corev1.EndpointSubset) {
	var listed [][]*backendAddress // by subset
	for _, s := range servedPorts(svc, pods) {
		i := slices.IndexFunc(listed, func(backends []*backendAddress) bool { return slices.Equal(backends, s.backends) })
		if i < 0 {
			i, listed, subsets = len(listed), append(listed, s.backends), append(subsets, subsetWith(s.backends))
		}
		if s.port.Port != 0 {
			subsets[i].Ports = append(subsets[i].Ports, s.port)
		}
	}
	return subsets
}

func servedPorts(svc *corev1.Service, pods []*corev1.Pod) (all []portBackends) {
	byPort, family := map[string]portBackends{}, families(svc)[0]
	for _, pod := range pods {
		ip, found := addressOf(pod, family)
		if !found || podstate.Terminating(pod) && !svc.Spec.PublishNotReadyAddresses {
			continue
		}
		m := &backendAddress{addressFor(svc, pod, ip), svc.Spec.PublishNotReadyAddresses || podstate.Ready(pod)}
		ports := portsOf(svc, pod)
		if len(svc.Spec.Ports) == 0 {
			ports = []corev1.EndpointPort{{}}
		}
		for _, port := range ports {
			key := keyOfPort(port)
			byPort[key] = portBackends{port, append(byPort[key].backends, m)}
		}
	}
	for _, key := range slices.Sorted(maps.Keys(byPort)) {
		all = append(all, byPort[key])
	}
	return all
}

func subsetWith(backends []*backendAddress) (s corev1.EndpointSubset) {
	for _, m := range backends {
		if m.ready {
			s.Addresses = append(s.Addresses, m.EndpointAddress)
		} else {
			s.NotReadyAddresses = append(s.NotReadyAddresses, m.EndpointAddress)
		}
	}
	s.Addresses, s.NotReadyAddresses = sortedAddresses(s.Addresses), sortedAddresses(s.NotReadyAddresses)
	return s
}

func sortedAddresses(addresses []corev1.EndpointAddress) []corev1.EndpointAddress {
	target := func(a corev1.EndpointAddress) string {
		if a.TargetRef == nil {
			return ""
		}
		return string(a.TargetRef.UID)
	}
	return slices.SortedFunc(slices.Values(addresses), func(a, b corev1.EndpointAddress) int {
		return cmp.Or(strings.Compare(a.IP, b.IP), strings.Compare(target(a), target(b)))
	})
}

// sameSubsets ignores all order, so that Endpoints written by upstream stay as they are.
func sameSubsets(a, b []corev1.EndpointSubset) bool {
	byPorts := func(subsets []corev1.EndpointSubset) map[sliceKey]corev1.EndpointSubset {
		sorted := make(map[sliceKey]corev1.EndpointSubset, len(subsets))
		for _, s := range subsets {
			sorted[sliceKeyOf("", s.Ports)] = corev1.EndpointSubset{
				Addresses: sortedAddresses(s.Addresses), NotReadyAddresses: sortedAddresses(s.NotReadyAddresses),
			}
		}
		return sorted
	}
	return len(a) == len(b) && reflect.DeepEqual(byPorts(a), byPorts(b))
}

// truncate cuts the subsets down to the capacity. Addresses that are not ready go first.
func truncate(subsets []corev1.EndpointSubset) (kept []corev1.EndpointSubset, truncated bool) {
	var ready, unready []*[]corev1.EndpointAddress
	for i := range subsets {
		ready, unready = append(ready, &subsets[i].Addresses), append(unready, &subsets[i].NotReadyAddresses)
	}
	if total(ready)+total(unready) <= maxEndpointsAddresses {
		return subsets, false
	}
	shrink(ready, maxEndpointsAddresses)
	shrink(unready, maxEndpointsAddresses-total(ready))
	return slices.DeleteFunc(subsets, func(s corev1.EndpointSubset) bool {
		return len(s.Addresses)+len(s.NotReadyAddresses) == 0
	}), true
}

func total(lists []*[]corev1.EndpointAddress) (n int) {
	for _, list := range lists {
		n += len(*list)
	}
	return n
}

// shrink cuts lists in proportion to their lengths. The short ones go first and are rounded up, so that a port with few
// addresses is not lost.
func shrink(lists []*[]corev1.EndpointAddress, room int) {
	slices.SortStableFunc(lists, func(a, b *[]corev1.EndpointAddress) int { return len(*a) - len(*b) })
	left := total(lists)
	for _, list := range lists {
		if left <= room {
			return
		}
		share := (len(*list)*room + left - 1) / left
		left, room = left-len(*list), room-share
		*list = (*list)[:share]
	}
}
