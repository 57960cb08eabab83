package podspec

import (
	"math"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

var sysctlName = regexp.MustCompile(`^([a-z0-9]([-_a-z0-9]*[a-z0-9])?[./])*[a-z0-9]([-_a-z0-9]*[a-z0-9])?$`)

func validateID(at check.Field, id *int64) { check.RangeIfSet(at, id, 0, math.MaxInt32) }

func validatePodSecurity(at check.Field, spec *corev1.PodSpec) {
	if !ptr.Deref(spec.HostUsers, true) {
		const why = "may not be set when `hostUsers` is false"
		at.Child("hostNetwork").ForbidIf(spec.HostNetwork && !at.Enabled(features.UserNamespacesHostNetworkSupport), why)
		at.Child("HostPID").ForbidIf(spec.HostPID, why)
		at.Child("HostIPC").ForbidIf(spec.HostIPC, why)
		for at, c := range containersAt(at, spec) {
			at.Child("volumeDevices").ForbidIf(len(c.VolumeDevices) > 0 && at.Enabled(features.UserNamespacesForbidDevices), why)
		}
	}
	at, sc := at.Child("securityContext"), spec.SecurityContext
	at.Child("shareProcessNamespace").Must(!spec.HostPID || !ptr.Deref(spec.ShareProcessNamespace, false),
		true, "may not be set together with hostPID")
	validateID(at.Child("fsGroup"), sc.FSGroup)
	validateID(at.Child("runAsUser"), sc.RunAsUser)
	validateID(at.Child("runAsGroup"), sc.RunAsGroup)
	for at, group := range check.Each(at.Child("supplementalGroups"), sc.SupplementalGroups) {
		validateID(at, &group)
	}
	validateSysctls(at.Child("sysctls"), spec)
	check.OneOfIfSet(at.Child("fsGroupChangePolicy"), sc.FSGroupChangePolicy,
		corev1.FSGroupChangeAlways, corev1.FSGroupChangeOnRootMismatch)
	check.OneOfIfSet(at.Child("supplementalGroupsPolicy"), sc.SupplementalGroupsPolicy,
		corev1.SupplementalGroupsPolicyMerge, corev1.SupplementalGroupsPolicyStrict)
	relabelling := []corev1.PodSELinuxChangePolicy{corev1.SELinuxChangePolicyRecursive}
	if at.Enabled(features.SELinuxMount) {
		relabelling = append(relabelling, corev1.SELinuxChangePolicyMountOption)
	}
	check.OneOfIfSet(at.Child("seLinuxChangePolicy"), sc.SELinuxChangePolicy, relabelling...)
	check.IfSet(at.Child("seccompProfile"), sc.SeccompProfile, validateSeccomp)
	check.IfSet(at.Child("appArmorProfile"), sc.AppArmorProfile, validateAppArmor)
	check.IfSet(at.Child("windowsOptions"), sc.WindowsOptions, validateWindowsOptions)
}

func validateSysctls(at check.Field, spec *corev1.PodSpec) {
	names := check.Unique[string]{}
	for at, sysctl := range check.Each(at, spec.SecurityContext.Sysctls) {
		at, name := at.Child("name"), sysctl.Name
		if !at.Need(name) ||
			!at.Must(len(name) <= 253 && sysctlName.MatchString(name), name, "must be the name of a kernel parameter") {
			continue
		}
		names.Add(at, name)
		dotted := strings.ReplaceAll(name, "/", ".")
		at.Must(!spec.HostNetwork || !strings.HasPrefix(dotted, "net."), name, "may not be set when `hostNetwork` is true")
		ipc := slices.ContainsFunc([]string{"kernel.sem", "kernel.shm", "kernel.msg", "fs.mqueue."}, func(prefix string) bool {
			return strings.HasPrefix(dotted, prefix)
		})
		at.Must(!spec.HostIPC || !ipc, name, "may not be set when `hostIPC` is true")
	}
}

func (s scope) validateContainerSecurity(at check.Field, sc *corev1.SecurityContext) {
	validateID(at.Child("runAsUser"), sc.RunAsUser)
	validateID(at.Child("runAsGroup"), sc.RunAsGroup)
	check.OneOfIfSet(at.Child("procMount"), sc.ProcMount, corev1.DefaultProcMount, corev1.UnmaskedProcMount)
	at.Child("procMount").Must(ptr.Deref(sc.ProcMount, "") != corev1.UnmaskedProcMount || !ptr.Deref(s.spec.HostUsers, true),
		sc.ProcMount, "needs `hostUsers` to be false")
	if !ptr.Deref(sc.AllowPrivilegeEscalation, true) {
		admin := sc.Capabilities != nil && slices.Contains(sc.Capabilities.Add, "CAP_SYS_ADMIN")
		at.Must(!admin && !ptr.Deref(sc.Privileged, false), sc,
			"`allowPrivilegeEscalation` cannot be false with `privileged` or CAP_SYS_ADMIN")
	}
	check.IfSet(at.Child("seccompProfile"), sc.SeccompProfile, validateSeccomp)
	check.IfSet(at.Child("appArmorProfile"), sc.AppArmorProfile, validateAppArmor)
	check.IfSet(at.Child("windowsOptions"), sc.WindowsOptions, validateWindowsOptions)
}

func validateSeccomp(at check.Field, p *corev1.SeccompProfile) {
	check.NeedOneOf(at.Child("type"), p.Type, corev1.SeccompProfileTypeLocalhost,
		corev1.SeccompProfileTypeRuntimeDefault, corev1.SeccompProfileTypeUnconfined)
	if at := at.Child("localhostProfile"); p.Type != corev1.SeccompProfileTypeLocalhost {
		at.Must(p.LocalhostProfile == nil, p.LocalhostProfile, "may be set only for type Localhost")
	} else if at.Require(p.LocalhostProfile != nil) {
		at.Is(*p.LocalhostProfile, check.RelativePath)
	}
}

func validateAppArmor(at check.Field, p *corev1.AppArmorProfile) {
	if !check.NeedOneOf(at.Child("type"), p.Type, corev1.AppArmorProfileTypeLocalhost,
		corev1.AppArmorProfileTypeRuntimeDefault, corev1.AppArmorProfileTypeUnconfined) {
		return
	}
	if at := at.Child("localhostProfile"); p.Type != corev1.AppArmorProfileTypeLocalhost {
		at.Must(p.LocalhostProfile == nil, p.LocalhostProfile, "may be set only for type Localhost")
	} else if at.Need(ptr.Deref(p.LocalhostProfile, ""), check.Trimmed) {
		at.MaxBytes(len(*p.LocalhostProfile), 4095)
	}
}
