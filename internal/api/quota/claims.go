package quota

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/utils/ptr"
)

const perStorageClass = ".storageclass.storage.k8s.io/"

func isVolumeClaimResource(name corev1.ResourceName) bool {
	if _, rest, perClass := strings.Cut(string(name), perStorageClass); perClass {
		name = corev1.ResourceName(rest)
	}
	return name == corev1.ResourceRequestsStorage || name == corev1.ResourcePersistentVolumeClaims
}

func addVolumeClaim(usage corev1.ResourceList, claim *corev1.PersistentVolumeClaim) {
	size := claim.Spec.Resources.Requests.Storage().DeepCopy()
	// Lowering the request after a failed expansion releases no quota, since the storage may have been allocated.
	if allocated := claim.Status.AllocatedResources.Storage().DeepCopy(); allocated.Cmp(size) > 0 {
		size = allocated
	}
	size.RoundUp(0)
	usage[corev1.ResourceRequestsStorage] = size
	class, annotated := claim.Annotations[corev1.BetaStorageClassAnnotation]
	if !annotated {
		class = ptr.Deref(claim.Spec.StorageClassName, "")
	}
	if class != "" {
		prefix := corev1.ResourceName(class + perStorageClass)
		usage[prefix+corev1.ResourcePersistentVolumeClaims], usage[prefix+corev1.ResourceRequestsStorage] = count(1), size
	}
}

// addResourceClaim charges, for each DeviceClass, the most devices that the ResourceClaim could be allocated.
func addResourceClaim(usage corev1.ResourceList, claim *resourcev1.ResourceClaim) {
	for _, request := range claim.Spec.Devices.Requests {
		most := map[string]int64{}
		if exactly := request.Exactly; exactly != nil {
			most[exactly.DeviceClassName] = devices(exactly.AllocationMode, exactly.Count)
		}
		for _, choice := range request.FirstAvailable {
			most[choice.DeviceClassName] = max(most[choice.DeviceClassName], devices(choice.AllocationMode, choice.Count))
		}
		for class, n := range most {
			name := corev1.ResourceName(class + corev1.ResourceClaimsPerClass)
			sum := count(n)
			sum.Add(usage[name])
			usage[name] = sum
		}
	}
}

func devices(mode resourcev1.DeviceAllocationMode, exact int64) int64 {
	if mode == resourcev1.DeviceAllocationModeAll {
		return resourcev1.AllocationResultsMaxSize
	}
	return exact
}
