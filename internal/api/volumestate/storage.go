package volumestate

import (
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/component-helpers/storage/ephemeral"
	csitranslation "k8s.io/csi-translation-lib"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/api/podstate"
)

// Storage looks up the objects behind a Pod's volumes.
type Storage struct {
	Claim  func(namespace, name string) (*corev1.PersistentVolumeClaim, bool)
	Volume func(name string) (*corev1.PersistentVolume, bool)
	Driver func(name string) (*storagev1.CSIDriver, bool)
}

// ErrUnbound says that a claim is missing, or leads to no PersistentVolume. What to attach for it is then unknown.
var ErrUnbound = errors.New("the claim is not bound to a volume")

var translator = csitranslation.New()

// MigratedTo returns the CSI driver that has replaced an in-tree volume plugin or provisioner, or "".
func MigratedTo(plugin string) string {
	driver, _ := translator.GetCSINameFromInTreeName(plugin) // the only error is that there is none
	return driver
}

// MigratedPlugin returns the in-tree plugin of a volume that a CSI driver now serves, or "".
func MigratedPlugin(volume *corev1.PersistentVolume) string {
	plugin, _ := translator.GetInTreePluginNameFromSpec(volume, nil) // the only error is that there is none
	return plugin
}

// MayAttach reports whether a Pod's volume is of a type that can need attaching. It is a cheap test for an index.
func MayAttach(volume *corev1.Volume) bool {
	s := &volume.VolumeSource
	if s.Projected != nil { // nearly every Pod has one
		return false
	}
	return s.PersistentVolumeClaim != nil || s.Ephemeral != nil || s.ISCSI != nil || s.FC != nil ||
		s.FlexVolume != nil || s.RBD != nil || s.PhotonPersistentDisk != nil || translator.IsInlineMigratable(volume)
}

// NeedsVolumes reports whether a Pod is on a node, and may still run a container there. One that is being deleted starts
// no more containers.
func NeedsVolumes(pod *corev1.Pod) bool {
	if pod.Spec.NodeName == "" || podstate.Finished(pod) {
		return false
	}
	mayRun := func(c corev1.ContainerStatus) bool { return c.State.Terminated == nil && c.State.Waiting == nil }
	return pod.DeletionTimestamp == nil || slices.ContainsFunc(pod.Status.ContainerStatuses, mayRun) ||
		slices.ContainsFunc(pod.Status.InitContainerStatuses, mayRun) ||
		slices.ContainsFunc(pod.Status.EphemeralContainerStatuses, mayRun)
}

// IsMounted reports whether a container of the Pod has the volume, as a mount or as a device. A node waits for no other.
func IsMounted(pod *corev1.Pod, volume string) bool {
	return slices.ContainsFunc(slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers), func(c corev1.Container) bool {
		return slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == volume }) ||
			slices.ContainsFunc(c.VolumeDevices, func(d corev1.VolumeDevice) bool { return d.Name == volume })
	})
}

// Attachable returns what must be attached for one of a Pod's volumes, or nil if nothing must. An inline CSI volume never
// is attached. The error is ErrUnbound, or says why the volume cannot be attached.
func (s Storage) Attachable(pod *corev1.Pod, volume *corev1.Volume) (*Attachable, error) {
	if !MayAttach(volume) {
		return nil, nil
	}
	name := ClaimName(pod, volume)
	if name == "" {
		return s.unlessExempt(attachableInline(volume, pod.Namespace))
	}
	claim, found := s.Claim(pod.Namespace, name)
	if !found || claim.Status.Phase != corev1.ClaimBound ||
		volume.Ephemeral != nil && ephemeral.VolumeIsForPod(pod, claim) != nil {
		return nil, ErrUnbound
	}
	bound, found := s.Volume(claim.Spec.VolumeName)
	if !found || bound.Spec.ClaimRef == nil || bound.Spec.ClaimRef.UID != claim.UID {
		return nil, ErrUnbound
	}
	return s.unlessExempt(attachablePersistent(bound))
}

// unlessExempt leaves out the volumes of a driver that says that it needs no attaching. One without a CSIDriver needs it.
func (s Storage) unlessExempt(a *Attachable, err error) (*Attachable, error) {
	if a == nil || !a.IsCSI() {
		return a, err
	}
	driver, registered := s.Driver(a.Driver)
	if a.Driver == LocalDriver || registered && !ptr.Deref(driver.Spec.AttachRequired, true) {
		return nil, nil
	}
	return a, nil
}

// Attached returns the volume that a VolumeAttachment is for, or nil if its source no longer tells.
func (s Storage) Attached(attachment *storagev1.VolumeAttachment) (a *Attachable) {
	source := attachment.Spec.Source
	if inline := source.InlineVolumeSpec; inline != nil && inline.CSI != nil {
		a = attachableCSI(inline.CSI.VolumeHandle, inline, source)
	} else if volume, found := s.Volume(ptr.Deref(source.PersistentVolumeName, "")); found {
		a, _ = attachablePersistent(volume) // one that cannot be attached is not the one that was
	}
	if a == nil || a.AttachmentName(attachment.Spec.NodeName) != attachment.Name {
		return nil
	}
	return a
}

func attachablePersistent(volume *corev1.PersistentVolume) (*Attachable, error) {
	spec, source := &volume.Spec, storagev1.VolumeAttachmentSource{PersistentVolumeName: new(volume.Name)}
	direct := &Attachable{Name: volume.Name, Exclusive: isExclusive(spec.AccessModes)}
	switch {
	case spec.CSI != nil:
		return attachableCSI(volume.Name, spec, source), nil
	case spec.ISCSI != nil:
		direct.UniqueName = iscsiName(spec.ISCSI.TargetPortal, spec.ISCSI.IQN, spec.ISCSI.Lun)
		return direct, nil
	case spec.FC != nil:
		direct.UniqueName = fcName(spec.FC)
		return direct, nil
	case translator.IsPVMigratable(volume):
		translated, err := translator.TranslateInTreePVToCSI(klog.Logger{}, volume)
		if err != nil {
			return nil, fmt.Errorf("it cannot be translated to CSI: %w", err)
		}
		return attachableCSI(volume.Name, &translated.Spec, source), nil
	}
	return nil, unsupported(spec.FlexVolume != nil, spec.RBD != nil, spec.PhotonPersistentDisk != nil)
}

// attachableInline takes iSCSI and Fibre Channel volumes for shared ones, since they have no access modes.
func attachableInline(volume *corev1.Volume, namespace string) (*Attachable, error) {
	switch iscsi := volume.ISCSI; {
	case iscsi != nil:
		return &Attachable{Name: volume.Name, UniqueName: iscsiName(iscsi.TargetPortal, iscsi.IQN, iscsi.Lun)}, nil
	case volume.FC != nil:
		return &Attachable{Name: volume.Name, UniqueName: fcName(volume.FC)}, nil
	case translator.IsInlineMigratable(volume):
		translated, err := translator.TranslateInTreeInlineVolumeToCSI(klog.Logger{}, volume, namespace)
		if err != nil {
			return nil, fmt.Errorf("it cannot be translated to CSI: %w", err)
		}
		source := storagev1.VolumeAttachmentSource{InlineVolumeSpec: &translated.Spec}
		return attachableCSI(translated.Name, &translated.Spec, source), nil
	}
	return nil, unsupported(volume.FlexVolume != nil, volume.RBD != nil, volume.PhotonPersistentDisk != nil)
}

func unsupported(flexVolume, rbd, photon bool) error {
	const removed = "the volume plugin %s has been removed from Kubernetes, so only a CSI driver can attach it"
	switch {
	case flexVolume:
		return errors.New("no flexVolume driver is called to attach it, so it is mounted only if its driver needs no attaching")
	case rbd:
		return fmt.Errorf(removed, "rbd")
	case photon:
		return fmt.Errorf(removed, "photonPersistentDisk")
	}
	return nil
}

func attachableCSI(name string, spec *corev1.PersistentVolumeSpec, source storagev1.VolumeAttachmentSource) *Attachable {
	driver, handle := spec.CSI.Driver, spec.CSI.VolumeHandle
	return &Attachable{
		UniqueName: corev1.UniqueVolumeName(csiPrefix + driver + "^" + handle), Name: name,
		Exclusive: isExclusive(spec.AccessModes), Driver: driver, Handle: handle, Source: source,
	}
}

func isExclusive(modes []corev1.PersistentVolumeAccessMode) bool {
	return !slices.Contains(modes, corev1.ReadWriteMany) && !slices.Contains(modes, corev1.ReadOnlyMany)
}

func iscsiName(portal, iqn string, lun int32) corev1.UniqueVolumeName {
	return corev1.UniqueVolumeName(fmt.Sprintf("%s%s:%s:%d", iscsiPrefix, portal, iqn, lun))
}

// fcName has a list as Go prints it, which is what a kubelet looks for.
func fcName(fc *corev1.FCVolumeSource) corev1.UniqueVolumeName {
	if len(fc.TargetWWNs) > 0 && fc.Lun != nil {
		return corev1.UniqueVolumeName(fmt.Sprintf("%s%v:%d", fcPrefix, fc.TargetWWNs, *fc.Lun))
	}
	return corev1.UniqueVolumeName(fmt.Sprintf("%s%v", fcPrefix, fc.WWIDs))
}
