package lifecycle

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/setpoint/setpoint/internal/node/podstatus"
)

// DiskUsage has the functions that measure, in bytes, an emptyDir volume and a container's logs and writable layer.
// They are slow, so they are called only where a limit applies.
type DiskUsage struct{ Volume, Container func(name string) int64 }

// OverDiskLimit returns why a Pod is to be evicted, or nil.
func OverDiskLimit(pod *corev1.Pod, usage DiskUsage) *podstatus.Failure {
	evicted := func(format string, args ...any) *podstatus.Failure {
		return &podstatus.Failure{Reason: "Evicted", Message: fmt.Sprintf(format, args...)}
	}
	limits := resourcehelper.PodLimits(pod, resourcehelper.PodResourcesOptions{})
	whole, total := limits.StorageEphemeral(), int64(0)
	for _, volume := range pod.Spec.Volumes {
		dir := volume.EmptyDir
		if dir == nil || dir.Medium != corev1.StorageMediumDefault || dir.SizeLimit == nil && whole.IsZero() {
			continue
		}
		used := usage.Volume(volume.Name)
		total += used
		if dir.SizeLimit != nil && !dir.SizeLimit.IsZero() && used > dir.SizeLimit.Value() {
			return evicted("Usage of EmptyDir volume %q exceeds the limit %q.", volume.Name, dir.SizeLimit)
		}
	}
	if whole.IsZero() {
		return nil
	}
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		used, limit := usage.Container(c.Name), c.Resources.Limits.StorageEphemeral()
		total += used
		if !limit.IsZero() && used > limit.Value() {
			return evicted("Container %s exceeded its local ephemeral storage limit %q.", c.Name, limit)
		}
	}
	if total > whole.Value() {
		return evicted("Pod ephemeral local storage usage exceeds the total limit of containers %s.", whole)
	}
	return nil
}
