package volumestate

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ManagedAnnotation is on the nodes that leave attaching and detaching to the control plane, as kubelets do.
const ManagedAnnotation = "volumes.kubernetes.io/controller-managed-attach-detach"

// Managed reports whether the control plane attaches the node's volumes. The annotation counts whatever its value.
func Managed(node *corev1.Node) bool { return metav1.HasAnnotation(node.ObjectMeta, ManagedAnnotation) }

// An Attachable is a volume that a node can mount only once it is attached to it.
type Attachable struct {
	// UniqueName is what a Node's status calls it. Two PersistentVolumes for one disk have the same.
	UniqueName corev1.UniqueVolumeName
	// Name is for messages. It is that of the PersistentVolume, or of an inline volume.
	Name string
	// Exclusive says that it can be attached to only one node at a time.
	Exclusive bool

	// Driver, Handle and Source are empty for iSCSI and Fibre Channel. A node connects to those by itself, so attaching
	// one only lists it in the Node's status.
	Driver, Handle string
	Source         storagev1.VolumeAttachmentSource
}

// A unique name begins with the name of its volume plugin.
const (
	csiPrefix   = "kubernetes.io/csi/"
	iscsiPrefix = "kubernetes.io/iscsi/"
	fcPrefix    = "kubernetes.io/fc/"
)

// ParseUniqueName returns what an entry of a Node's status tells of a volume. Known is false for another plugin's, such
// as a FlexVolume.
func ParseUniqueName(name corev1.UniqueVolumeName) (a Attachable, known bool) {
	a.UniqueName, a.Name = name, string(name)
	rest, isCSI := strings.CutPrefix(a.Name, csiPrefix)
	if isCSI {
		a.Driver, a.Handle, known = strings.Cut(rest, "^")
		return a, known
	}
	return a, strings.HasPrefix(a.Name, iscsiPrefix) || strings.HasPrefix(a.Name, fcPrefix)
}

// IsCSI reports whether a CSI driver attaches the volume, at the request of a VolumeAttachment.
func (a Attachable) IsCSI() bool { return a.Driver != "" }

// AttachmentName returns the name under which a kubelet looks for the volume's VolumeAttachment.
func (a Attachable) AttachmentName(node string) string {
	return fmt.Sprintf("csi-%x", sha256.Sum256([]byte(a.Handle+a.Driver+node)))
}

var attachmentName = regexp.MustCompile(`^csi-[0-9a-f]{64}$`)

// IsAttachmentName reports whether a name is of the form that AttachmentName returns.
func IsAttachmentName(name string) bool { return attachmentName.MatchString(name) }

// IsAttached reports whether the node's status lists the volume as attached, which allows the node to mount it.
func IsAttached(node *corev1.Node, name corev1.UniqueVolumeName) bool {
	return slices.ContainsFunc(node.Status.VolumesAttached, func(a corev1.AttachedVolume) bool { return a.Name == name })
}

// IsInUse reports whether the node has mounted the volume, or is about to.
func IsInUse(node *corev1.Node, name corev1.UniqueVolumeName) bool {
	return slices.Contains(node.Status.VolumesInUse, name)
}
