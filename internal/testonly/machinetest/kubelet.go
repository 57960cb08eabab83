//go:build linux

package machinetest

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// kubeletConfig keeps the kubelet from changing the real machine, and has it delegate authentication to the cluster. It
// is in block style, because the kubelet would read a file that began with a brace as JSON.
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

// Kubelet writes the configuration for upstream's kubelet, and returns its command line. The kubelet joins with the
// token in join.yaml, and writes kubelet.conf. authority is the cluster's CA, in PEM.
func (m *Machine) Kubelet(authority []byte) ([]string, error) {
	args := []string{
		"kubelet", "--config", "kubelet.yaml", "--bootstrap-kubeconfig", "join.yaml",
		"--kubeconfig", "kubelet.conf", "--node-ip", m.IP,
	}
	return args, errors.Join(m.Write("ca.crt", authority), m.Write("kubelet.yaml", fmt.Appendf(nil, kubeletConfig, m.Cgroup)))
}

// KubeProxy returns the command line of upstream's kube-proxy, with the kubelet's credentials. It also writes a CNI
// configuration like the agent's for the kubelet's Pods.
func (m *Machine) KubeProxy(podRange string) ([]string, error) {
	args := []string{
		"kube-proxy", "--kubeconfig", "kubelet.conf", "--proxy-mode", "nftables", "--cluster-cidr", podRange,
		"--conntrack-max-per-core", "0", "--oom-score-adj", "0",
	}
	return args, m.Write("cni/10-pods.conflist", fmt.Appendf(nil, kubeletNetwork, podRange))
}

// Write makes a file in the machine's folder.
func (m *Machine) Write(name string, content []byte) error {
	return os.WriteFile(filepath.Join(m.Dir, name), content, 0o600)
}
