package replicaset_test

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/controllers/replicaset"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
	"github.com/setpoint/setpoint/internal/testkit/faults"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
	"github.com/setpoint/setpoint/internal/testonly/controllertest"
)

// failure returns "Reason: message" of the ReplicaSet's condition, or nothing.
func failure(c *clustertest.Cluster) string {
	for _, condition := range web(c).Status.Conditions {
		return condition.Reason + ": " + condition.Message
	}
	return ""
}

func TestSlowsDownWhenEveryPodFailsAtOnce(t *testing.T) {
	opts := alone
	opts.Extra = []control.Runner{control.Controller[*corev1.Pod]{
		Identity: control.Identity{Name: "full-node"},
		For:      kinds.Pods,
		When:     func(pod *corev1.Pod) bool { return pod.Labels["tier"] == "front" },
		Plan: func(_ control.View, pod *corev1.Pod) control.Plan[*corev1.Pod] {
			failed := pod.DeepCopy()
			failed.Status.Phase, failed.Status.Reason = corev1.PodFailed, "OutOfcpu"
			return control.Plan[*corev1.Pod]{Status: failed}
		},
	}}
	clustertest.Run(t, opts, func(t *testing.T, c *clustertest.Cluster) {
		creates := c.CountWrites("create", "pods")
		create(c, 3)
		c.Advance(10 * time.Minute)
		controllertest.Want(t, "creates in eleven rounds", creates(), 33)
		c.Advance(10 * time.Minute)
		controllertest.Want(t, "creates after two more", creates(), 39)
		controllertest.Want(t, "Failed Pods", len(pods(c)), 10)
		controllertest.Want(t, "condition", failure(c),
			"PodsFailing: New Pods keep failing, so they are replaced more slowly: OutOfcpu")

		edit(c, func(rs *appsv1.ReplicaSet) { rs.Spec.Template.Labels["tier"] = "small" })
		c.Advance(5 * time.Minute)
		for _, pod := range pods(c) {
			if podstate.Active(pod) {
				makeReady(c, pod)
			}
		}
		c.Settle()
		controllertest.Want(t, "ready", web(c).Status.ReadyReplicas, 3)
		controllertest.Want(t, "condition", failure(c), "")
		scale(c, 4)
		controllertest.Want(t, "replicas, without back-off", web(c).Status.Replicas, 4)
	})
}

func TestReplacesAnEvictedPodAtOnceAndKeepsIt(t *testing.T) {
	clustertest.Run(t, alone, func(t *testing.T, c *clustertest.Cluster) {
		create(c, 12)
		c.Advance(2 * time.Minute)
		for _, pod := range pods(c) {
			clustertest.EditStatus(c, pod.Name, func(pod *corev1.Pod) {
				pod.Status.Phase = corev1.PodFailed
				pod.Status.Conditions = []corev1.PodCondition{
					{Type: corev1.PodReady, Status: corev1.ConditionFalse, LastTransitionTime: metav1.Now()},
				}
			})
		}
		c.Settle()
		controllertest.Want(t, "Pods", len(pods(c)), 24)
	})
}

func TestWaitsOutALaggingWatch(t *testing.T) {
	clustertest.RunWith(t, clustertest.ClientGo, alone, func(t *testing.T, c *clustertest.Cluster) {
		creates := c.CountWrites("create", "pods")
		release := c.Lag("pods")
		create(c, 3)
		c.Advance(10 * time.Minute)
		release()
		c.Settle()
		controllertest.Want(t, "creates", creates(), 3)
		controllertest.Want(t, "replicas", web(c).Status.Replicas, 3)
	})
}

func TestSurvivesALostCreate(t *testing.T) {
	send := func(r faults.Request) {
		if response, err := r.Send(); err == nil {
			_ = response.Body.Close()
		}
	}
	for name, fate := range map[string]func(faults.Request){
		"stored":      send,
		"not stored":  func(faults.Request) {},
		"stored late": func(r faults.Request) { time.AfterFunc(30*time.Second, func() { send(r) }) },
	} {
		t.Run(name, func(t *testing.T) {
			clustertest.Run(t, alone, func(t *testing.T, c *clustertest.Cluster) {
				var lost atomic.Bool
				c.Intercept(func(r faults.Request) (*http.Response, error) {
					if r.Is("create", "pods") && !lost.Swap(true) {
						fate(r)
						return nil, faults.ErrLost
					}
					return r.Send()
				})
				deletes := c.CountWrites("delete", "pods")
				create(c, 3)
				c.Advance(time.Minute)
				controllertest.Want(t, "Pods", len(pods(c)), 3)
				controllertest.Want(t, "deletes", deletes(), 0)
				controllertest.Want(t, "condition", failure(c), "")
			})
		})
	}
}

func TestReportsAQuotaUntilItFrees(t *testing.T) {
	clustertest.Run(t, alone, func(t *testing.T, c *clustertest.Cluster) {
		free := refuse(c, "create", "exceeded quota")
		create(c, 3)
		controllertest.Want(t, "condition", failure(c), "FailedCreate: pods is forbidden: exceeded quota")
		controllertest.Want(t, "event",
			slices.Contains(c.Events("web"), "FailedCreate: Error creating: pods is forbidden: exceeded quota"), true)
		free()
		c.Advance(time.Second)
		controllertest.Want(t, "replicas", web(c).Status.Replicas, 3)
		controllertest.Want(t, "condition", failure(c), "")
	})
}

func TestARefusalThatNamesThePodDoesNotLoop(t *testing.T) {
	clustertest.Run(t, alone, func(t *testing.T, c *clustertest.Cluster) {
		create(c, 0)
		creates, statuses := c.CountWrites("create", "pods"), c.CountWrites("update", "replicasets/status")
		edit(c, func(rs *appsv1.ReplicaSet) {
			rs.Spec.Replicas = new(int32(100))
			rs.Spec.Template.Finalizers = []string{"not a name"} // checked only on the Pod
		})
		c.Advance(time.Minute)
		if !strings.HasPrefix(failure(c), `FailedCreate: Pod "web-" is invalid`) || creates() > 20 || statuses() != 1 {
			t.Errorf("after %d creates and %d status writes the condition is %q", creates(), statuses(), failure(c))
		}
	})
}

func TestReportsARefusedDelete(t *testing.T) {
	clustertest.Run(t, alone, func(t *testing.T, c *clustertest.Cluster) {
		create(c, 1)
		allow := refuse(c, "delete", "protected")
		scale(c, 0)
		controllertest.Want(t, "condition", failure(c),
			fmt.Sprintf("FailedDelete: pods %q is forbidden: protected", pods(c)[0].Name))
		allow()
		c.Advance(time.Second)
		controllertest.Want(t, "Pods", len(pods(c)), 0)
		controllertest.Want(t, "condition", failure(c), "")
	})
}

func TestIgnoresAPodsStatusMessage(t *testing.T) {
	var reconciles atomic.Int64
	counted := replicaset.Controller
	counted.Plan = func(v control.View, rs *appsv1.ReplicaSet) control.Plan[*appsv1.ReplicaSet] {
		reconciles.Add(1)
		return replicaset.Controller.Plan(v, rs)
	}
	opts := clustertest.Options{Controllers: []string{"serviceaccount"}, Extra: []control.Runner{counted}}
	clustertest.RunWith(t, clustertest.Embedded, opts, func(t *testing.T, c *clustertest.Cluster) {
		create(c, 1)
		before := reconciles.Load()
		clustertest.EditStatus(c, pods(c)[0].Name, func(pod *corev1.Pod) { pod.Status.Message = "pulling" })
		c.Settle()
		controllertest.Want(t, "reconciles", reconciles.Load(), before)
	})
}

func refuse(c *clustertest.Cluster, verb, why string) (stop func()) {
	return c.Intercept(func(r faults.Request) (*http.Response, error) {
		if r.Is(verb, "pods") {
			return faults.Refuse(apierrors.NewForbidden(corev1.Resource("pods"), r.Name, errors.New(why)))
		}
		return r.Send()
	})
}
