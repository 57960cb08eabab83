package scheduler_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/setpoint/setpoint/internal/testkit/faults"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

const (
	high    = "priorityClassName: system-cluster-critical"
	highest = "priorityClassName: system-node-critical"
)

// expectPreemption settles, and then checks which Pods are terminating and which are nominated.
func expectPreemption(t *testing.T, c *clustertest.Cluster, want string) {
	t.Helper()
	c.Settle()
	var states []string
	for _, pod := range clustertest.List[*corev1.Pod](c, "") {
		if pod.DeletionTimestamp != nil {
			states = append(states, pod.Name+" leaves")
		} else if pod.Spec.NodeName == "" && pod.Status.NominatedNodeName != "" {
			states = append(states, fmt.Sprintf("%s awaits %s", pod.Name, pod.Status.NominatedNodeName))
		}
	}
	if got := strings.Join(states, ", "); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestANominationOutlastsARestartAndEndsWithItsPreemptor(t *testing.T) {
	clustertest.Run(t, schedulerOnly, func(t *testing.T, c *clustertest.Cluster) {
		createNode(c, "a", 4)
		createPod(c, "victim", 2, "nodeName: a")
		c.Settle()
		createPod(c, "preemptor", 4, high)
		expectPreemption(t, c, "preemptor awaits a, victim leaves")
		c.StopControllers()
		createPod(c, "small", 1)
		c.StartControllers()
		expect(t, c, "small", noCPU)

		deletePod(c, "preemptor")
		expect(t, c, "small", "a")
	})
}

func TestALaggingWatchCostsNoSecondVictim(t *testing.T) {
	clustertest.RunWith(t, clustertest.ClientGo, schedulerOnly, func(t *testing.T, c *clustertest.Cluster) {
		createPod(c, "on-a", 1, "nodeName: a")
		createPod(c, "on-b", 1, "nodeName: b")
		createPod(c, "preemptor", 1, high)
		c.Settle()
		release, deletions := c.Lag("pods"), c.CountWrites("delete", "pods")
		createNode(c, "b", 1)
		c.Settle()
		createNode(c, "a", 1)
		c.Advance(time.Minute)
		release()
		expectPreemption(t, c, "on-b leaves, preemptor awaits b")
		if deletions() != 1 {
			t.Errorf("%d deletions for one victim", deletions())
		}
		deletePod(c, "on-b")
		expect(t, c, "preemptor", "b")
	})
}

func TestAHigherPreemptorTakesOverANomination(t *testing.T) {
	clustertest.RunWith(t, clustertest.Embedded, schedulerOnly, func(t *testing.T, c *clustertest.Cluster) {
		createNode(c, "a", 1)
		createPod(c, "victim", 1, "nodeName: a")
		createPod(c, "first", 1, high)
		expectPreemption(t, c, "first awaits a, victim leaves")
		createPod(c, "second", 1, highest)
		expectPreemption(t, c, "second awaits a, victim leaves")

		createNode(c, "b", 1)
		expect(t, c, "second", "b")
		expectPreemption(t, c, "first awaits a, victim leaves")
	})
}

func TestANominationEndsWhenItsRoomIsTaken(t *testing.T) {
	clustertest.RunWith(t, clustertest.Embedded, schedulerOnly, func(t *testing.T, c *clustertest.Cluster) {
		createNode(c, "a", 2)
		createPod(c, "victim", 1, "nodeName: a")
		createPod(c, "preemptor", 2, high)
		expectPreemption(t, c, "preemptor awaits a, victim leaves")
		createPod(c, "intruder", 1, "nodeName: a", highest)
		createPod(c, "small", 1)
		deletePod(c, "victim")
		expectPreemption(t, c, "")
		expect(t, c, "small", "a")
	})
}

func TestAPodPreemptsOnceThatIsEnough(t *testing.T) {
	clustertest.RunWith(t, clustertest.Embedded, schedulerOnly, func(t *testing.T, c *clustertest.Cluster) {
		createNode(c, "a", 2)
		createPod(c, "senior", 1, "nodeName: a", highest)
		createPod(c, "junior", 1, "nodeName: a")
		createPod(c, "preemptor", 2, high)
		expectPreemption(t, c, "")
		deletePod(c, "senior")
		expectPreemption(t, c, "junior leaves, preemptor awaits a")
	})
}

func TestARefusedPreemptionIsReportedAndRetriedSlowly(t *testing.T) {
	clustertest.RunWith(t, clustertest.Embedded, schedulerOnly, func(t *testing.T, c *clustertest.Cluster) {
		createNode(c, "a", 1)
		createPod(c, "victim", 1, "nodeName: a")
		stop := c.Intercept(func(r faults.Request) (*http.Response, error) {
			if r.Is("delete", "pods") {
				return faults.Refuse(apierrors.NewBadRequest("not this one"))
			}
			return r.Send()
		})
		deletions := c.CountWrites("delete", "pods")
		createPod(c, "preemptor", 1, high)
		c.Advance(time.Minute)
		events := c.Events("preemptor")
		if !slices.Contains(events, "FailedScheduling: preempting default/victim: not this one") {
			t.Errorf("events %q do not report the refusal", events)
		}
		if deletions() > 20 {
			t.Errorf("%d deletions in a minute", deletions())
		}
		stop()
		c.Advance(10 * time.Second)
		expectPreemption(t, c, "preemptor awaits a, victim leaves")
	})
}
