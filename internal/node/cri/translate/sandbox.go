package translate

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/node/admit"
	"github.com/setpoint/setpoint/internal/node/podstatus"
)

// Sandbox returns the configuration of a Pod's sandbox. The resolver is the machine's own.
func (m Machine) Sandbox(
	pod *corev1.Pod, attempt int32, logDir string, resolver Resolver,
) (*runtimeapi.PodSandboxConfig, error) {
	hostname, err := admit.KernelHostname(pod)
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

// Hosts returns a Pod's /etc/hosts. With hostNetwork it begins with the content of the machine's file.
func Hosts(pod *corev1.Pod, podIP string, machine []byte) []byte {
	text := []byte("# Written by Setpoint's node agent.\n")
	if pod.Spec.HostNetwork {
		text = append(append(text, machine...), '\n')
	} else {
		short, full := admit.Hostnames(pod)
		text = append(text, "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n"...)
		text = fmt.Appendf(text, "%s\t%s\n", podIP, strings.TrimSpace(full+"\t"+short))
	}
	for _, alias := range pod.Spec.HostAliases {
		text = fmt.Appendf(text, "%s\t%s\n", alias.IP, strings.Join(alias.Hostnames, "\t"))
	}
	return text
}
