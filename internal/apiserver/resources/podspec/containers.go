package podspec

import (
	"fmt"
	"iter"
	"maps"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

// A scope is what a Pod declares for its containers to refer to.
type scope struct {
	spec    *corev1.PodSpec
	volumes map[string]corev1.VolumeSource
	claims  check.Unique[string]
}

// containersAt is Containers with the place of each, given that of the spec.
func containersAt(at check.Field, spec *corev1.PodSpec) iter.Seq2[check.Field, *corev1.Container] {
	return func(yield func(check.Field, *corev1.Container) bool) {
		for path, c := range containerPaths(at.Path, spec) {
			at.Path = path
			if !yield(at, c) {
				return
			}
		}
	}
}

func (s scope) validateContainers(at check.Field) {
	for at, c := range containersAt(at, s.spec) {
		s.validateContainer(at, c)
	}
	names, hostPorts := check.Unique[string]{}, check.Unique[string]{}
	at.Child("containers").Require(len(s.spec.Containers) > 0)
	for at, c := range check.Each(at.Child("containers"), s.spec.Containers) {
		names.Add(at.Child("name"), c.Name)
		at.Child("restartPolicy").ForbidIf(c.RestartPolicy != nil, "may be set only for init containers")
		s.validateProbesAndHooks(at, &c)
		claimHostPorts(at, c.Ports, hostPorts)
		for at, port := range check.Each(at.Child("ports"), c.Ports) {
			at.Child("hostPort").Must(!s.spec.HostNetwork || port.HostPort == 0 || port.HostPort == port.ContainerPort,
				port.HostPort, "must match `containerPort` when `hostNetwork` is true")
		}
	}
	for at, c := range check.Each(at.Child("initContainers"), s.spec.InitContainers) {
		if c.Name != "" {
			names.Add(at.Child("name"), c.Name)
		}
		claimHostPorts(at, c.Ports, check.Unique[string]{}) // they run one after another
		if IsSidecar(&c) {
			s.validateProbesAndHooks(at, &c)
		} else {
			forbidProbesAndHooks(at, &c, "may not be set for init containers without restartPolicy=Always")
		}
	}
	validateEphemeral(at.Child("ephemeralContainers"), s.spec.EphemeralContainers, names)
}

func validateEphemeral(at check.Field, containers []corev1.EphemeralContainer, others check.Unique[string]) {
	const why = "may not be set for an ephemeral container"
	names := maps.Clone(others)
	for at, c := range check.Each(at, containers) {
		names.Add(at.Child("name"), c.Name)
		if target := c.TargetContainerName; target != "" && !others[target] {
			at.Child("targetContainerName").NotFound(target)
		}
		forbidProbesAndHooks(at, (*corev1.Container)(&c.EphemeralContainerCommon), why)
		at.Child("ports").ForbidIf(len(c.Ports) > 0, why)
		at.Child("resources").ForbidIf(len(c.Resources.Limits)+len(c.Resources.Requests)+len(c.Resources.Claims) > 0, why)
		at.Child("resizePolicy").ForbidIf(len(c.ResizePolicy) > 0, why)
		at.Child("restartPolicy").ForbidIf(c.RestartPolicy != nil, why)
		for at, mount := range check.Each(at.Child("volumeMounts"), c.VolumeMounts) {
			at.Child("subPath").ForbidIf(mount.SubPath != "", why)
			at.Child("subPathExpr").ForbidIf(mount.SubPathExpr != "", why)
		}
	}
}

// validateContainer has the rules that all three types of container share.
func (s scope) validateContainer(at check.Field, c *corev1.Container) {
	at.Child("name").Need(c.Name, check.DNSLabel)
	at.Child("image").Need(c.Image)
	validatePullPolicy(at.Child("imagePullPolicy"), c.ImagePullPolicy)
	check.NeedOneOf(at.Child("terminationMessagePolicy"), c.TerminationMessagePolicy,
		corev1.TerminationMessageReadFile, corev1.TerminationMessageFallbackToLogsOnError)
	validatePorts(at.Child("ports"), c.Ports)
	validateEnv(at, c)
	s.validateMounts(at.Child("volumeMounts"), c)
	s.validateDevices(at.Child("volumeDevices"), c)
	validateRequirements(at.Child("resources"), c.Resources, ValidateContainerResourceName)
	s.validateClaimUses(at.Child("resources", "claims"), c.Resources.Claims)
	s.validateResizePolicy(at.Child("resizePolicy"), c.ResizePolicy)
	check.IfSet(at.Child("securityContext"), c.SecurityContext, s.validateContainerSecurity)
}

func validatePullPolicy(at check.Field, policy corev1.PullPolicy) {
	check.NeedOneOf(at, policy, corev1.PullAlways, corev1.PullIfNotPresent, corev1.PullNever)
}

// ValidateProtocol checks the protocol of a port.
func ValidateProtocol(at check.Field, protocol corev1.Protocol) {
	check.NeedOneOf(at, protocol, corev1.ProtocolSCTP, corev1.ProtocolTCP, corev1.ProtocolUDP)
}

func validatePorts(at check.Field, ports []corev1.ContainerPort) {
	names := check.Unique[string]{}
	for at, port := range check.Each(at, ports) {
		if at := at.Child("name"); port.Name != "" && at.Is(port.Name, validation.IsValidPortName) {
			names.Add(at, port.Name)
		}
		if at := at.Child("containerPort"); at.Require(port.ContainerPort != 0) {
			at.Port(port.ContainerPort)
		}
		if port.HostPort != 0 {
			at.Child("hostPort").Port(port.HostPort)
		}
		ValidateProtocol(at.Child("protocol"), port.Protocol)
	}
}

func claimHostPorts(container check.Field, ports []corev1.ContainerPort, taken check.Unique[string]) {
	for at, port := range check.Each(container.Child("ports"), ports) {
		if port.HostPort != 0 {
			taken.Add(at.Child("hostPort"), fmt.Sprintf("%s/%s/%d", port.HostIP, port.Protocol, port.HostPort))
		}
	}
}

func (s scope) validateMounts(list check.Field, c *corev1.Container) {
	paths := map[string]bool{}
	for at, mount := range check.Each(list, c.VolumeMounts) {
		at.Child("name").Need(mount.Name)
		if _, declared := s.volumes[mount.Name]; !declared {
			at.Child("name").NotFound(mount.Name)
		}
		at.Child("mountPath").Need(mount.MountPath)
		at.Child("mountPath").Must(!paths[mount.MountPath], mount.MountPath, "must be unique")
		paths[mount.MountPath] = true
		for _, device := range c.VolumeDevices {
			at.Child("name").Must(device.Name != mount.Name, mount.Name, "must not also be in volumeDevices")
			at.Child("mountPath").Must(device.DevicePath != mount.MountPath,
				mount.MountPath, "must not also be a path in volumeDevices")
		}
		at.Child("subPathExpr").Must(mount.SubPath == "" || mount.SubPathExpr == "",
			mount.SubPathExpr, "may not be set together with subPath")
		validateMountOptions(list, mount, c) // upstream reports these without the index
	}
}

func validateMountOptions(at check.Field, mount corev1.VolumeMount, c *corev1.Container) {
	at.Child("subPath").IsIfSet(mount.SubPath, check.RelativePath)
	at.Child("subPathExpr").IsIfSet(mount.SubPathExpr, check.RelativePath)

	propagation := ptr.Deref(mount.MountPropagation, corev1.MountPropagationNone)
	privileged := c.SecurityContext != nil && ptr.Deref(c.SecurityContext.Privileged, false)
	check.OneOf(at.Child("mountPropagation"), propagation,
		corev1.MountPropagationBidirectional, corev1.MountPropagationHostToContainer, corev1.MountPropagationNone)
	at.Child("mountPropagation").ForbidIf(propagation == corev1.MountPropagationBidirectional && !privileged,
		"only a privileged container may use Bidirectional")

	at, recursive := at.Child("recursiveReadOnly"), ptr.Deref(mount.RecursiveReadOnly, corev1.RecursiveReadOnlyDisabled)
	if recursive != corev1.RecursiveReadOnlyDisabled &&
		check.OneOf(at, recursive, corev1.RecursiveReadOnlyDisabled,
			corev1.RecursiveReadOnlyEnabled, corev1.RecursiveReadOnlyIfPossible) {
		at.ForbidIf(!mount.ReadOnly || propagation != corev1.MountPropagationNone, "needs readOnly, and no mountPropagation")
	}
}

func (s scope) validateDevices(at check.Field, c *corev1.Container) {
	names, paths := map[string]bool{}, map[string]bool{}
	for _, mount := range c.VolumeMounts {
		names[mount.Name], paths[mount.MountPath] = true, true
	}
	const unique = "must be unique among volumeDevices and volumeMounts"
	for at, device := range check.Each(at, c.VolumeDevices) {
		name, path := at.Child("name"), at.Child("devicePath")
		name.Need(device.Name)
		name.Must(!names[device.Name], device.Name, unique)
		if volume, declared := s.volumes[device.Name]; declared {
			name.Must(volume.PersistentVolumeClaim != nil || volume.Ephemeral != nil,
				device.Name, "must be a persistentVolumeClaim or ephemeral volume")
		} else {
			name.NotFound(device.Name)
		}
		path.Need(device.DevicePath, check.NoBacksteps)
		path.Must(!paths[device.DevicePath], device.DevicePath, unique)
		names[device.Name], paths[device.DevicePath] = true, true
	}
}

// containerPaths is Containers with the path of each, given that of the spec.
func containerPaths(at *field.Path, spec *corev1.PodSpec) iter.Seq2[*field.Path, *corev1.Container] {
	return func(yield func(*field.Path, *corev1.Container) bool) {
		n, inits, regulars := 0, len(spec.InitContainers), len(spec.Containers)
		for c := range Containers(spec) {
			list, i := "initContainers", n
			if n >= inits+regulars {
				list, i = "ephemeralContainers", n-inits-regulars
			} else if n >= inits {
				list, i = "containers", n-inits
			}
			n++
			if !yield(at.Child(list).Index(i), c) {
				return
			}
		}
	}
}
