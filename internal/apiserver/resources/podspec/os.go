package podspec

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

var (
	netBIOSDomain = regexp.MustCompile(`^[^\\/:*?"<>|.][^\\/:*?"<>|]{0,14}$`)
	dnsDomain     = regexp.MustCompile(
		`^[a-zA-Z0-9]([a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?(\.[a-zA-Z0-9]([a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?)*$`)
)

func isWindows(spec *corev1.PodSpec) bool { return spec.OS != nil && spec.OS.Name == corev1.Windows }

func validateOS(at check.Field, spec *corev1.PodSpec) {
	validateHostProcess(at, spec)
	if spec.OS == nil || !at.Child("os", "name").Need(string(spec.OS.Name)) ||
		!check.OneOf(at.Child("os"), spec.OS.Name, corev1.Linux, corev1.Windows) {
		return
	}
	if isWindows(spec) {
		forbidLinuxFields(at, spec)
		return
	}
	const why = "may not be set for a Linux Pod"
	at.Child("securityContext", "windowsOptions").ForbidIf(spec.SecurityContext.WindowsOptions != nil, why)
	for at, c := range containersAt(at, spec) {
		at.Child("securityContext", "windowsOptions").ForbidIf(
			c.SecurityContext != nil && c.SecurityContext.WindowsOptions != nil, why)
	}
}

func forbidLinuxFields(at check.Field, spec *corev1.PodSpec) {
	forbid := func(at check.Field, fields map[string]bool) {
		for _, name := range slices.Sorted(maps.Keys(fields)) {
			at.Child(name).ForbidIf(fields[name], "may not be set for a Windows Pod")
		}
	}
	forbid(at, map[string]bool{
		"hostUsers": spec.HostUsers != nil, "hostPID": spec.HostPID, "hostIPC": spec.HostIPC,
		"shareProcessNamespace": spec.ShareProcessNamespace != nil,
	})
	sc := spec.SecurityContext
	forbid(at.Child("securityContext"), map[string]bool{
		"appArmorProfile": sc.AppArmorProfile != nil, "seccompProfile": sc.SeccompProfile != nil, "sysctls": len(sc.Sysctls) > 0,
		"seLinuxOptions": sc.SELinuxOptions != nil, "seLinuxChangePolicy": sc.SELinuxChangePolicy != nil,
		"fsGroup": sc.FSGroup != nil, "fsGroupChangePolicy": sc.FSGroupChangePolicy != nil,
		"runAsUser": sc.RunAsUser != nil, "runAsGroup": sc.RunAsGroup != nil,
		"supplementalGroups": sc.SupplementalGroups != nil, "supplementalGroupsPolicy": sc.SupplementalGroupsPolicy != nil,
	})
	for at, c := range containersAt(at, spec) {
		if sc := c.SecurityContext; sc != nil {
			forbid(at.Child("securityContext"), map[string]bool{
				"appArmorProfile": sc.AppArmorProfile != nil, "seccompProfile": sc.SeccompProfile != nil,
				"seLinuxOptions": sc.SELinuxOptions != nil,
				"capabilities":   sc.Capabilities != nil, "privileged": sc.Privileged != nil,
				"allowPrivilegeEscalation": sc.AllowPrivilegeEscalation != nil,
				"readOnlyRootFilesystem":   sc.ReadOnlyRootFilesystem != nil, "procMount": sc.ProcMount != nil,
				"runAsUser": sc.RunAsUser != nil, "runAsGroup": sc.RunAsGroup != nil,
			})
		}
	}
}

// validateHostProcess requires that all containers or none are processes of a Windows host.
func validateHostProcess(at check.Field, spec *corev1.PodSpec) {
	setting := func(options *corev1.WindowsSecurityContextOptions) *bool {
		if options == nil {
			return nil
		}
		return options.HostProcess
	}
	ofPod := setting(spec.SecurityContext.WindowsOptions)
	some, all := false, true
	for at, c := range containersAt(at, spec) {
		var own *bool
		if c.SecurityContext != nil {
			own = setting(c.SecurityContext.WindowsOptions)
		}
		if own != nil && ofPod != nil {
			at.Child("securityContext", "windowsOptions", "hostProcess").Must(
				*own == *ofPod, *own, "must be the same as the Pod's")
		}
		onHost := ptr.Deref(cmp.Or(own, ofPod), false)
		some, all = some || onHost, all && onHost
	}
	if some {
		at.Must(all, "", "if one container is a hostProcess, all must be")
		at.Child("hostNetwork").Must(spec.HostNetwork, false, "must be true for hostProcess containers")
	}
}

func validateWindowsOptions(at check.Field, options *corev1.WindowsSecurityContextOptions) {
	if name := options.GMSACredentialSpecName; name != nil {
		at.Child("gmsaCredentialSpecName").Is(*name, check.DNSSubdomain)
	}
	if spec := options.GMSACredentialSpec; spec != nil {
		at.Child("gmsaCredentialSpec").Must(*spec != "" && len(*spec) <= 64<<10, "", "must have between 1 byte and 64 KiB")
	}
	if name := options.RunAsUserName; name != nil {
		at.Child("runAsUserName").Must(isWindowsUser(*name), *name, `must be a Windows user name, as in USER or DOMAIN\USER`)
	}
}

func isWindowsUser(name string) bool {
	domain, user, qualified := strings.Cut(name, `\`)
	if !qualified {
		user = name
	} else if len(domain) >= 256 || !netBIOSDomain.MatchString(domain) && !dnsDomain.MatchString(domain) {
		return false
	}
	return len(user) <= 104 && strings.Trim(user, ". ") != "" &&
		!strings.ContainsAny(user, `"/\:;|=,+*?<>@[]`) && !strings.ContainsFunc(name, unicode.IsControl)
}
