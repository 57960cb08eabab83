package translate

import (
	corev1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

const (
	// cpuPeriod and minQuota are in microseconds.
	cpuPeriod, minQuota  = 100_000, 1000
	minShares, maxShares = 2, 1 << 18
)

// Resources returns a container's cgroup settings. A container with a memory limit gets no swap.
func (m Machine) Resources(pod *corev1.Pod, r *corev1.ResourceRequirements) *runtimeapi.LinuxContainerResources {
	memory := r.Limits.Memory().Value()
	resources := &runtimeapi.LinuxContainerResources{
		CpuPeriod: cpuPeriod, CpuShares: min(max(r.Requests.Cpu().MilliValue()*1024/1000, minShares), maxShares),
		MemoryLimitInBytes: memory, MemorySwapLimitInBytes: memory, OomScoreAdj: m.oomScore(pod, r),
	}
	// An OOM kill takes all processes, because a container that had lost only one would look healthy.
	if m.Features.CgroupsV2 {
		resources.Unified = map[string]string{"memory.oom.group": "1"}
	}
	if limit := r.Limits.Cpu().MilliValue(); limit > 0 {
		resources.CpuQuota = max(limit*cpuPeriod/1000, minQuota)
	}
	return resources
}

// oomScore returns the oom_score_adj for the Pod's QoS class, so that the kernel kills BestEffort containers first and
// Guaranteed ones last.
func (m Machine) oomScore(pod *corev1.Pod, r *corev1.ResourceRequirements) int64 {
	switch pod.Status.QOSClass {
	case corev1.PodQOSGuaranteed:
		return -997
	case corev1.PodQOSBurstable:
		return min(max(1000-1000*r.Requests.Memory().Value()/max(m.Allocatable.Memory().Value(), 1), 3), 999)
	default:
		return 1000
	}
}
