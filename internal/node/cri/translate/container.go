package translate

import (
	"encoding/json"
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/node/admit"
)

// ContainerOptions are what a container instance is made from, beside its spec.
type ContainerOptions struct {
	Attempt     int32
	Image       *runtimeapi.Image
	Environment Environment
	// Mounts are the mounts of its volumes.
	Mounts []*runtimeapi.Mount
	// HostsFile and MessageFile are on the machine, and LogPath is relative to the sandbox's folder of logs.
	HostsFile, MessageFile, LogPath string
	// Target is the ID of the container whose PID namespace an ephemeral container joins.
	Target string
}

// Container returns the CRI configuration of one container instance.
func (m Machine) Container(
	pod *corev1.Pod, c *corev1.Container, options ContainerOptions,
) (*runtimeapi.ContainerConfig, error) {
	security, err := m.security(pod, c, options.Image)
	if err != nil {
		return nil, err
	}
	if options.Target != "" && security.NamespaceOptions.Pid == runtimeapi.NamespaceMode_CONTAINER {
		security.NamespaceOptions.Pid, security.NamespaceOptions.TargetId = runtimeapi.NamespaceMode_TARGET, options.Target
	}
	resources, err := json.Marshal(c.Resources)
	config := &runtimeapi.ContainerConfig{
		Metadata:    &runtimeapi.ContainerMetadata{Name: c.Name, Attempt: uint32(options.Attempt)},
		Image:       &runtimeapi.ImageSpec{Image: options.Image.Id, UserSpecifiedImage: c.Image},
		Command:     options.Environment.expandAll(c.Command),
		Args:        options.Environment.expandAll(c.Args),
		WorkingDir:  c.WorkingDir,
		Mounts:      slices.Clone(options.Mounts),
		LogPath:     options.LogPath,
		Stdin:       c.Stdin,
		StdinOnce:   c.StdinOnce,
		Tty:         c.TTY,
		Labels:      m.labels(pod),
		Annotations: map[string]string{ImageAnnotation: c.Image, ResourcesAnnotation: string(resources)},
		Linux:       &runtimeapi.LinuxContainerConfig{Resources: m.Resources(pod, &c.Resources), SecurityContext: security},
	}
	config.Labels[ContainerLabel] = c.Name
	for _, variable := range options.Environment {
		config.Envs = append(config.Envs, &runtimeapi.KeyValue{Key: variable.Name, Value: []byte(variable.Value)})
	}
	for _, own := range []*runtimeapi.Mount{
		{ContainerPath: "/etc/hosts", HostPath: options.HostsFile, SelinuxRelabel: true},
		{ContainerPath: c.TerminationMessagePath, HostPath: options.MessageFile, SelinuxRelabel: true},
	} {
		samePath := func(m *runtimeapi.Mount) bool { return m.ContainerPath == own.ContainerPath }
		if own.ContainerPath != "" && !slices.ContainsFunc(options.Mounts, samePath) {
			config.Mounts = append(config.Mounts, own)
		}
	}
	return config, err
}

// SubPath returns a mount's subPath, or its expanded subPathExpr. It returns "" if the whole volume is mounted.
func SubPath(mount *corev1.VolumeMount, environment Environment) (string, error) {
	return admit.SubPath(mount, environment.lookUp)
}

// Mount returns a mount of a path on the machine.
func (m Machine) Mount(mount *corev1.VolumeMount, hostPath string, readOnly, relabel bool) *runtimeapi.Mount {
	recursive := ptr.Deref(mount.RecursiveReadOnly, corev1.RecursiveReadOnlyDisabled) != corev1.RecursiveReadOnlyDisabled
	return &runtimeapi.Mount{
		ContainerPath: path.Join("/", mount.MountPath), HostPath: hostPath, SelinuxRelabel: relabel,
		Readonly: readOnly || mount.ReadOnly, RecursiveReadOnly: recursive && m.Features.RecursiveReadOnly,
		Propagation: map[corev1.MountPropagationMode]runtimeapi.MountPropagation{
			corev1.MountPropagationHostToContainer: runtimeapi.MountPropagation_PROPAGATION_HOST_TO_CONTAINER,
			corev1.MountPropagationBidirectional:   runtimeapi.MountPropagation_PROPAGATION_BIDIRECTIONAL,
		}[ptr.Deref(mount.MountPropagation, "")],
	}
}
