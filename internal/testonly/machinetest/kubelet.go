//go:build linux

package machinetest

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// kubeletConfig has the kubelet leave the real machine alone, and ask the cluster about its callers. A file that began
// with a brace would be read as JSON.
const kubeletConfig = `apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: cgroupfs
cgroupRoot: %s
protectKernelDefaults: true
oomScoreAdj: 0
failSwapOn: false
volumePluginDir: /var/lib/kubelet/volume-plugins
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi}
authentication: {x509: {clientCAFile: ca.crt}}
`

const kubeletNetwork = `{"cniVersion": "0.4.0", "name": "pods", "plugins": [
  {"type": "ptp", "ipam": {"type": "host-local", "ranges": [[{"subnet": %q}]], "routes": [{"dst": "0.0.0.0/0"}]}}]}`

// Kubelet returns the command line of upstream's, which joins with the token in join.yaml and writes kubelet.conf.
// The authority is the cluster's, in PEM.
func (m *Machine) Kubelet(authority []byte) ([]string, error) {
	return []string{"kubelet", "--config", "kubelet.yaml", "--bootstrap-kubeconfig", "join.yaml", "--kubeconfig", "kubelet.conf", "--node-ip", m.IP},
		errors.Join(m.Write("ca.crt", authority), m.Write("kubelet.yaml", fmt.Appendf(nil, kubeletConfig, m.Cgroup)))
}

// KubeProxy returns the command line of upstream's, with the kubelet's credentials. It also gives the kubelet's Pods
// their range, in a network like the agent's.
func (m *Machine) KubeProxy(podRange string) ([]string, error) {
	return []string{"kube-proxy", "--kubeconfig", "kubelet.conf", "--proxy-mode", "nftables", "--cluster-cidr", podRange, "--conntrack-max-per-core", "0", "--oom-score-adj", "0"},
		m.Write("cni/10-pods.conflist", fmt.Appendf(nil, kubeletNetwork, podRange))
}

// Write makes a file in the machine's folder.
func (m *Machine) Write(name string, content []byte) error {
	return os.WriteFile(filepath.Join(m.Dir, name), content, 0o600)
}
