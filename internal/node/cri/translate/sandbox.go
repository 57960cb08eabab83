package translate

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/node/admit"
	"github.com/setpoint/setpoint/internal/node/podstatus"
)

// Sandbox returns the configuration of a Pod's sandbox. The resolver is the machine's own.
func (m Machine) Sandbox(
	pod *corev1.Pod, attempt int32, logDir string, resolver Resolver,
) (*runtimeapi.PodSandboxConfig, error) {
	hostname, err := kernelHostname(pod)
	if err != nil {
		return nil, err
	}
	security := ptr.Deref(pod.Spec.SecurityContext, corev1.PodSecurityContext{})
	config := &runtimeapi.PodSandboxConfig{
		Metadata: &runtimeapi.PodSandboxMetadata{
			Name: pod.Name, Namespace: pod.Namespace, Uid: string(pod.UID), Attempt: uint32(attempt),
		},
		Hostname: hostname, LogDirectory: logDir, DnsConfig: m.resolverOf(pod, resolver),
		Labels: map[string]string{}, Annotations: pod.Annotations,
		Linux: &runtimeapi.LinuxPodSandboxConfig{
			CgroupParent: m.CgroupParent, Sysctls: map[string]string{},
			SecurityContext: &runtimeapi.LinuxSandboxSecurityContext{
				NamespaceOptions:         namespaces(pod),
				SelinuxOptions:           seLinux(security.SELinuxOptions),
				RunAsUser:                number(security.RunAsUser),
				SupplementalGroups:       groups(&security),
				SupplementalGroupsPolicy: groupsPolicy(&security),
				Seccomp:                  &runtimeapi.SecurityProfile{ProfileType: runtimeapi.SecurityProfile_RuntimeDefault},
				// Ephemeral containers count too, because the runtime checks each new container against the sandbox
				// configuration that is passed with it.
				Privileged: slices.ContainsFunc(podstatus.AllContainers(pod), func(c podstatus.Container) bool {
					return c.Spec.SecurityContext != nil && ptr.Deref(c.Spec.SecurityContext.Privileged, false)
				}),
			},
		},
	}
	if security.RunAsUser != nil { // a runtime refuses a group without a user
		config.Linux.SecurityContext.RunAsGroup = number(security.RunAsGroup)
	}
	maps.Copy(config.Labels, pod.Labels)
	maps.Copy(config.Labels, m.labels(pod)) // last, so that a Pod's labels cannot override the agent's
	for _, sysctl := range security.Sysctls {
		config.Linux.Sysctls[strings.ReplaceAll(sysctl.Name, "/", ".")] = sysctl.Value
	}
	for _, port := range admit.HostPorts(pod) {
		config.PortMappings = append(config.PortMappings, &runtimeapi.PortMapping{
			Protocol:      runtimeapi.Protocol(runtimeapi.Protocol_value[string(port.Protocol)]),
			ContainerPort: port.ContainerPort,
			HostPort:      port.HostPort,
			HostIp:        port.HostIP,
		})
	}
	return config, nil
}

func namespaces(pod *corev1.Pod) *runtimeapi.NamespaceOption {
	options := &runtimeapi.NamespaceOption{Pid: runtimeapi.NamespaceMode_CONTAINER}
	if ptr.Deref(pod.Spec.ShareProcessNamespace, false) {
		options.Pid = runtimeapi.NamespaceMode_POD
	}
	if pod.Spec.HostPID {
		options.Pid = runtimeapi.NamespaceMode_NODE
	}
	if pod.Spec.HostNetwork {
		options.Network = runtimeapi.NamespaceMode_NODE
	}
	if pod.Spec.HostIPC {
		options.Ipc = runtimeapi.NamespaceMode_NODE
	}
	return options
}

// hostnames returns the short name, and the full one if the Pod has a subdomain.
func hostnames(pod *corev1.Pod) (short, full string) {
	short = cmp.Or(pod.Spec.Hostname, pod.Name)
	short = strings.TrimRight(short[:min(len(short), validation.DNS1123LabelMaxLength)], "-.")
	if pod.Spec.Subdomain != "" {
		full = strings.Join([]string{short, pod.Spec.Subdomain, pod.Namespace, "svc", ClusterDomain}, ".")
	}
	return short, full
}

func kernelHostname(pod *corev1.Pod) (string, error) {
	const maxLength = 64
	switch short, full := hostnames(pod); {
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

// Hosts returns a Pod's /etc/hosts. With hostNetwork it begins with the content of the machine's file.
func Hosts(pod *corev1.Pod, podIP string, machine []byte) []byte {
	text := []byte("# Written by Setpoint's node agent.\n")
	if pod.Spec.HostNetwork {
		text = append(append(text, machine...), '\n')
	} else {
		short, full := hostnames(pod)
		text = append(text, "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n"...)
		text = fmt.Appendf(text, "%s\t%s\n", podIP, strings.TrimSpace(full+"\t"+short))
	}
	for _, alias := range pod.Spec.HostAliases {
		text = fmt.Appendf(text, "%s\t%s\n", alias.IP, strings.Join(alias.Hostnames, "\t"))
	}
	return text
}
