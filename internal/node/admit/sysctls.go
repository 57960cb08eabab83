package admit

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/pod-security-admission/policy"

	"github.com/setpoint/setpoint/internal/node/podstatus"
)

func checkSysctls(pod *corev1.Pod, unsafeAllowed []string) *podstatus.Failure {
	if pod.Spec.SecurityContext == nil {
		return nil
	}
	for _, sysctl := range pod.Spec.SecurityContext.Sysctls {
		name := strings.ReplaceAll(sysctl.Name, "/", ".")
		allowed := slices.ContainsFunc(unsafeAllowed, func(pattern string) bool {
			prefix, open := strings.CutSuffix(pattern, "*")
			return name == pattern || open && strings.HasPrefix(name, prefix)
		})
		if !allowed && !isSafeSysctl(name) {
			return rejected("SysctlForbidden", fmt.Sprintf("forbidden sysctl: %q not allowlisted", sysctl.Name))
		}
	}
	return nil
}

// isSafeSysctl reports whether a sysctl cannot affect other Pods. It asks the newest check of Pod Security admission,
// so that the node never refuses what that allows.
func isSafeSysctl(name string) bool {
	checks := policy.CheckSysctls().Versions
	spec := &corev1.PodSpec{SecurityContext: &corev1.PodSecurityContext{Sysctls: []corev1.Sysctl{{Name: name}}}}
	return checks[len(checks)-1].CheckPod(&metav1.ObjectMeta{}, spec).Allowed
}
