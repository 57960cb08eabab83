package devicestate

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// IsExtendedClaim reports whether a scheduler made the claim for the extended resources of a Pod.
func IsExtendedClaim(claim *resourcev1.ResourceClaim) bool {
	return claim.Annotations[resourcev1.ExtendedResourceClaimAnnotation] == "true" && OwningPod(claim) != nil
}

// ExtendedClaim returns the claim for those extended resources of a Pod that devices are to provide, and which container
// uses which of its requests. Classes has the DeviceClass of each such resource. It returns nil if the Pod asks for none.
//
// The claim's name depends only on the Pod, so a create that is repeated makes no second claim.
func ExtendedClaim(
	pod *corev1.Pod, classes map[corev1.ResourceName]string,
) (*resourcev1.ResourceClaim, []corev1.ContainerExtendedResourceRequest) {
	var b requestBuilder
	for _, resource := range slices.Sorted(maps.Keys(classes)) {
		b.addResource(pod, resource, classes[resource])
	}
	if len(b.requests) == 0 {
		return nil, nil
	}
	const maxPodName = 200
	hash := sha256.Sum256([]byte(pod.UID))
	prefix := strings.TrimRight(pod.Name[:min(len(pod.Name), maxPodName)], ".-")
	return &resourcev1.ResourceClaim{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: pod.Namespace, Name: fmt.Sprintf("%s-extended-resources-%x", prefix, hash[:3]),
			Annotations:     map[string]string{resourcev1.ExtendedResourceClaimAnnotation: "true"},
			Finalizers:      []string{resourcev1.Finalizer},
			OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(pod, corev1.SchemeGroupVersion.WithKind("Pod"))},
		},
		Spec: resourcev1.ResourceClaimSpec{Devices: resourcev1.DeviceClaim{Requests: b.requests}},
	}, b.mappings
}

type requestBuilder struct {
	requests []resourcev1.DeviceRequest
	mappings []corev1.ContainerExtendedResourceRequest
}

// addResource goes through the containers from the last to start to the first. An init container that exits has ended
// before any later container starts, so it borrows their devices, and asks only for what it needs beyond those.
func (b *requestBuilder) addResource(pod *corev1.Pod, resource corev1.ResourceName, class string) {
	var later []resourcev1.DeviceRequest
	for i, c := range slices.Backward(slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers)) {
		use := func(request resourcev1.DeviceRequest) {
			b.mappings = append(b.mappings, corev1.ContainerExtendedResourceRequest{
				ContainerName: c.Name, ResourceName: string(resource), RequestName: request.Name,
			})
		}
		needed := c.Resources.Requests.Name(resource, "").Value()
		isSidecar := c.RestartPolicy != nil && *c.RestartPolicy == corev1.ContainerRestartPolicyAlways
		for _, request := range later {
			if needed > 0 && i < len(pod.Spec.InitContainers) && !isSidecar {
				use(request)
				needed -= request.Exactly.Count
			}
		}
		if needed <= 0 {
			continue
		}
		position := slices.Index(slices.Sorted(maps.Keys(c.Resources.Requests)), resource)
		request := resourcev1.DeviceRequest{
			Name: fmt.Sprintf("container-%d-request-%d", i, position),
			Exactly: &resourcev1.ExactDeviceRequest{
				DeviceClassName: class, AllocationMode: resourcev1.DeviceAllocationModeExactCount, Count: needed,
			},
		}
		use(request)
		b.requests, later = append(b.requests, request), append(later, request)
	}
}
