package translate

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/node/admit"
)

// These paths are masked or read-only, because through them a container could inspect or change the machine.
var (
	maskedPaths = strings.Fields(`
		/proc/acpi /proc/asound /proc/interrupts /proc/kcore /proc/keys /proc/latency_stats /proc/sched_debug
		/proc/scsi /proc/timer_list /proc/timer_stats /sys/devices/virtual/powercap /sys/firmware`)
	readOnlyPaths = strings.Fields("/proc/bus /proc/fs /proc/irq /proc/sys /proc/sysrq-trigger")
)

// security returns a container's security context. The container's settings override the Pod's, which override the
// image's.
func (m Machine) security(
	pod *corev1.Pod, c *corev1.Container, image *runtimeapi.Image,
) (*runtimeapi.LinuxContainerSecurityContext, error) {
	shared := ptr.Deref(pod.Spec.SecurityContext, corev1.PodSecurityContext{})
	own := ptr.Deref(c.SecurityContext, corev1.SecurityContext{})
	security := &runtimeapi.LinuxContainerSecurityContext{
		NamespaceOptions:         namespaces(pod),
		Privileged:               ptr.Deref(own.Privileged, false),
		ReadonlyRootfs:           ptr.Deref(own.ReadOnlyRootFilesystem, false),
		NoNewPrivs:               !ptr.Deref(own.AllowPrivilegeEscalation, true),
		RunAsUser:                cmp.Or(number(cmp.Or(own.RunAsUser, shared.RunAsUser)), image.Uid),
		RunAsGroup:               number(cmp.Or(own.RunAsGroup, shared.RunAsGroup)),
		SupplementalGroups:       groups(&shared),
		SupplementalGroupsPolicy: groupsPolicy(&shared),
		SelinuxOptions:           seLinux(cmp.Or(own.SELinuxOptions, shared.SELinuxOptions)),
		Apparmor:                 appArmor(cmp.Or(own.AppArmorProfile, shared.AppArmorProfile)),
	}
	if security.RunAsUser == nil {
		security.RunAsUsername = image.Username
		if image.Username == "" {
			security.RunAsUser = &runtimeapi.Int64Value{}
		}
	}
	user := &admit.ImageUser{Name: image.Username}
	if image.Uid != nil {
		user.UID = &image.Uid.Value
	}
	if err := admit.CheckNonRoot(pod, c, user); err != nil {
		return nil, err
	}
	if ptr.Deref(own.ProcMount, corev1.DefaultProcMount) == corev1.DefaultProcMount {
		security.MaskedPaths, security.ReadonlyPaths = maskedPaths, readOnlyPaths
	}
	if capabilities := own.Capabilities; capabilities != nil {
		security.Capabilities = &runtimeapi.Capability{
			AddCapabilities: capabilityNames(capabilities.Add), DropCapabilities: capabilityNames(capabilities.Drop),
		}
	}
	var err error
	security.Seccomp, err = m.seccomp(cmp.Or(own.SeccompProfile, shared.SeccompProfile))
	return security, err
}

// capabilityNames strips the prefix CAP_, which the runtime adds. With the prefix twice, dropping a capability would
// silently do nothing.
func capabilityNames(capabilities []corev1.Capability) (names []string) {
	for _, capability := range capabilities {
		names = append(names, strings.TrimPrefix(strings.ToUpper(string(capability)), "CAP_"))
	}
	return names
}

func number(n *int64) *runtimeapi.Int64Value {
	if n == nil {
		return nil
	}
	return &runtimeapi.Int64Value{Value: *n}
}

func groups(security *corev1.PodSecurityContext) []int64 {
	if security.FSGroup == nil {
		return security.SupplementalGroups
	}
	return slices.Concat([]int64{*security.FSGroup}, security.SupplementalGroups)
}

func groupsPolicy(security *corev1.PodSecurityContext) runtimeapi.SupplementalGroupsPolicy {
	if ptr.Deref(security.SupplementalGroupsPolicy, "") == corev1.SupplementalGroupsPolicyStrict {
		return runtimeapi.SupplementalGroupsPolicy_Strict
	}
	return runtimeapi.SupplementalGroupsPolicy_Merge
}

func seLinux(options *corev1.SELinuxOptions) *runtimeapi.SELinuxOption {
	if options == nil {
		return nil
	}
	return &runtimeapi.SELinuxOption{User: options.User, Role: options.Role, Type: options.Type, Level: options.Level}
}

// profile converts a seccomp or AppArmor profile. It relies on the API and the CRI having the same names for the types.
func profile(profileType, localhost string) *runtimeapi.SecurityProfile {
	return &runtimeapi.SecurityProfile{
		ProfileType:  runtimeapi.SecurityProfile_ProfileType(runtimeapi.SecurityProfile_ProfileType_value[profileType]),
		LocalhostRef: localhost,
	}
}

func appArmor(given *corev1.AppArmorProfile) *runtimeapi.SecurityProfile {
	if given == nil {
		return nil
	}
	return profile(string(given.Type), ptr.Deref(given.LocalhostProfile, ""))
}

func (m Machine) seccomp(given *corev1.SeccompProfile) (*runtimeapi.SecurityProfile, error) {
	switch {
	case given == nil:
		return profile(string(corev1.SeccompProfileTypeUnconfined), ""), nil
	case given.Type != corev1.SeccompProfileTypeLocalhost:
		return profile(string(given.Type), ""), nil
	case !filepath.IsLocal(ptr.Deref(given.LocalhostProfile, "")):
		return nil, fmt.Errorf("seccompProfile.localhostProfile must name a file in %s", m.SeccompDir)
	}
	return profile(string(given.Type), filepath.Join(m.SeccompDir, *given.LocalhostProfile)), nil
}
