package e2e

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
	"github.com/setpoint/setpoint/internal/testonly/machinetest"
)

var agentReady = regexp.MustCompile(`leaves its containers running`)

// A machine is a machinetest.Machine whose methods fail the test on an error.
type machine struct {
	*machinetest.Machine
	t *testing.T
}

// newMachine starts a machine with the address 10.200.0.N.
func newMachine(t *testing.T, name string, n int) machine {
	t.Helper()
	upstream := os.Getenv("SETPOINT_TEST_NODES")
	if upstream == "" {
		t.Skip("needs root and a container runtime: see docs/nodes.md")
	}
	dependOnBinary(t)
	m, err := machinetest.New(name, fmt.Sprintf("10.200.0.%d", n), binFolder, upstream)
	must(t, err)
	t.Cleanup(func() { must(t, m.Close()) })
	return machine{m, t}
}

func (m machine) shell(script string, args ...string) string {
	m.t.Helper()
	output, err := m.Shell(script, args...)
	must(m.t, err)
	return output
}

// start runs a program until the machine ends.
func (m machine) start(args ...string) *process {
	m.t.Helper()
	p, err := startProcess(m.Dir, m.Env, m.Args(args...)...)
	must(m.t, err)
	m.t.Cleanup(func() {
		log := p.stderr.String()
		if _, race, found := strings.Cut(log, "DATA RACE"); found { // with GOFLAGS=-race
			m.t.Errorf("%s has a data race:%.6000s", args[0], race)
		} else if m.t.Failed() && log != "" {
			m.t.Logf("%s on %s has logged:\n%s", args[0], m.Name, log[max(len(log)-6000, 0):])
		}
	})
	return p
}

// startAgent runs "setpoint up" or "setpoint node", and returns once the node is ready.
func (m machine) startAgent(args ...string) *process {
	m.t.Helper()
	p := m.start(append([]string{"setpoint"}, append(args, "--cgroup-root", m.Cgroup)...)...)
	must(m.t, p.await(agentReady))
	return p
}

// signal sends a signal to a program that start has run, and returns its exit code.
func (m machine) signal(p *process, signal syscall.Signal) int {
	m.t.Helper()
	pid, err := machinetest.ProgramOf(p.cmd)
	must(m.t, err)
	must(m.t, syscall.Kill(pid, signal))
	code, err := p.exitCode(patience)
	must(m.t, err)
	return code
}

// config returns the client configuration of the cluster that runs on the machine.
func (m machine) config() *rest.Config {
	m.t.Helper()
	config, err := clientcmd.BuildConfigFromFlags("", filepath.Join(m.Dir, ".local/state/setpoint/kubeconfig"))
	must(m.t, err)
	config.Dial = m.Dial
	return config
}

// get asks a web server from the machine.
func (m machine) get(address string) (string, error) {
	client := http.Client{Timeout: 3 * time.Second, Transport: &http.Transport{DialContext: m.Dial, DisableKeepAlives: true}}
	response, err := client.Get("http://" + address)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return strings.TrimSpace(string(body)), err
}

// A testNamespace is a test's own namespace in the cluster that runs on a machine.
type testNamespace struct {
	*clustertest.API
	machine
}

func (m machine) newNamespace(t *testing.T) testNamespace {
	t.Helper()
	m.t = t
	c := testNamespace{clustertest.Visit(t, m.config()), m}
	t.Cleanup(func() {
		if t.Failed() {
			state, _ := c.tryKubectl("get pods,events -o wide")
			t.Log(state)
		}
	})
	return c
}

// tryKubectl runs kubectl in the namespace. line is the rest of a shell command, and args are its $1, $2 and so on.
func (c testNamespace) tryKubectl(line string, args ...string) (string, error) {
	return c.Shell("setpoint kubectl --namespace "+c.Namespace+" "+line, args...)
}

func (c testNamespace) kubectl(line string, args ...string) string {
	c.t.Helper()
	output, err := c.tryKubectl(line, args...)
	must(c.t, err)
	return output
}

// in runs a script in a Pod's first container.
func (c testNamespace) in(pod, script string) string {
	c.t.Helper()
	return c.kubectl(`exec "$1" --container main -- sh -c "$2"`, pod, script)
}

// awaitIn repeats a script until it prints the text.
func (c testNamespace) awaitIn(pod, script, want string) {
	c.t.Helper()
	var got string
	defer func() {
		if got != want {
			c.t.Logf("it last printed %q", got)
		}
	}()
	until(c.t, fmt.Sprintf("%q printed %q", script, want), func(context.Context) bool {
		got, _ = c.tryKubectl(`exec "$1" --container main -- sh -c "$2"`, pod, script)
		return got == want
	})
}

// create creates objects from manifests in which $IMAGE stands for the machine's busybox image.
func (c testNamespace) create(manifests ...string) {
	c.t.Helper()
	for _, manifest := range manifests {
		c.Create(strings.ReplaceAll(manifest, "$IMAGE", `"`+machinetest.Image+`"`))
	}
}

// podOf returns the manifest of a Pod with one container, main. spec and container are further fields of each.
func podOf(name, spec, container string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %s, labels: {app: %[1]s}},
	  spec: {containers: [{name: main, image: $IMAGE, %s}], %s}}`, name, container, spec)
}

// sh returns the command field of a container that runs a script.
func sh(script string) string { return fmt.Sprintf("command: [sh, -c, %q]", script) }

// idle is appended to a script to keep it running until SIGTERM.
const idle = "; trap 'exit 0' TERM; sleep 86400 & wait"

// webServer answers on port 8080 with the Pod's name.
var webServer = sh("mkdir /tmp/www; hostname >/tmp/www/index.html; httpd -p 8080 -h /tmp/www"+idle) +
	", ports: [{name: http, containerPort: 8080}], readinessProbe: {httpGet: {port: http}}"

func deploymentOf(name string, replicas int, spec, container string) string {
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: %s},
	  spec: {replicas: %d, selector: {matchLabels: {app: %[1]s}},
	  template: {metadata: {labels: {app: %[1]s}}, spec: {containers: [{name: main, image: $IMAGE, %[3]s}], %s}}}}`,
		name, replicas, container, spec)
}

func serviceOf(name, spec string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: Service, metadata: {name: %s},
	  spec: {selector: {app: %[1]s}, ports: [{name: http, port: 80, targetPort: http}], %s}}`, name, spec)
}

func serving(pod *corev1.Pod) bool { return podstate.Ready(pod) && pod.DeletionTimestamp == nil }

func (c testNamespace) ready(name string) *corev1.Pod {
	c.t.Helper()
	return clustertest.Await(c, name, serving)
}

func (c testNamespace) finished(name string) *corev1.Pod {
	c.t.Helper()
	return clustertest.Await(c, name, podstate.Finished)
}

// awaitMain returns the status of a Pod's first container once that is as wanted.
func (c testNamespace) awaitMain(name string, wanted func(corev1.ContainerStatus) bool) corev1.ContainerStatus {
	c.t.Helper()
	return clustertest.Await(c, name, func(pod *corev1.Pod) bool {
		return len(pod.Status.ContainerStatuses) > 0 && wanted(pod.Status.ContainerStatuses[0])
	}).Status.ContainerStatuses[0]
}

func waitsFor(reason string) func(corev1.ContainerStatus) bool {
	return func(status corev1.ContainerStatus) bool {
		return status.State.Waiting != nil && status.State.Waiting.Reason == reason
	}
}

func readyAfter(restarts int32) func(corev1.ContainerStatus) bool {
	return func(status corev1.ContainerStatus) bool { return status.Ready && status.RestartCount == restarts }
}

func expect[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func expectText(t *testing.T, what, got string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			t.Errorf("%s: got %q, want %q in it", what, got, part)
		}
	}
}

// These scenarios share one cluster with one real node, started by a single command.
func TestNodeRuns(t *testing.T) {
	t.Parallel()
	m := newMachine(t, "solo", 1)
	m.startAgent("up", "--runtime", "cri", "--horizontal-pod-autoscaler-sync-period", "2s")
	for name, scenario := range map[string]func(*testing.T, testNamespace){
		"a rolling update without a failed request": rollingUpdate,
		"every type of Service":                     serviceTypes,
		"a flow of UDP":                             udpFlow,
		"the API from a Pod":                        apiFromPod,
		"a killed container":                        killedContainer,
		"a failed liveness probe":                   failedLiveness,
		"a crash loop":                              crashLoop,
		"a Job's exit codes":                        jobExitCodes,
		"init containers, sidecars and hooks":       startAndStopOrder,
		"bad hooks":                                 badHooks,
		"a grace period":                            gracePeriod,
		"pulls":                                     pulls,
		"limits and security":                       limitsAndSecurity,
		"fields that are refused":                   unsupportedFields,
		"an environment":                            environment,
		"projected volumes":                         projectedVolumes,
		"subPaths":                                  subPaths,
		"a StatefulSet's file":                      statefulFile,
		"a full emptyDir":                           fullEmptyDir,
		"logs":                                      containerLogs,
		"streams":                                   streams,
		"access to the kubelet API":                 kubeletAPIAuth,
		"load that scales a Deployment":             autoscaling,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			scenario(t, m.newNamespace(t))
		})
	}
}
