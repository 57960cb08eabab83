package placement

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
)

// everyAddress is the host IP of a port that names none.
const everyAddress = "0.0.0.0"

type hostPort struct {
	address  string
	protocol corev1.Protocol
	number   int32
}

func (p hostPort) collidesWith(other hostPort) bool {
	return p.number == other.number && p.protocol == other.protocol &&
		(p.address == other.address || p.address == everyAddress || other.address == everyAddress)
}

// hostPorts leaves out the init containers that exit, which hold no port for long.
func hostPorts(pod *corev1.Pod) (ports []hostPort) {
	add := func(c *corev1.Container) {
		for _, port := range c.Ports {
			if port.HostPort > 0 {
				ports = append(ports, hostPort{
					cmp.Or(port.HostIP, everyAddress), cmp.Or(port.Protocol, corev1.ProtocolTCP), port.HostPort,
				})
			}
		}
	}
	for i := range pod.Spec.InitContainers {
		if c := &pod.Spec.InitContainers[i]; c.RestartPolicy != nil &&
			*c.RestartPolicy == corev1.ContainerRestartPolicyAlways {
			add(c)
		}
	}
	for i := range pod.Spec.Containers {
		add(&pod.Spec.Containers[i])
	}
	return ports
}
