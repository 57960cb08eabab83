package statefulset_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
	"github.com/setpoint/setpoint/internal/testonly/controllertest"
)

func TestAStatefulSetWithALongNameGetsPods(t *testing.T) {
	controllertest.RunWorkload(t, clustertest.Embedded, func(f *controllertest.WorkloadFixture) {
		f.Create(strings.Replace(controllertest.AppManifest("StatefulSet", ``), "name: app",
			"name: "+strings.Repeat("a", 61), 1))
		f.Settle()
		f.WantPods("v1")
	})
}

func TestAPodThatOnlyLooksUnreadyIsNotReplacedOutOfTurn(t *testing.T) {
	controllertest.RunWithClientGo(t, 0, func(t *testing.T, c *clustertest.Cluster) {
		c.Create(controllertest.Workload("StatefulSet", "replicas: 2, podManagementPolicy: Parallel,"))
		c.Settle()
		defer c.Lag("pods")()
		for _, pod := range clustertest.List[*corev1.Pod](c, "") {
			clustertest.EditStatus(c, pod.Name, func(pod *corev1.Pod) {
				pod.Status.Phase, pod.Status.Conditions = corev1.PodRunning, []corev1.PodCondition{
					{Type: corev1.PodReady, Status: corev1.ConditionTrue},
				}
			})
		}
		deletes := c.CountWrites("delete", "pods")
		clustertest.Edit(c, "app", func(set *appsv1.StatefulSet) { set.Spec.Template.Spec.Containers[0].Image = "v2" })
		c.Advance(time.Minute)
		if pods := len(clustertest.List[*corev1.Pod](c, "")); pods != 2 || deletes() == 0 {
			t.Errorf("%d Pods are left after %d tries to delete one, want 2 after some", pods, deletes())
		}
	})
}

func set(f *controllertest.WorkloadFixture) *appsv1.StatefulSet {
	return clustertest.Get[*appsv1.StatefulSet](f, "app")
}

func TestOrderedStatefulSetNamesThePodToDelete(t *testing.T) {
	controllertest.RunWorkload(t, clustertest.Embedded, func(f *controllertest.WorkloadFixture) {
		f.Start("StatefulSet", `replicas: 3`)
		f.SetImage("bad")
		f.WantWhy("Pod app-2 is not ready")
		f.SetImage("v1")
		f.Advance(time.Minute)
		f.WantPods("v1 v1 bad?")
		f.WantWhy("Pod app-2 is not ready, and OrderedReady does not update it until it is: delete it if its old template is at fault")
		f.Delete(f.Pods()[2])
		f.Settle()
		f.WantPods("v1 v1 v1")
		f.WantWhy("3 of 3 Pods are available")
	})
}

func TestStatefulSetCatchesUpWithDeletesByHand(t *testing.T) {
	controllertest.RunWorkload(t, clustertest.Embedded, func(f *controllertest.WorkloadFixture) {
		f.Start("StatefulSet", `replicas: 2, updateStrategy: {type: OnDelete}`)
		first := set(f).Status.CurrentRevision
		f.SetImage("v2")
		f.WantWhy("2 of 2 Pods are available, and 2 keep an old template until they are deleted")
		for _, pod := range f.Pods() {
			f.Want("current revision", set(f).Status.CurrentRevision, first)
			f.Delete(pod)
			f.Settle()
		}
		status := set(f).Status
		f.Want("status", fmt.Sprint(status.CurrentRevision, status.CurrentReplicas), fmt.Sprint(status.UpdateRevision, 2))
	})
}

func TestStatefulSetUpdateIsCompleteWhenAvailable(t *testing.T) {
	for _, policy := range []string{"OrderedReady", "Parallel"} {
		controllertest.RunWorkload(t, clustertest.Embedded, func(f *controllertest.WorkloadFixture) {
			f.Start("StatefulSet", `replicas: 2, minReadySeconds: 30, podManagementPolicy: `+policy)
			f.AdvanceTo(60 * time.Second)
			f.SetImage("v2")
			for _, moment := range []struct {
				at           time.Duration
				pods, status string
			}{
				{90*time.Second - 1, "v1 v2", "2 1 false"},
				{90 * time.Second, "v2 v2", "2 1 false"},
				{120*time.Second - 1, "v2 v2", "2 1 false"},
				{120 * time.Second, "v2 v2", "2 2 true"},
			} {
				f.AdvanceTo(moment.at)
				if moment.at == 90*time.Second {
					f.Settle()
				}
				f.WantPods(moment.pods)
				s := set(f).Status
				f.Want(policy+": ready, available, complete", fmt.Sprint(s.ReadyReplicas, s.AvailableReplicas,
					s.CurrentRevision == s.UpdateRevision), moment.status)
			}
		})
	}
}

func TestStatefulSetKeepsToMaxUnavailable(t *testing.T) {
	controllertest.RunWorkload(t, clustertest.Embedded, func(f *controllertest.WorkloadFixture) {
		f.Start("StatefulSet",
			`replicas: 5, podManagementPolicy: Parallel, updateStrategy: {rollingUpdate: {maxUnavailable: 50%}}`)
		f.Simulate(f.Pods()[1], "ready", "false")
		f.Simulate(f.Pods()[0], "ready", "false")
		f.SetImage("bad")
		f.WantPods("bad? bad? v1 v1 bad?")
		f.SetImage("v2")
		f.WantPods("v2 v2 v2 v2 v2")
	})
}

func TestStatefulSetShrinksPastFailedPodsOnly(t *testing.T) {
	controllertest.RunWorkload(t, clustertest.Embedded, func(f *controllertest.WorkloadFixture) {
		f.Start("StatefulSet", `replicas: 3`)
		for _, pod := range f.Pods() {
			f.Simulate(pod, "ready", "false")
		}
		f.EditStatefulSet(func(spec *appsv1.StatefulSetSpec) { spec.Replicas = new(int32(0)) })
		f.WantPods("v1? v1? v1?")
		f.WantWhy("Pod app-0 is not ready")
		for _, name := range []string{"app-0", "app-1"} {
			clustertest.EditStatus(f, name, func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodFailed })
		}
		f.Settle()
		f.WantPods("")
	})
}

func TestStatefulSetWaitsForATakenName(t *testing.T) {
	controllertest.RunWorkload(t, clustertest.ClientGo, func(f *controllertest.WorkloadFixture) {
		other := f.Create(`{apiVersion: v1, kind: Pod, metadata: {name: app-0},
			spec: {containers: [{name: main, image: other}]}}`)
		creates := f.CountWrites("create", "pods")
		f.Start("StatefulSet", `replicas: 2, podManagementPolicy: Parallel`)
		f.WantWhy("Pod app-0 exists, but does not belong to this StatefulSet")
		f.Delete(other)
		f.Settle()
		f.WantPods("v1 v1")
		f.Want("creates", fmt.Sprint(creates()), "2")
	})
}

func TestStatefulSetOfAnySizeIsPlannedInBursts(t *testing.T) {
	controllertest.RunWorkload(t, clustertest.Embedded, func(f *controllertest.WorkloadFixture) {
		f.Refuse("create", "pods")
		f.Start("StatefulSet", `replicas: 2147483647, ordinals: {start: 2147483647}, podManagementPolicy: Parallel`)
		f.Want("event", f.Events("app")[0],
			"FailedCreate: create Pod app-2147483647 in StatefulSet app failed error: Internal error occurred: the webhook is down")
	})
}

func TestRecreateNeverRunsTwoTemplates(t *testing.T) {
	opts := clustertest.Options{Nodes: 1, Features: features.MustNew("1.37", "StatefulSetRecreateStrategy=true")}
	clustertest.RunWith(t, clustertest.Embedded, opts, func(t *testing.T, c *clustertest.Cluster) {
		c.Create(controllertest.AppManifest("StatefulSet", `replicas: 3, updateStrategy: {type: Recreate}`))
		c.Advance(time.Minute)
		image := func(pod *corev1.Pod) string { return pod.Spec.Containers[0].Image }
		defer clustertest.Always(c, "", func(pods []*corev1.Pod) error {
			for _, pod := range pods {
				if image(pod) != image(pods[0]) {
					return fmt.Errorf("%s and %s have different templates", pod.Name, pods[0].Name)
				}
			}
			return nil
		})()
		clustertest.Edit(c, "app", func(set *appsv1.StatefulSet) { set.Spec.Template.Spec.Containers[0].Image = "v2" })
		c.Advance(time.Minute)
		status := clustertest.Get[*appsv1.StatefulSet](c, "app").Status
		controllertest.Want(t, "updated and available", fmt.Sprint(status.UpdatedReplicas, status.AvailableReplicas), "3 3")
		controllertest.Want(t, "progress", status.Conditions[0].Reason, "RecreateComplete")
	})
}
