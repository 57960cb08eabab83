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
