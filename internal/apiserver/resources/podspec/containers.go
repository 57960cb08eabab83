package podspec

import (
	"fmt"
	"iter"
	"maps"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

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
		validateRegularRestart(at, &c)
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
		validateInitRestart(at, &c)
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
		at.Child("restartPolicyRules").ForbidIf(len(c.RestartPolicyRules) > 0, why)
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
	s.validateEnv(at, c)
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
