// Package translate turns a Pod's spec into CRI configuration, environment variables and the content of volumes. It
// also lists the fields that the node supports. It is pure.
package translate

import (
	"net/netip"

	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/internal/node/admit"
)

// A Machine is what the translation needs to know of the node.
type Machine struct {
	HostIP      string
	Allocatable corev1.ResourceList
	// Owner marks this agent's sandboxes and containers.
	Owner        string
	CgroupParent string
	// SeccompDir holds the profiles of type Localhost.
	SeccompDir string
	// ClusterDNS is the DNS server for ClusterDomain. Forwarder is the agent's own DNS server, through which Pods reach
	// a resolver on the machine's loopback address.
	ClusterDNS, Forwarder netip.Addr
	Features              Features
}

// Features lists the optional features that the kernel and the runtime have.
type Features struct{ AppArmor, SELinux, StrictGroups, RecursiveReadOnly, CgroupsV2 bool }

// ClusterDomain is the DNS suffix of Services.
const ClusterDomain = admit.ClusterDomain

// The labels of sandboxes and containers. All but the first are those that crictl and monitoring tools expect.
const (
	OwnerLabel     = "setpoint.dev/node-dir"
	UIDLabel       = "io.kubernetes.pod.uid"
	NameLabel      = "io.kubernetes.pod.name"
	NamespaceLabel = "io.kubernetes.pod.namespace"
	ContainerLabel = "io.kubernetes.container.name"
)

// The annotations of a container hold the part of its spec that can change while it runs.
const (
	ImageAnnotation     = "setpoint.dev/image"
	ResourcesAnnotation = "setpoint.dev/resources"
)

func (m Machine) labels(pod *corev1.Pod) map[string]string {
	return map[string]string{
		OwnerLabel: m.Owner, UIDLabel: string(pod.UID), NameLabel: pod.Name, NamespaceLabel: pod.Namespace,
	}
}

// A VolumeReader reads a file that a container has written into one of the Pod's volumes.
type VolumeReader func(volume, path string) ([]byte, error)

// Sources gives access to the objects that a Pod refers to. A method returns a NotFound error if the object does not
// exist.
type Sources interface {
	ConfigMap(name string) (*corev1.ConfigMap, error)
	Secret(name string) (*corev1.Secret, error)
	Token(*corev1.ServiceAccountTokenProjection) (string, error)
}
