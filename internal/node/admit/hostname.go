package admit

import (
	"cmp"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"
)

// ClusterDomain is the DNS suffix of Services.
const ClusterDomain = "cluster.local"

// Hostnames returns the short name, and the full one if the Pod has a subdomain.
func Hostnames(pod *corev1.Pod) (short, full string) {
	if override := ptr.Deref(pod.Spec.HostnameOverride, ""); override != "" {
		return override, ""
	}
	short = cmp.Or(pod.Spec.Hostname, pod.Name)
	short = strings.TrimRight(short[:min(len(short), validation.DNS1123LabelMaxLength)], "-.")
	if pod.Spec.Subdomain != "" {
		full = strings.Join([]string{short, pod.Spec.Subdomain, pod.Namespace, "svc", ClusterDomain}, ".")
	}
	return short, full
}

// KernelHostname returns the name to give the sandbox, or "" if it shares the node's.
func KernelHostname(pod *corev1.Pod) (string, error) {
	const maxLength = 64
	switch short, full := Hostnames(pod); {
	case pod.Spec.HostNetwork:
		return "", nil
	case full == "" || !ptr.Deref(pod.Spec.SetHostnameAsFQDN, false):
		return short, nil
	case len(full) > maxLength:
		return "", fmt.Errorf("spec.setHostnameAsFQDN: %s is longer than the %d characters that a host name can have",
			full, maxLength)
	default:
		return full, nil
	}
}
