package podspec

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/setpoint/setpoint/internal/api/features"
)

type portUse struct {
	at *field.Path
	corev1.ContainerPort
}

// portUses are the ports of a Pod that have been seen so far.
type portUses struct {
	byNumber map[corev1.ContainerPort][]portUse // the key has only the number and the protocol
	byName   map[string]*field.Path
}

// maxPortUses bounds the comparisons, and the warnings, for a port that is listed very often.
const maxPortUses = 8

func (w *warnings) ofPort(port portUse, seen portUses) {
	if port.HostIP != "" && port.HostPort == 0 {
		w.add(port.at, "hostIP has no effect without hostPort")
	}
	number := corev1.ContainerPort{ContainerPort: port.ContainerPort.ContainerPort, Protocol: port.Protocol}
	for _, other := range seen.byNumber[number] {
		switch {
		case port.HostIP == other.HostIP && port.HostPort == other.HostPort:
			w.add(port.at, "duplicate port definition with %s", other.at)
		case port.HostPort == 0 || other.HostPort == 0:
			w.add(port.at, "overlaps with %s, and only one of them has a hostPort", other.at)
		case port.HostPort == other.HostPort && (port.HostIP == "" || other.HostIP == ""):
			w.add(port.at, "has the hostPort of %s, and only one of them has a hostIP", other.at)
		}
	}
	if len(seen.byNumber[number]) < maxPortUses {
		seen.byNumber[number] = append(seen.byNumber[number], port)
	}
	if first := seen.byName[port.Name]; first == nil {
		seen.byName[port.Name] = port.at
	} else if port.Name != "" && w.features.Enabled(features.PortNameWarnings) {
		w.add(port.at, "duplicate port name %q with %s, which Services and probes will use", port.Name, first)
	}
}
