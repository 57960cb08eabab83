package translate

import (
	"encoding/json"
	"fmt"
	"path"
	"path/filepath"
	"slices"

	corev1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/utils/ptr"
)

// A Launch is what one run of a container is made from, beside its spec.
type Launch struct {
	Attempt     int32
	Image       *runtimeapi.Image
	Environment Environment
	// Mounts are those of its volumes.
	Mounts []*runtimeapi.Mount
	// HostsFile and MessageFile are on the machine, and LogPath is relative to the sandbox's folder of logs.
	HostsFile, MessageFile, LogPath string
	// Target is the ID of the container whose processes an ephemeral one is to see.
	Target string
}

// Container returns the configuration of one run.
func (m Machine) Container(pod *corev1.Pod, c *corev1.Container, l Launch) (*runtimeapi.ContainerConfig, error) {
	security, err := m.security(pod, c, l.Image)
	if err != nil {
		return nil, err
	}
	if l.Target != "" && security.NamespaceOptions.Pid == runtimeapi.NamespaceMode_CONTAINER {
		security.NamespaceOptions.Pid, security.NamespaceOptions.TargetId = runtimeapi.NamespaceMode_TARGET, l.Target
	}
	resources, err := json.Marshal(c.Resources)
	config := &runtimeapi.ContainerConfig{
		Metadata: &runtimeapi.ContainerMetadata{Name: c.Name, Attempt: uint32(l.Attempt)},
		Image:    &runtimeapi.ImageSpec{Image: l.Image.Id, UserSpecifiedImage: c.Image},
		Command:  l.Environment.expandAll(c.Command), Args: l.Environment.expandAll(c.Args), WorkingDir: c.WorkingDir,
		Mounts: slices.Clone(l.Mounts), LogPath: l.LogPath, Stdin: c.Stdin, StdinOnce: c.StdinOnce, Tty: c.TTY,
		Labels:      m.labels(pod),
		Annotations: map[string]string{ImageAnnotation: c.Image, ResourcesAnnotation: string(resources)},
		Linux:       &runtimeapi.LinuxContainerConfig{Resources: m.Resources(pod, &c.Resources), SecurityContext: security},
	}
	config.Labels[ContainerLabel] = c.Name
	for _, variable := range l.Environment {
		config.Envs = append(config.Envs, &runtimeapi.KeyValue{Key: variable.Name, Value: []byte(variable.Value)})
	}
	for _, own := range []*runtimeapi.Mount{
		{ContainerPath: "/etc/hosts", HostPath: l.HostsFile, SelinuxRelabel: true},
		{ContainerPath: c.TerminationMessagePath, HostPath: l.MessageFile, SelinuxRelabel: true},
	} {
		if own.ContainerPath != "" && !slices.ContainsFunc(l.Mounts, func(m *runtimeapi.Mount) bool { return m.ContainerPath == own.ContainerPath }) {
			config.Mounts = append(config.Mounts, own)
		}
	}
	return config, err
}

// SubPath returns the part of its volume that a mount is of, or "" for all of it.
func SubPath(mount *corev1.VolumeMount, environment Environment) (string, error) {
	sub := mount.SubPath
	if mount.SubPathExpr != "" {
		var missing []string
		sub = expand(mount.SubPathExpr, func(name string) (string, bool) {
			value, _ := environment.lookUp(name)
			if value == "" {
				missing = append(missing, name)
			}
			return value, true
		})
		if len(missing) > 0 {
			return "", fmt.Errorf("the subPathExpr of the volume %q needs a value for %s", mount.Name, missing)
		}
	}
	if sub != "" && !filepath.IsLocal(sub) { // without the path, which may come from a Secret
		return "", fmt.Errorf("the subPath of the volume %q leads out of it", mount.Name)
	}
	return sub, nil
}

// Mount returns a mount of a path on the machine.
func (m Machine) Mount(mount *corev1.VolumeMount, hostPath string, readOnly, relabel bool) *runtimeapi.Mount {
	recursive := ptr.Deref(mount.RecursiveReadOnly, corev1.RecursiveReadOnlyDisabled) != corev1.RecursiveReadOnlyDisabled
	return &runtimeapi.Mount{
		ContainerPath: path.Join("/", mount.MountPath), HostPath: hostPath, SelinuxRelabel: relabel,
		Readonly: readOnly || mount.ReadOnly, RecursiveReadOnly: recursive && m.Can.RecursiveReadOnly,
		Propagation: map[corev1.MountPropagationMode]runtimeapi.MountPropagation{
			corev1.MountPropagationHostToContainer: runtimeapi.MountPropagation_PROPAGATION_HOST_TO_CONTAINER,
			corev1.MountPropagationBidirectional:   runtimeapi.MountPropagation_PROPAGATION_BIDIRECTIONAL,
		}[ptr.Deref(mount.MountPropagation, "")],
	}
}

const (
	// cpuPeriod and leastQuota are in microseconds.
	cpuPeriod, leastQuota   = 100_000, 1000
	leastShares, mostShares = 2, 1 << 18
)

// Resources returns a container's limits and weights. A memory limit allows no swap.
func (m Machine) Resources(pod *corev1.Pod, r *corev1.ResourceRequirements) *runtimeapi.LinuxContainerResources {
	memory := r.Limits.Memory().Value()
	resources := &runtimeapi.LinuxContainerResources{
		CpuPeriod: cpuPeriod, CpuShares: min(max(r.Requests.Cpu().MilliValue()*1024/1000, leastShares), mostShares),
		MemoryLimitInBytes: memory, MemorySwapLimitInBytes: memory, OomScoreAdj: m.oomScore(pod, r),
	}
	if m.Can.CgroupsV2 { // a container that has lost one process would go on as if whole
		resources.Unified = map[string]string{"memory.oom.group": "1"}
	}
	if limit := r.Limits.Cpu().MilliValue(); limit > 0 {
		resources.CpuQuota = max(limit*cpuPeriod/1000, leastQuota)
	}
	return resources
}

// oomScore has the kernel kill first those who were promised least.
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
