package endpoints

import (
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

const (
	mirrorManager = "endpointslicemirroring-controller.k8s.io"
	// mirroredPerSubset is also the most that a slice may hold.
	mirroredPerSubset = 1000
	// leaderAnnotation marks Endpoints that an old client uses as a lock.
	leaderAnnotation = "control-plane.alpha.kubernetes.io/leader"
)

// Mirroring copies the Endpoints of each Service without a selector into slices, which is all that proxies read.
var Mirroring = control.Controller[*corev1.Endpoints]{
	Identity: control.Identity{Name: "endpointslicemirroring", Component: "endpoint-slice-mirroring-controller"},
	For:      kinds.Endpoints,
	Uses: []control.Access{
		kinds.Services.Read(), kinds.EndpointSlices.Read(control.Create, control.Update, control.Delete),
		kinds.Endpoints.Subresource("finalizers", control.Update),
	},
	Plan: planMirror,
}

var serviceSelectors = kinds.Services.Only(func(old, cur *corev1.Service) bool {
	return !maps.Equal(old.Spec.Selector, cur.Spec.Selector)
})

func isMirrored(v control.View, source *corev1.Endpoints) bool {
	if _, isLock := source.Annotations[leaderAnnotation]; isLock || source.Labels[discoveryv1.LabelSkipMirror] == "true" {
		return false
	}
	svc, exists := serviceSelectors.Get(v, source.Namespace, source.Name)
	return exists && len(svc.Spec.Selector) == 0
}

func planMirror(v control.View, source *corev1.Endpoints) (p control.Plan[*corev1.Endpoints]) {
	set := sliceSet{
		owner: source, references: kinds.Endpoints.ControlledBy(source), manager: mirrorManager, capacity: mirroredPerSubset,
		labels: source.Labels, annotations: mirroredAnnotations(source),
	}
	if isMirrored(v, source) {
		skipped := 0
		for _, subset := range source.Subsets {
			ready := mirror(&set, subset.Ports, subset.Addresses, true, mirroredPerSubset)
			unready := mirror(&set, subset.Ports, subset.NotReadyAddresses, false, mirroredPerSubset-ready)
			skipped += len(subset.Addresses) + len(subset.NotReadyAddresses) - ready - unready
		}
		if skipped > 0 {
			p.Warn("TooManyAddressesToMirror", fmt.Sprintf(
				"A max of %d addresses can be mirrored to EndpointSlices per Endpoints subset. "+
					"%d addresses were skipped", mirroredPerSubset, skipped))
		}
		p.Why = "its Service has no selector, so it is mirrored into EndpointSlices"
	}
	p.Add(set.writes(v)...)
	return p
}

// mirror adds the first addresses up to a limit, and returns how many those were.
func mirror(into *sliceSet, ports []corev1.EndpointPort, addresses []corev1.EndpointAddress, ready bool, limit int) int {
	addresses = addresses[:min(len(addresses), limit)]
	for _, address := range addresses {
		if ip, family, usable := parseAddress(address.IP); usable {
			address.IP = ip
			into.add(family, ports, endpointAt(address, ready))
		}
	}
	return len(addresses)
}

func mirroredAnnotations(source *corev1.Endpoints) map[string]string {
	annotations := make(map[string]string, len(source.Annotations))
	maps.Copy(annotations, source.Annotations)
	delete(annotations, corev1.EndpointsLastChangeTriggerTime)
	delete(annotations, corev1.LastAppliedConfigAnnotation)
	return annotations
}
