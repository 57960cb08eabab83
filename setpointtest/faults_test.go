package setpointtest_test

import (
	"context"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/setpointtest"
)

// operatorClient returns a client whose requests count as an operator's, so that faults apply to them.
func operatorClient(c *setpointtest.Cluster) kubernetes.Interface {
	configs := make(chan *rest.Config, 1)
	c.StartOperator("", func(ctx context.Context, config *rest.Config) error {
		configs <- config
		<-ctx.Done()
		return nil
	})
	return kubernetes.NewForConfigOrDie(<-configs)
}

func TestRequestFaults(t *testing.T) {
	t.Parallel()
	setpointtest.Options{Nodes: new(0)}.Run(t, func(t *testing.T, c *setpointtest.Cluster) {
		secrets := operatorClient(c).CoreV1().Secrets("default")
		secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "a"}}
		create := func() error { _, err := secrets.Create(t.Context(), secret, metav1.CreateOptions{}); return err }
		update := func() error { _, err := secrets.Update(t.Context(), secret, metav1.UpdateOptions{}); return err }

		c.Fail(setpointtest.Requests{Verb: "create", Resource: "secrets", Times: 2})
		for range 2 {
			if err := create(); !apierrors.IsInternalError(err) {
				t.Errorf("a failed create got %v", err)
			}
		}
		c.WantGone("secret/a")

		c.LoseResponse(setpointtest.Requests{Times: 1})
		if err := create(); err == nil || !apierrors.IsAlreadyExists(create()) {
			t.Errorf("a create whose response was lost got %v, or did not land", err)
		}

		end := c.Conflict(setpointtest.Requests{Name: "a"})
		if err := update(); !apierrors.IsConflict(err) {
			t.Errorf("an update got %v", err)
		}
		c.Patch("secret/a", "metadata: {labels: {by: test}}") // Faults do not apply to the test's own requests.
		end()
		must(t, update())
	})
}

func TestALaggingWatchCatchesUp(t *testing.T) {
	t.Parallel()
	setpointtest.Options{Nodes: new(0)}.Run(t, func(t *testing.T, c *setpointtest.Cluster) {
		changes, err := operatorClient(c).CoreV1().Secrets("").Watch(t.Context(), metav1.ListOptions{})
		must(t, err)
		defer changes.Stop()
		shows := func() bool {
			select {
			case <-changes.ResultChan():
				return true
			case <-time.After(time.Minute):
				return false
			}
		}
		end := c.LagWatch("secrets")
		c.ApplyYAML(aSecret)
		if shows() {
			t.Error("the watch did not lag")
		}
		end()
		if !shows() {
			t.Error("the watch did not catch up")
		}
	})
}

func TestNodeAndImageFaults(t *testing.T) {
	t.Parallel()
	setpointtest.Options{Nodes: new(2)}.Run(t, func(t *testing.T, c *setpointtest.Cluster) {
		wantPods := func(want ...string) {
			t.Helper()
			c.Settle()
			pods, err := kubernetes.NewForConfigOrDie(c.Config()).CoreV1().Pods("").List(t.Context(), metav1.ListOptions{})
			must(t, err)
			var got []string
			for _, pod := range pods.Items {
				state := "running"
				if waiting := pod.Status.ContainerStatuses[0].State.Waiting; waiting != nil {
					state = waiting.Reason
				}
				got = append(got, pod.Spec.NodeName+" "+state)
			}
			slices.Sort(got)
			if !slices.Equal(got, want) {
				t.Fatalf("the Pods are %q, want %q", got, want)
			}
		}
		endFault := c.FailPull("web:1")
		c.ApplyYAML(deployment("", ""))
		wantPods("node-1 ImagePullBackOff", "node-2 ImagePullBackOff")
		endFault()
		wantPods("node-1 running", "node-2 running")

		endFault = c.CrashImage("web:1")
		wantPods("node-1 CrashLoopBackOff", "node-2 CrashLoopBackOff")
		endFault()
		c.Advance(time.Minute)
		wantPods("node-1 running", "node-2 running")

		revive := c.SilenceNode("node-2")
		c.Advance(time.Minute)
		c.WantCondition("node/node-2", "Ready", "Unknown")
		c.Advance(5 * time.Minute)
		revive()
		wantPods("node-1 running", "node-1 running")
	})
}
