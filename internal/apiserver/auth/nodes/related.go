package nodes

import (
	"cmp"
	"slices"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/api/podrefs"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

// podsReference reports whether one of the node's Pods refers to the requested object.
func (r request) podsReference(references func(*corev1.Pod) []string) bool {
	return r.anyOwnPodReferences(r.GetNamespace(), r.GetName(), references)
}

func (r request) anyOwnPodReferences(namespace, name string, references func(*corev1.Pod) []string) bool {
	return namespace != "" && slices.ContainsFunc(registry.List[*corev1.Pod](r.cache, namespace), func(pod *corev1.Pod) bool {
		_, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey] // the node wrote that one itself
		return pod.Spec.NodeName == r.node && !mirror && slices.Contains(references(pod), name)
	})
}

func serviceAccount(pod *corev1.Pod) []string { return []string{pod.Spec.ServiceAccountName} }

func (r request) podsUseVolume() bool {
	volume, found := registry.Get[*corev1.PersistentVolume](r.cache, "", r.GetName())
	return found && r.uses(volume)
}

func (r request) uses(volume *corev1.PersistentVolume) bool {
	claim := volume.Spec.ClaimRef
	return claim != nil && r.anyOwnPodReferences(claim.Namespace, claim.Name, podrefs.Claims)
}

func (r request) volumesNeedSecret() bool {
	return slices.ContainsFunc(registry.List[*corev1.PersistentVolume](r.cache, ""), func(volume *corev1.PersistentVolume) bool {
		return volume.Spec.ClaimRef != nil && slices.ContainsFunc(mountSecrets(volume), func(ref *corev1.SecretReference) bool {
			return ref != nil && ref.Name == r.GetName() &&
				cmp.Or(ref.Namespace, volume.Spec.ClaimRef.Namespace) == r.GetNamespace()
		}) && r.uses(volume)
	})
}

// mountSecrets leaves out those that only a driver's controller needs.
func mountSecrets(volume *corev1.PersistentVolume) []*corev1.SecretReference {
	switch source := &volume.Spec; {
	case source.CSI != nil:
		return []*corev1.SecretReference{
			source.CSI.NodeStageSecretRef, source.CSI.NodePublishSecretRef, source.CSI.NodeExpandSecretRef,
		}
	case source.FlexVolume != nil:
		return []*corev1.SecretReference{source.FlexVolume.SecretRef}
	case source.ISCSI != nil:
		return []*corev1.SecretReference{source.ISCSI.SecretRef}
	case source.AzureFile != nil:
		return []*corev1.SecretReference{
			{Name: source.AzureFile.SecretName, Namespace: ptr.Deref(source.AzureFile.SecretNamespace, "")},
		}
	}
	return nil
}

func (r request) isPodHere() bool {
	pod, found := registry.Get[*corev1.Pod](r.cache, r.GetNamespace(), r.GetName())
	return found && pod.Spec.NodeName == r.node || r.selectsOwn()
}

func (r request) isAttachedHere() bool {
	attachment, found := registry.Get[*storagev1.VolumeAttachment](r.cache, "", r.GetName())
	return found && attachment.Spec.NodeName == r.node
}

func (r request) isSliceHere() bool {
	slice, found := registry.Get[*resourcev1.ResourceSlice](r.cache, "", r.GetName())
	return found && ptr.Deref(slice.Spec.NodeName, "") == r.node
}

func (r request) isCertificateRequestHere() bool {
	asked, found := registry.Get[*certificatesv1.PodCertificateRequest](r.cache, r.GetNamespace(), r.GetName())
	return found && string(asked.Spec.NodeName) == r.node || r.GetVerb() != "get" && r.selectsOwn()
}
