package simulated_test

import (
	"bufio"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

func createPodWithLogs(c *clustertest.Cluster, name, logs string) {
	c.Create(fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %s, annotations: {simulate.setpoint.dev/logs: %q}},
  spec: {nodeName: node-1, %s}}`, name, logs, web))
	c.Advance(0)
}

// logOf returns the log, or the message of the error.
func logOf(t *testing.T, c *clustertest.Cluster, pod string, options corev1.PodLogOptions) string {
	result := c.Client.CoreV1().Pods("default").GetLogs(pod, &options).Do(t.Context())
	if err := result.Error(); err != nil {
		return err.Error()
	}
	text, _ := result.Raw()
	return string(text)
}

func TestLogOptions(t *testing.T) {
	clustertest.RunWith(t, clustertest.Embedded, oneNode, func(t *testing.T, c *clustertest.Cluster) {
		start := metav1.NewTime(time.Now().Add(5 * time.Second))
		createPodWithLogs(c, "talker", "one\n+1 is no delay\n+5s two\nthree\n+1h later")
		createPodWith(c, "crashing", "crash-loop=true logs=panic", web)
		createPodWith(c, "pair", "logs=all logs.b=own logs.setup=first", setup,
			"containers: [{name: a, image: a}, {name: b, image: b}]")
		createPodWith(c, "slow", "start-delay=1h", web)
		createPodWith(c, "no-image", "pull=fail", web)
		c.Create(`{apiVersion: v1, kind: Pod, metadata: {name: unplaced}, spec: {` + web + `}}`)
		c.Advance(11 * time.Second)

		type options = corev1.PodLogOptions
		for _, test := range []struct {
			pod     string
			options options
			want    string
		}{
			{"talker", options{}, "one\n+1 is no delay\ntwo\nthree\n"},
			{"talker", options{TailLines: new(int64(1))}, "three\n"},
			{"talker", options{TailLines: new(int64(0))}, ""},
			{"talker", options{SinceSeconds: new(int64(8))}, "two\nthree\n"},
			{"talker", options{SinceTime: &start, TailLines: new(int64(99))}, "two\nthree\n"},
			{"talker", options{LimitBytes: new(int64(5)), Follow: true}, "one\n+"},
			{"talker", options{TailLines: new(int64(1)), Timestamps: true}, "2000-01-01T00:00:05.000000000Z three\n"},
			{"talker", options{Previous: true}, `previous terminated container "web" in pod "talker" not found`},
			{"talker", options{Container: "db"}, "container db is not valid for pod talker"},
			{"crashing", options{Follow: true}, "panic\n"},
			{"crashing", options{Previous: true, Timestamps: true}, "2000-01-01T00:00:10.000000000Z panic\n"},
			{"pair", options{}, "a container name must be specified for pod pair, choose one of: [setup a b]"},
			{"pair", options{Container: "a"}, "all\n"},
			{"pair", options{Container: "b"}, "own\n"},
			{"pair", options{Container: "setup"}, "first\n"},
			{"slow", options{}, `container "web" in pod "slow" is waiting to start: ContainerCreating`},
			{
				"no-image", options{},
				`container "web" in pod "no-image" is waiting to start: trying and failing to pull image`,
			},
			{"unplaced", options{}, ""},
			{"missing", options{}, `pods "missing" not found`},
		} {
			expect(t, test.pod+" "+test.options.String(), logOf(t, c, test.pod, test.options), test.want)
		}
		invalid := logOf(t, c, "talker", options{TailLines: new(int64(-1))})
		expect(t, invalid, strings.HasPrefix(invalid, `PodLogOptions "talker" is invalid: tailLines`), true)
		annotate[*corev1.Node](c, "node-1", "silent=true")
		expect(t, "on a silent node", logOf(t, c, "talker", options{}), "the simulated node node-1 is silent")
	})
}

func TestAFollowedLogEndsWithItsContainer(t *testing.T) {
	clustertest.RunWith(t, clustertest.Embedded, oneNode, func(t *testing.T, c *clustertest.Cluster) {
		follow := func(pod string) (next func() string) {
			stream, err := c.Client.CoreV1().Pods("default").GetLogs(pod,
				&corev1.PodLogOptions{Follow: true}).Stream(t.Context())
			if err != nil {
				t.Fatal(err)
			}
			t.Cleanup(func() { stream.Close() })
			lines := bufio.NewScanner(stream)
			return func() string {
				if !lines.Scan() {
					return "the end"
				}
				return time.Now().UTC().Format("15:04:05 ") + lines.Text()
			}
		}
		for _, name := range []string{"exits", "removed", "left-open"} {
			createPodWithLogs(c, name, "one\n+65m two") // which outlasts a watch
		}
		exits, removed := follow("exits"), follow("removed")
		follow("left-open")
		expect(t, "first", removed(), "00:00:00 one")
		c.Delete(clustertest.Get[*corev1.Pod](c, "removed"), *metav1.NewDeleteOptions(0))
		expect(t, "after a forced deletion", removed(), "the end")

		expect(t, "first", exits(), "00:00:00 one")
		expect(t, "second", exits(), "01:05:00 two")
		clustertest.Edit(c, "exits", func(p *corev1.Pod) { p.Annotations["simulate.setpoint.dev/logs"] += "\nthree" })
		expect(t, "added", exits(), "01:05:00 three")
		annotate[*corev1.Pod](c, "exits", "run-for=65m")
		expect(t, "after the exit", exits(), "the end")
	})
}
