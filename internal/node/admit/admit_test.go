package admit_test

import (
	"cmp"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/setpoint/setpoint/internal/node/admit"
)

func TestAdmissionAndResizeOnANodeWithFourCores(t *testing.T) {
	pod := func(uid string, cores int, spec, status string) string {
		return fmt.Sprintf(`{metadata: {uid: %s}, status: {%s},
		  spec: {%s containers: [{resources: {requests: {cpu: %d}}}]}},`, uid, status, spec, cores)
	}
	const (
		started = "startTime: '2000-01-01T00:00:00Z'"
		port    = "initContainers: [{restartPolicy: Always, name: s, ports: [{hostPort: 80}]}],"
	)
	var allocations admit.Allocations
	for _, round := range [][2]string{
		{pod("a", 2, "", "") + pod("b", 3, "", started) + pod("c", 1, port, ""), "a OutOfcpu, b 3, c 1"},
		{
			pod("a", 2, "", "") + pod("c", 2, port, "") + pod("d", 0, port, "") +
				pod("e", 0, "nodeSelector: {a: b},", ""), "a OutOfcpu, c 2, d NodePorts, e NodeAffinity",
		},
		{pod("c", 2, "", "") + pod("f", 2, "", ""), "c 2, f 2"},
		{pod("c", 3, "", "") + pod("f", 5, "", ""), "c 2 Deferred, f 2 Infeasible"},
		{pod("c", 3, "", "") + pod("f", 2, "", "phase: Succeeded"), "c 3, f 2"},
	} {
		var given struct {
			Node *corev1.Node
			Pods []*corev1.Pod
		}
		text := "{node: {status: {allocatable: {cpu: 4, pods: 10}}}, pods: [" + round[0] + "]}"
		if err := yaml.UnmarshalStrict([]byte(text), &given); err != nil {
			t.Fatal(err)
		}
		allocations = allocations.Next(given.Node, given.Pods)
		var answers []string
		for _, pod := range given.Pods {
			allocation := allocations[pod.UID]
			answer := allocation.Pod.Spec.Containers[0].Resources.Requests.Cpu().String() + " "
			if allocation.Rejection != nil {
				answer = ""
			}
			if failure := cmp.Or(allocation.Rejection, allocation.ResizePending); failure != nil {
				answer += failure.Reason
			}
			answers = append(answers, strings.TrimSpace(string(pod.UID)+" "+answer))
		}
		if got := strings.Join(answers, ", "); got != round[1] {
			t.Errorf("got %q, want %q", got, round[1])
		}
	}
}

func parse[T any](t *testing.T, fields string) *T {
	t.Helper()
	obj := new(T)
	if err := yaml.UnmarshalStrict([]byte("{"+fields+"}"), obj); err != nil {
		t.Fatal(err)
	}
	return obj
}

func TestWhatAnAgentRejectsAfterItsRestart(t *testing.T) {
	node := parse[corev1.Node](t, `spec: {taints: [{key: leaving, effect: NoExecute}]},
	  status: {allocatable: {cpu: 1, pods: 10}, nodeInfo: {operatingSystem: linux}}`)
	const unfit = "nodeSelector: {a: b}, containers: [{resources: {requests: {cpu: 2}}}]"
	for _, test := range []struct{ phase, labels, spec, want string }{
		{"Running", "kubernetes.io/os: windows", unfit, ""},
		{"Pending", "", unfit, ""},
		{"Pending", "", "securityContext: {sysctls: [{name: kernel.msgmax}]}", "SysctlForbidden"},
		{"Pending", "", "os: {name: windows}", "PodOSNotSupported"},
	} {
		pod := parse[corev1.Pod](t, fmt.Sprintf(`metadata: {labels: {%s}}, status: {phase: %s, startTime: '2000-01-01T00:00:00Z'},
		  spec: {tolerations: [{key: %s, operator: Exists}], %s}`,
			test.labels, test.phase, map[bool]string{true: "other", false: "leaving"}[test.want == ""], test.spec))
		got := ""
		if why := admit.Allocations(nil).Next(node, []*corev1.Pod{pod})[""].Rejection; why != nil {
			got = why.Reason
		}
		if got != test.want {
			t.Errorf("%v: got %q", test, got)
		}
	}
}

func TestWhatAPodHolds(t *testing.T) {
	const (
		a       = "containers: [{name: a, resources: {requests: {cpu: 1}}}]"
		resized = "status: {containerStatuses: [{name: a, resources: {requests: {cpu: 2}}}]}"
	)
	for pod, want := range map[string]int64{
		"spec: {" + a + "}":                                                               1000,
		"spec: {" + a + "}, " + resized:                                                   2000,
		"spec: {overhead: {cpu: 1}, " + a + "}, " + resized:                               3000,
		"spec: {resources: {requests: {cpu: 4}}, " + a + "}":                              4000,
		"spec: {initContainers: [{name: i, resources: {requests: {cpu: 5}}}], " + a + "}": 5000,
	} {
		if got := admit.Held(parse[corev1.Pod](t, pod))[corev1.ResourceCPU]; got != want {
			t.Errorf("%s: got %d, want %d", pod, got, want)
		}
	}
}
