package admission

import (
	"context"
	"maps"
	"slices"
	"strings"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/api/podrefs"
	"github.com/setpoint/setpoint/internal/api/volumestate"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

func (w nodeWrite) pod(name string) (*corev1.Pod, bool) {
	return registry.Get[*corev1.Pod](w.env.Cache, w.GetNamespace(), name)
}

func (w nodeWrite) checkPod() error {
	if pod, ok := created[*corev1.Pod](w.request); ok {
		return w.checkMirrorPod(pod)
	}
	if pod, old, ok := updated[*corev1.Pod](w.request, "status"); ok {
		return w.checkPodStatus(pod, old)
	}
	_, evicts := w.GetObject().(*policyv1.Eviction)
	if !evicts && w.GetOperation() != admission.Delete {
		return w.forbid("node %q can only create and delete mirror pods", w.node)
	}
	pod, known := w.GetOldObject().(*corev1.Pod)
	if !known {
		pod, known = w.pod(w.GetName())
	}
	if known && pod.Spec.NodeName != w.node {
		return w.forbid("node %q can only delete or evict pods with spec.nodeName set to itself", w.node)
	}
	return nil
}

func (w nodeWrite) checkPodStatus(pod, old *corev1.Pod) error {
	switch {
	case old.Spec.NodeName != w.node:
		return w.forbid("node %q can only update pod status for pods with spec.nodeName set to itself", w.node)
	case !maps.Equal(pod.Labels, old.Labels):
		return w.forbid("node %q cannot update labels through pod status", w.node)
	case !equality.Semantic.DeepEqual(pod.Status.ResourceClaimStatuses, old.Status.ResourceClaimStatuses),
		!equality.Semantic.DeepEqual(pod.Status.ExtendedResourceClaimStatus, old.Status.ExtendedResourceClaimStatus),
		!equality.Semantic.DeepEqual(pod.Status.NodeAllocatableResourceClaimStatuses, old.Status.NodeAllocatableResourceClaimStatuses):
		return w.forbid("node %q cannot update resource claim statuses", w.node)
	}
	return nil
}

// checkMirrorPod makes sure that a Pod which a node creates gives that node access to no other object.
func (w nodeWrite) checkMirrorPod(pod *corev1.Pod) error {
	switch {
	case !isMirror(pod):
		return w.forbid("pod does not have %q annotation, node %q can only create mirror pods",
			corev1.MirrorPodAnnotationKey, w.node)
	case pod.Spec.NodeName != w.node:
		return w.forbid("node %q can only create pods with spec.nodeName set to itself", w.node)
	case len(pod.OwnerReferences) != 1 || !w.isOwnNode(pod.OwnerReferences[0]):
		return w.forbid("node %q can only create pods with a single owner reference, set to itself as the controller", w.node)
	}
	for what, names := range map[string][]string{
		"secrets": podrefs.Secrets(pod), "configmaps": podrefs.ConfigMaps(pod),
		"persistentvolumeclaims": podrefs.Claims(pod), "resourceclaims": podrefs.ResourceClaims(pod),
	} {
		if len(names) > 0 {
			return w.forbid("node %q can not create pods that reference %s", w.node, what)
		}
	}
	if projects(pod, func(p corev1.VolumeProjection) bool { return p.ClusterTrustBundle != nil || p.PodCertificate != nil }) {
		return w.forbid("node %q can not create pods that reference clustertrustbundles or podcertificates", w.node)
	}
	return checkMirror(w.request, pod)
}

// checkPodCertificateRequest vouches for the identities in a request, on which its signer relies.
func (w nodeWrite) checkPodCertificateRequest(ctx context.Context) error {
	asked, ok := created[*certificatesv1.PodCertificateRequest](w.request)
	if !ok {
		return w.forbid("node %q can only create PodCertificateRequests", w.node)
	}
	spec := &asked.Spec
	node, nodeFound := registry.Get[*corev1.Node](w.env.Cache, "", w.node)
	pod, podFound := w.pod(spec.PodName)
	account, accountFound := registry.Get[*corev1.ServiceAccount](w.env.Cache, w.GetNamespace(), spec.ServiceAccountName)
	switch {
	case string(spec.NodeName) != w.node || !nodeFound || spec.NodeUID != node.UID:
		return w.forbid("node %q can only request certificates with its own name and UID", w.node)
	case !podFound || spec.PodUID != pod.UID || pod.Spec.NodeName != w.node || isMirror(pod):
		return w.forbid("node %q runs no Pod %q with that UID, other than a mirror Pod", w.node, spec.PodName)
	case spec.ServiceAccountName != pod.Spec.ServiceAccountName || !accountFound || spec.ServiceAccountUID != account.UID:
		return w.forbid("the Pod %q does not run as the ServiceAccount %q with that UID", pod.Name, spec.ServiceAccountName)
	}
	mounted := projects(pod, func(p corev1.VolumeProjection) bool {
		return p.PodCertificate != nil && p.PodCertificate.SignerName == spec.SignerName
	})
	if !mounted && !w.allowed(ctx, w.env, authorizer.AttributesRecord{
		Verb: "request-serviceaccounts-podcertificate-signer", APIGroup: certificatesv1.GroupName,
		APIVersion: w.GetResource().Version, Resource: strings.ReplaceAll(spec.SignerName, "/", ":"),
		Namespace: w.GetNamespace(), Name: spec.ServiceAccountName,
	}) {
		return w.forbid("the Pod %q has no podCertificate volume for the signer %q", pod.Name, spec.SignerName)
	}
	return nil
}

func (w nodeWrite) isOwnNode(owner metav1.OwnerReference) bool {
	node, found := registry.Get[*corev1.Node](w.env.Cache, "", w.node)
	return found && owner.APIVersion == "v1" && owner.Kind == "Node" && owner.Name == w.node && owner.UID == node.UID &&
		ptr.Deref(owner.Controller, false) && !ptr.Deref(owner.BlockOwnerDeletion, false)
}

// mayAskFor reports whether the Pod's volumes need a token for the audience, or the node has a right to one anyway.
func (w nodeWrite) mayAskFor(ctx context.Context, pod *corev1.Pod, audience string) bool {
	for i := range pod.Spec.Volumes {
		if slices.Contains(w.audiencesOf(pod, &pod.Spec.Volumes[i]), audience) {
			return true
		}
	}
	return w.allowed(ctx, w.env, authorizer.AttributesRecord{
		Verb: "request-serviceaccounts-token-audience", APIVersion: "v1",
		Resource: audience, Namespace: w.GetNamespace(), Name: w.GetName(),
	})
}

func (w nodeWrite) audiencesOf(pod *corev1.Pod, volume *corev1.Volume) (audiences []string) {
	for _, source := range ptr.Deref(volume.Projected, corev1.ProjectedVolumeSource{}).Sources {
		if source.ServiceAccountToken != nil {
			audiences = append(audiences, source.ServiceAccountToken.Audience)
		}
	}
	if driver, found := registry.Get[*storagev1.CSIDriver](w.env.Cache, "", w.driverOf(pod, volume)); found {
		for _, token := range driver.Spec.TokenRequests {
			audiences = append(audiences, token.Audience)
		}
	}
	return audiences
}

func (w nodeWrite) driverOf(pod *corev1.Pod, volume *corev1.Volume) string {
	if volume.CSI != nil {
		return volume.CSI.Driver
	}
	claim, found := registry.Get[*corev1.PersistentVolumeClaim](w.env.Cache, pod.Namespace, volumestate.ClaimName(pod, volume))
	if !found {
		return ""
	}
	if bound, found := registry.Get[*corev1.PersistentVolume](w.env.Cache, "", claim.Spec.VolumeName); found &&
		bound.Spec.CSI != nil {
		return bound.Spec.CSI.Driver
	}
	return ""
}
