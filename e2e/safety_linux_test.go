package e2e

import (
	"fmt"
	"regexp"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/internal/node/registration"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
	"github.com/setpoint/setpoint/internal/testonly/machinetest"
)

// expectRefusal runs an agent that must exit because the cluster is not its own.
func (m machine) expectRefusal(what string, args ...string) {
	m.t.Helper()
	p := m.start(append([]string{"setpoint"}, append(args, "--cgroup-root", m.Cgroup)...)...)
	code, err := p.exitCode(patience)
	must(m.t, err)
	expect(m.t, what+": the exit code", code, 1)
	expectText(m.t, what, p.stderr.String(), "node of another cluster", "setpoint node reset")
}

// toFormat1 makes the node's folder one that has recorded no cluster.
const toFormat1 = `sed -i 's/"format":2/"format":1/; s/,"cluster":{[^}]*}//' /var/lib/setpoint/node/node.json`

func TestNodeRefusesAnotherCluster(t *testing.T) {
	t.Parallel()
	m := newMachine(t, "solo", 1)
	up := m.startAgent("up", "--runtime", "cri")
	c := m.newNamespace(t)
	c.create(podOf("db", "volumes: [{name: v, emptyDir: {}}]", "volumeMounts: [{name: v, mountPath: /v}]"))
	container := c.ready("db").Status.ContainerStatuses[0].ContainerID
	c.in("db", "echo precious >/v/file")
	m.shell("setpoint backup cluster.tar")
	m.signal(up, syscall.SIGINT)

	for _, format := range []string{"2", "1"} {
		if format == "1" {
			m.shell(toFormat1)
		}
		const state = inventory + "; cat /var/lib/setpoint/node/node.json /var/lib/setpoint/node/pods/*/volumes/v/file"
		before := m.shell(state, m.Cgroup)
		expectText(t, "the folder", before, `"format":`+format, "precious")
		m.expectRefusal("in memory", "up", "--runtime", "cri", "--in-memory")
		m.expectRefusal("another folder", "up", "--runtime", "cri", "--data-dir", "other")
		m.shell("test ! -e other")
		expect(t, "the machine", m.shell(state, m.Cgroup), before)
	}

	m.shell("setpoint restore cluster.tar --data-dir restored")
	for _, flags := range [][]string{{"--data-dir", "restored"}, nil} {
		up = m.startAgent(append([]string{"up", "--runtime", "cri"}, flags...)...)
		if flags != nil {
			m.signal(up, syscall.SIGINT)
		}
	}
	c.awaitIn("db", "cat /v/file", "precious")
	expect(t, "the container", c.ready("db").Status.ContainerStatuses[0].ContainerID, container)

	m.signal(up, syscall.SIGINT)
	m.shell("setpoint node reset --keep-volumes")
	m.signal(m.startAgent("up", "--runtime", "cri", "--in-memory"), syscall.SIGINT)
	// For the test's own clean-up.
	must(t, m.start("setpoint", "up", "--runtime", "simulated", "--nodes", "0").await(readyMessage))
}

func TestNodeKeepsItsCertificateFromAnotherClustersToken(t *testing.T) {
	t.Parallel()
	m := newMachine(t, "solo", 1)
	for _, name := range []string{"ours", "theirs"} {
		must(t, m.start("setpoint", "up", "--nodes", "0", "--data-dir", name).await(readyMessage))
		m.shell(`setpoint token --kubeconfig "$1/kubeconfig" >"$1.yaml"`, name)
	}
	m.signal(m.startAgent("node", "--kubeconfig", "ours.yaml"), syscall.SIGINT)
	certificate := m.shell("sha256sum /var/lib/setpoint/node/node.pem")
	m.expectRefusal("format 2", "node", "--kubeconfig", "theirs.yaml")
	m.shell(toFormat1)
	m.expectRefusal("format 1", "node", "--kubeconfig", "theirs.yaml")
	expect(t, "the other cluster", m.shell("setpoint kubectl --kubeconfig theirs/kubeconfig get nodes,csr -o name"), "")
	m.startAgent("node", "--kubeconfig", "ours.yaml")
	expect(t, "the certificate", m.shell("sha256sum /var/lib/setpoint/node/node.pem"), certificate)
}

func TestNodeKeepsPrivateImagesAndTheirSecretsPrivate(t *testing.T) {
	t.Parallel()
	m := newMachine(t, "solo", 1)
	m.shell(`ctr --namespace k8s.io images pull --plain-http "$1"; `+
		`ctr --namespace k8s.io images tag "$1" example.test/by-hand:1`, machinetest.Image)
	up := m.startAgent("up", "--runtime", "cri")
	owner, stranger := m.newNamespace(t), m.newNamespace(t)
	// docker login writes a user name with no password beside an identity token.
	logins := fmt.Sprintf(`{"auths": {"localhost:5000/private": {"username": %q, "password": %q},
	  "127.0.0.1:5000": {"username": %[1]q, "password": %[2]q},
	  "localhost:5000/token": {"auth": "bm9ib2R5Og==", "identitytoken": %q}}}`, machinetest.User, machinetest.Password,
		machinetest.IdentityToken)
	owner.kubectl(`create secret generic login --type kubernetes.io/dockerconfigjson --from-literal ".dockerconfigjson=$1"`, logins)
	const login = "imagePullSecrets: [{name: login}]"
	for name, image := range map[string]string{
		"private": machinetest.PrivateImage, "mirrored": machinetest.MirroredImage, "token": machinetest.TokenImage,
	} {
		owner.create(withImage(name, image, login, ""))
		owner.ready(name)
	}
	if all, withCredentials := m.MirrorRequests(); all == 0 || withCredentials > 0 {
		t.Errorf("of the mirror's %d requests, %d had credentials", all, withCredentials)
	}

	m.signal(up, syscall.SIGKILL)
	up = m.startAgent("up", "--runtime", "cri")
	id := regexp.MustCompile(`sha256:\w+`).FindString(m.shell(`cat /var/lib/setpoint/node/images.json`))
	const never = "imagePullPolicy: Never"
	owner.create(withImage("again", machinetest.PrivateImage, login, never))
	stranger.create(withImage("by-name", machinetest.PrivateImage, "", ""),
		withImage("never", machinetest.PrivateImage, "", never),
		withImage("by-id", id, "", never), withImage("by-hand", "example.test/by-hand:1", "", never))
	owner.ready("again")
	stranger.ready("by-hand")
	stranger.awaitMain("by-name", waitsFor("ImagePullBackOff"))
	stranger.awaitMain("never", waitsFor("ErrImageNeverPull"))
	stranger.awaitMain("by-id", waitsFor("ErrImageNeverPull"))

	m.signal(up, syscall.SIGINT)
	m.shell("setpoint node reset")
	left := m.shell("ctr --namespace k8s.io images list --quiet; ls /var/lib/setpoint")
	if !strings.Contains(left, "by-hand") || regexp.MustCompile(`private|mirrored|token|node`).MatchString(left) {
		t.Errorf("a reset has left\n%s", left)
	}
	// For the test's own clean-up.
	must(t, m.start("setpoint", "up", "--runtime", "simulated", "--nodes", "0").await(readyMessage))
}

func TestNodeDefersOnlyToTheCNIThatTheRuntimeUses(t *testing.T) {
	t.Parallel()
	m := newMachine(t, "solo", 1)
	other := []byte(`{"cniVersion": "0.4.0", "name": "other", "plugins": [{"type": "ptp",
	  "ipam": {"type": "host-local", "subnet": "10.4.0.0/24"}}]}`)
	must(t, m.Write("cni/nerdctl-bridge.conflist", other))
	up := m.startAgent("up", "--runtime", "cri")
	c := m.newNamespace(t)
	podRange := clustertest.Get[*corev1.Node](c, "solo").Spec.PodCIDR
	c.create(podOf("ours", "", ""))
	expectText(t, "the address", c.ready("ours").Status.PodIP, strings.TrimSuffix(podRange, "0/24"))
	expectText(t, "the rules", m.shell("nft list table ip setpoint"), podRange)

	must(t, m.Write("cni/10-other.conflist", other))
	c.create(serviceOf("any", "")) // any change makes the agent sync the network
	must(t, up.awaitIn(&up.stderr, regexp.MustCompile(`not Setpoint's.*10-other.conflist`)))
	c.create(podOf("theirs", "", ""))
	expectText(t, "the address", c.ready("theirs").Status.PodIP, "10.4.0.")
}

func TestNodeSurvivesAPolicyThatRefusesIt(t *testing.T) {
	t.Parallel()
	m := newMachine(t, "solo", 1)
	up := m.startAgent("up", "--runtime", "cri")
	c := m.newNamespace(t)
	refuse := func(group, resource string) {
		c.create(fmt.Sprintf(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy,
		  metadata: {name: %s}, spec: {validations: [{expression: "object.metadata.name != 'solo'"}],
		  matchConstraints: {resourceRules: [{apiGroups: [%q], apiVersions: [v1], operations: [CREATE, UPDATE],
		  resources: [%[1]s]}]}}}`, resource, group),
			fmt.Sprintf(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: %s},
		  spec: {policyName: %[1]s, validationActions: [Deny]}}`, resource))
	}
	heartbeat := func(node *corev1.Node) int64 {
		return registration.Condition(&node.Status, corev1.NodeReady).LastHeartbeatTime.Unix()
	}
	first := heartbeat(clustertest.Get[*corev1.Node](c, "solo"))
	refuse("coordination.k8s.io", "leases")
	must(t, up.awaitIn(&up.stderr, regexp.MustCompile(`Cannot renew the node's Lease`)))
	clustertest.Await(c, "solo", func(node *corev1.Node) bool { return heartbeat(node) > first })

	refuse("", "nodes")
	c.kubectl("delete node solo")
	m.signal(up, syscall.SIGINT)
	up = m.start("setpoint", "up", "--runtime", "cri", "--cgroup-root", m.Cgroup)
	must(t, up.awaitIn(&up.stderr, regexp.MustCompile(`Waiting for the API server.*denied request`)))
	c.kubectl("patch validatingadmissionpolicybinding nodes --patch \"$1\"", `{"spec": {"validationActions": ["Audit"]}}`)
	must(t, up.await(agentReady))
}
