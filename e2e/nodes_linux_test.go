package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/node/registration"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
	"github.com/setpoint/setpoint/internal/testonly/machinetest"
)

func upstreamProgram(name string) string {
	return filepath.Join(os.Getenv("SETPOINT_TEST_NODES"), name)
}

// newControlPlane returns a machine with a cluster that other machines can reach.
func newControlPlane(t *testing.T, flags ...string) machine {
	t.Helper()
	m := newMachine(t, "one", 1)
	m.startAgent(append([]string{"up", "--runtime", "cri", "--listen", m.IP + ":6443"}, flags...)...)
	return m
}

// addMachine returns a second machine on the same network, with a bootstrap token in join.yaml.
func (m machine) addMachine() machine {
	m.t.Helper()
	guest := newMachine(m.t, "two", 2)
	must(m.t, m.Plug(guest.Machine))
	must(m.t, guest.Write("join.yaml", []byte(m.shell("setpoint token"))))
	return guest
}

func on(node string) func(*corev1.Pod) bool {
	return func(pod *corev1.Pod) bool { return pod.Spec.NodeName == node }
}

func TestNodeJoinsIsCutOffAndItsPodsMove(t *testing.T) {
	t.Parallel()
	one := newControlPlane(t, "--node-monitor-grace-period", "20s")
	two := one.addMachine()
	agent := two.startAgent("node", "--kubeconfig", "join.yaml")
	c := one.newNamespace(t)
	c.create(podOf("client", "nodeName: one", ""), serviceOf("web", "type: NodePort"),
		`{apiVersion: v1, kind: Secret, metadata: {name: theirs}}`)
	c.kubectl("cordon one")
	c.create(deploymentOf("web", 2,
		"tolerations: [{key: node.kubernetes.io/unreachable, effect: NoExecute, tolerationSeconds: 1}]", webServer))
	first := clustertest.AwaitCount(c, "app=web", 2, serving, on("two"))
	c.kubectl("uncordon one")
	c.awaitIn("client", "wget -qO- web | cut -c-4", "web-")
	expect(t, "the answer from the other node", c.in("client", "wget -qO- "+first[0].Status.PodIP+":8080"), first[0].Name)
	c.awaitIn(first[0].Name, "wget -qO- web | cut -c-4", "web-")
	c.awaitAnswer(clustertest.Get[*corev1.Service](c, "web").Spec.ClusterIP, "web-")
	nodePort := fmt.Sprintf("%s:%d", one.IP, clustertest.Get[*corev1.Service](c, "web").Spec.Ports[0].NodePort)
	testNamespace{c.API, two}.awaitAnswer(nodePort, "web-")
	clustertest.Edit(c, "web", func(s *corev1.Service) {
		s.Spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyLocal
	})
	until(t, "a node without a Pod refused a stranger", func(context.Context) bool {
		_, err := two.get(nodePort)
		return err != nil
	})
	refusal, _ := two.Shell(`pem=/var/lib/setpoint/node/node.pem
		setpoint kubectl --server "https://$1:6443" --insecure-skip-tls-verify --client-certificate $pem `+
		`--client-key $pem --namespace "$2" get secret theirs`, one.IP, c.Namespace)
	expectText(t, "another's Secret", refusal, "no relationship found between node 'two' and this object")

	// The node has its certificate now, so it must restart without the token.
	c.kubectl("delete secrets --namespace kube-system --field-selector type=bootstrap.kubernetes.io/token")
	two.signal(agent, syscall.SIGKILL)
	two.startAgent("node", "--kubeconfig", "join.yaml")
	expect(t, "restarts",
		c.in(first[0].Name, "ls /tmp")+fmt.Sprint(c.ready(first[0].Name).Status.ContainerStatuses[0].RestartCount), "www0")

	one.shell("ip link set to-two down")
	// While it is cut off, it still restarts containers and repairs its rules.
	two.shell(`nft flush ruleset; ctr --namespace k8s.io tasks kill --signal KILL "$1"`,
		runtimeID(first[0].Status.ContainerStatuses[0]))
	clustertest.AwaitList(c, "app=web", func(pods []*corev1.Pod) bool {
		return len(slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool {
			return !serving(pod) || !on("one")(pod)
		})) == 2
	})
	c.awaitIn("client", "for i in $(seq 10); do timeout 2 wget -qO- web; done | wc -l", "10")
	testNamespace{c.API, two}.awaitAnswer(clustertest.Get[*corev1.Service](c, "web").Spec.ClusterIP, first[0].Name)

	one.shell("ip link set to-two up")
	clustertest.Await(c, "two", registration.IsReady)
	clustertest.AwaitCount(c, "app=web", 2, on("one"))
	two.awaitNoTraceOf(first[0])
}

func TestNodeWithATakenNameOrANewPodCIDR(t *testing.T) {
	t.Parallel()
	one := newControlPlane(t)
	two := one.addMachine()
	refusal, _ := two.Shell(`setpoint node --kubeconfig join.yaml --cgroup-root "$1" --node-name one`, two.Cgroup)
	expectText(t, "a second machine of one name", refusal, "its name is taken by the machine at "+one.IP)
	two.shell("setpoint node reset")

	agent := two.startAgent("node", "--kubeconfig", "join.yaml")
	c := one.newNamespace(t)
	c.create(`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data},
	  spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`,
		podOf("db", "nodeSelector: {kubernetes.io/hostname: two}, volumes: [{name: v, persistentVolumeClaim: "+
			"{claimName: data}}]", webServer+", volumeMounts: [{name: v, mountPath: /v}]"))
	first := c.ready("db")
	two.signal(agent, syscall.SIGINT)
	c.kubectl("delete node two")
	c.create(`{apiVersion: v1, kind: Node, metadata: {name: two}, spec: {podCIDR: 10.63.0.0/24}}`)
	agent = two.startAgent("node", "--kubeconfig", "join.yaml")
	moved := clustertest.Await(c, "db", func(pod *corev1.Pod) bool {
		return serving(pod) && pod.Status.PodIP != first.Status.PodIP
	})
	c.awaitAnswer(moved.Status.PodIP+":8080", "db")

	two.signal(agent, syscall.SIGINT)
	refusal, _ = two.Shell(`setpoint node --kubeconfig join.yaml --cgroup-root "$1" --node-name three`, two.Cgroup)
	expectText(t, "another name", refusal, "was set up as the node two")
	expectText(t, "reset", two.shell("setpoint node reset"), "claims (1)")
	two.startAgent("node", "--kubeconfig", "join.yaml")
	until(t, "the loss was told", func(context.Context) bool {
		return strings.Contains(strings.Join(c.Events("db"), "\n"), "the data of the claim data is not on this node")
	})
	c.kubectl("delete pod/db node/two")
}

func TestNodeCanBeUpstreamsKubelet(t *testing.T) {
	t.Parallel()
	one := newControlPlane(t)
	two := one.addMachine()
	kubelet, err := two.Kubelet(one.config().CAData)
	must(t, err)
	two.start(kubelet...)
	c := one.newNamespace(t)
	podRange := clustertest.Await(c, "two", func(node *corev1.Node) bool { return node.Spec.PodCIDR != "" }).Spec.PodCIDR
	proxy, err := two.KubeProxy(podRange)
	must(t, err)
	two.start(proxy...)
	two.shell(`ip route add "$1" via "$2"`, clustertest.Get[*corev1.Node](c, "one").Spec.PodCIDR, one.IP)

	c.create(`{apiVersion: v1, kind: Secret, metadata: {name: key}, stringData: {k: sesame}}`,
		podOf("ours", "nodeName: one", webServer), serviceOf("ours", ""), serviceOf("guest", ""),
		podOf("guest", "nodeSelector: {kubernetes.io/hostname: two}, volumes: [{name: s, secret: {secretName: key}}]",
			strings.Replace(webServer, "mkdir", "cat /s/k; echo; mkdir", 1)+", volumeMounts: [{name: s, mountPath: /s}]"))
	c.ready("guest")
	expect(t, "the log", c.kubectl("logs guest"), "sesame")
	expectStreams(t, c, "guest")
	c.awaitIn("ours", "wget -qO- guest", "guest")
	c.awaitIn("guest", "timeout 2 wget -qO- "+clustertest.Get[*corev1.Service](c, "ours").Spec.ClusterIP, "ours")
	until(t, "the kubelet told of its usage", func(context.Context) bool {
		_, err := c.tryKubectl("top node two")
		return err == nil
	})
	c.kubectl("delete pod guest")
}

// inventory lists all that an agent could leave on a machine.
const inventory = `ctr --namespace k8s.io containers list --quiet; nft list ruleset; ip -brief -4 address; ip route; ` +
	`ls cni /var/lib/setpoint 2>/dev/null | grep -v : || true
	grep /var/lib/setpoint /proc/mounts || true; find /sys/fs/cgroup/*"$1" "/sys/fs/cgroup$1" -name setpoint 2>/dev/null || true`

func TestNodeAdoptsWhatRunsAndResetRemovesIt(t *testing.T) {
	t.Parallel()
	m := newMachine(t, "solo", 1)
	m.shell(`ctr --namespace k8s.io images pull --plain-http "$1"; ctr --namespace k8s.io containers create "$1" strangers
		nft add table ip strangers; ip route add 192.0.2.0/24 dev lan; mkdir data; echo precious >data/file`,
		machinetest.Image)
	before := m.shell(inventory, m.Cgroup)
	up := m.startAgent("up", "--runtime", "cri")
	c := m.newNamespace(t)
	c.create(podOf("stays", "volumes: [{name: v, hostPath: {path: "+m.Dir+"}}]",
		webServer+", volumeMounts: [{name: v, mountPath: /v, subPath: data}]"),
		serviceOf("stays", ""), podOf("goes", "", ""), podOf("done", "restartPolicy: Never", "command: [echo, once]"))
	stays, goes, clusterIP := c.ready("stays"), c.ready("goes"), clustertest.Get[*corev1.Service](c, "stays").Spec.ClusterIP
	c.finished("done")
	c.awaitAnswer(clusterIP, "stays")
	m.shell("mkdir data/disk; mount -t tmpfs tmpfs data/disk; echo also >data/disk/file")
	refusal, _ := m.Shell("setpoint node reset")
	expectText(t, "a reset beside the agent", refusal, "stop it first")

	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGINT} {
		m.signal(up, signal)
		answer, err := m.get(clusterIP)
		must(t, err)
		expect(t, "the answer without an agent", answer, "stays")
		up = m.startAgent("up", "--runtime", "cri")
		c.awaitIn("stays", "wget -qO- stays."+c.Namespace, "stays")
	}
	expect(t, "the Pod's events", strings.Contains(strings.Join(c.Events("stays"), "\n"), "NodeNotReady"), false)
	m.shell(`kill "$(cat containerd.pid)"`)
	clustertest.Await(c, "solo", func(node *corev1.Node) bool { return !registration.IsReady(node) })
	m.start("containerd", "--config", "containerd.toml")
	clustertest.Await(c, "solo", registration.IsReady)
	expect(t, "the container", c.ready("stays").Status.ContainerStatuses[0].ContainerID,
		stays.Status.ContainerStatuses[0].ContainerID)
	expect(t, "the log of a finished Pod", c.kubectl("logs done"), "once")

	// A Pod goes while no agent runs.
	m.signal(up, syscall.SIGKILL)
	up = m.start("setpoint", "up", "--runtime", "simulated", "--nodes", "0")
	must(t, up.await(readyMessage))
	c.Delete(goes, *metav1.NewDeleteOptions(0))
	m.signal(up, syscall.SIGINT)
	up = m.startAgent("up", "--runtime", "cri")
	m.awaitNoTraceOf(goes)
	expect(t, "the container", c.ready("stays").Status.ContainerStatuses[0].ContainerID,
		stays.Status.ContainerStatuses[0].ContainerID)

	expect(t, "the exit code", m.signal(up, syscall.SIGINT), 0)
	expectText(t, "reset", m.shell("setpoint node reset"), "Removed", "(2)")
	expect(t, "the machine", m.shell(inventory, m.Cgroup), before)
	expect(t, "the machine's files below a subPath", m.shell("cat data/file data/disk/file"), "precious\nalso")
	expectText(t, "a second reset", m.shell("setpoint node reset"), "nothing to remove")
	// For the test's own clean-up.
	must(t, m.start("setpoint", "up", "--runtime", "simulated", "--nodes", "0").await(readyMessage))
}

func TestNodeSaysWhatTheMachineLacks(t *testing.T) {
	t.Parallel()
	m := newMachine(t, "solo", 1)
	const up = "setpoint up --runtime cri"
	before := m.shell(inventory, m.Cgroup)
	for _, test := range [][2]string{
		{"setpriv --bounding-set -net_admin " + up, "needs the capabilities SYS_ADMIN and NET_ADMIN"},
		{"unshare --user --map-user 1000 " + up, "needs root: use sudo"},
		{"unshare --mount sh -c 'mount -t tmpfs tmpfs /run; " + up + "'", "install and start containerd or CRI-O"},
		{up + " --container-runtime-endpoint /run/nobody.sock", "no container runtime answers at /run/nobody.sock"},
		{
			"unshare --mount sh -c 'mount -t tmpfs tmpfs /usr/lib/cni; " + up + "'",
			"ptp, host-local, loopback are not in /usr/lib/cni, where containerd looks for them: install",
		},
		{"PATH=" + binFolder + " " + up, "install the package nftables"},
		{up + " --node-dir .", "has files that are not a node's"},
		{up + " --node-name Not_A_Name", "--node-name"},
	} {
		output, err := m.Shell(test[0])
		if err == nil || strings.Contains(output, "\n") || !strings.Contains(output, test[1]) {
			t.Errorf("%s: got %q, want one line with %q", test[0], output, test[1])
		}
	}
	expect(t, "the machine", m.shell(inventory+"; ls .local 2>/dev/null || true", m.Cgroup), before)
}
