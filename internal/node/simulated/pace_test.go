package simulated_test

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/setpoint/setpoint/internal/node/simulated"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

func TestPodsKeepThePaceWhereverInASecondTheyBegin(t *testing.T) {
	opts := oneNode
	opts.Simulation.Pace = simulated.Pace{Start: 300 * time.Millisecond, Stop: 1500 * time.Millisecond}
	clustertest.RunWith(t, clustertest.Embedded, opts, func(t *testing.T, c *clustertest.Cluster) {
		takes := func(name string, length time.Duration, before, after string) {
			t.Helper()
			c.Advance(length - 10*time.Millisecond)
			expect(t, name+" just before", summary(c, name), before)
			c.Advance(20 * time.Millisecond)
			expect(t, name+" just after", summary(c, name), after)
		}
		for i := range 6 {
			name := fmt.Sprint("web-", i)
			createPod(c, name, web)
			takes(name, 300*time.Millisecond, held, up)
			c.Delete(clustertest.Get[*corev1.Pod](c, name))
			takes(name, 1500*time.Millisecond, up, "gone")
		}
		createPod(c, "unstarted", mounting("missing"))
		c.Settle()
		c.Delete(clustertest.Get[*corev1.Pod](c, "unstarted"), *metav1.NewDeleteOptions(1))
		takes("unstarted", time.Second, held, "gone")
	})
}

func TestAPodWithoutANodeIsSeenTerminating(t *testing.T) {
	opts := clustertest.Options{Controllers: []string{"serviceaccount"}, Simulation: simulated.Defaults()}
	clustertest.RunWith(t, clustertest.Embedded, opts, func(t *testing.T, c *clustertest.Cluster) {
		for _, encoding := range []string{"application/json", "application/vnd.kubernetes.protobuf"} {
			config := c.Config()
			config.ContentType = encoding
			c.Create(server)
			deleted := make(chan error)
			go func() {
				deleted <- must(kubernetes.NewForConfig(config)).CoreV1().Pods("default").
					Delete(t.Context(), "server", metav1.DeleteOptions{})
			}()
			c.Advance(10 * time.Millisecond)
			expect(t, "it is marked", clustertest.Get[*corev1.Pod](c, "server").DeletionTimestamp != nil, true)
			expect(t, "the error", <-deleted, nil)
			expect(t, "once the deletion is answered", summary(c, "server"), "gone")
		}
	})
}

func TestHowAPaceIsWritten(t *testing.T) {
	for text, want := range map[string]string{
		"none": "none", "quick": "quick", "start=2s,stop=1s": "realistic", "start=1m": "start=1m0s,stop=500ms",
		"stop=0": "none", "": "error", "fast": "error", "start=-1s": "error", "start=1": "error", "pause=1s": "error",
	} {
		var pace simulated.Pace
		got := "error"
		if pace.Set(text) == nil {
			got = pace.String()
		}
		expect(t, text, got, want)
	}
}
