package deployment_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/setpoint/setpoint/internal/api/podstate"
)

func TestRollsOutStepByStep(t *testing.T) {
	run(t, func(f fixture) {
		f.deploy(`replicas: 2`)
		f.expectComplete()
		f.rollOut("v2")
		f.expectComplete()
		f.expectSets("1:v1=0 2:v2=2")
		expect(f, "revision", f.web().Annotations[revision], "2")
		expect(f, "generation", f.web().Generation, 2)

		names := strings.NewReplacer(f.replicaSet("v1").Name, "v1", f.replicaSet("v2").Name, "v2", "ScalingReplicaSet: ", "")
		expect(f, "events", names.Replace(strings.Join(f.Events("web"), "\n")), `Scaled up replica set v1 from 0 to 2
Scaled up replica set v2 from 0 to 1
Scaled down replica set v1 from 2 to 1
Scaled up replica set v2 from 1 to 2
Scaled down replica set v1 from 1 to 0`)

		updates := []func() int{
			f.CountWrites("update", "deployments/status"), f.CountWrites("update", "replicasets"),
			f.CountWrites("update", "replicasets/status"),
		}
		f.StopControllers()
		f.StartControllers()
		f.Advance(11 * time.Minute)
		for _, count := range updates {
			expect(f, "writes once settled", count(), 0)
		}
	})
}

func TestStaysWithinItsLimitsThroughRestarts(t *testing.T) {
	for name, test := range map[string]struct {
		spec                   string
		minAvailable, maxTotal int
	}{
		"defaults":          {`minReadySeconds: 0`, 5, 8},
		"no surge":          {`strategy: {rollingUpdate: {maxSurge: 0, maxUnavailable: 2}}`, 4, 6},
		"no unavailability": {`minReadySeconds: 7, strategy: {rollingUpdate: {maxSurge: 2, maxUnavailable: 0}}`, 6, 8},
		"both round to 0":   {`strategy: {rollingUpdate: {maxSurge: 0, maxUnavailable: 1%}}`, 5, 6},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(f fixture) {
				f.deploy(`replicas: 6, ` + test.spec)
				f.alwaysWithin(test.minAvailable, test.maxTotal)
				for _, image := range []string{"v2", "v3"} {
					f.setImage(image)
					f.Advance(6 * time.Second)
					f.StopControllers()
					f.StartControllers()
				}
				f.Advance(2 * rolloutTime)
				f.expectSets("1:v1=0 2:v2=0 3:v3=6")
				f.expectComplete()
			})
		})
	}
}

func TestUnhealthyPodsGoFirst(t *testing.T) {
	run(t, func(f fixture) {
		f.deploy(`replicas: 4`)
		f.alwaysWithin(3, 5)
		f.rollOut("bad")
		f.expectSets("1:v1=3 2:bad=2")
		f.setImage("v3")
		f.expectSets("1:v1=3 2:bad=0 3:v3=2")
		f.Advance(rolloutTime)
		f.expectComplete()
	})
}

func TestRecreateNeverRunsTwoVersions(t *testing.T) {
	run(t, func(f fixture) {
		f.deploy(`replicas: 3, strategy: {type: Recreate}`)
		f.always(func(pods map[string]*corev1.Pod) {
			images := sets.New[string]()
			for _, pod := range pods {
				if !podstate.Finished(pod) {
					images.Insert(pod.Spec.Containers[0].Image)
				}
			}
			if len(images) > 1 {
				f.t.Errorf("%v run together", sets.List(images))
			}
		})
		// No node answers for this Pod, so it stays terminating.
		stuck := f.Create(fmt.Sprintf(`{apiVersion: v1, kind: Pod,
			spec: {nodeName: silent, containers: [{name: web, image: v1}]},
			metadata: {name: stuck, labels: {app: web, pod-template-hash: %q}}}`,
			f.replicaSet("v1").Labels["pod-template-hash"]))
		f.Settle()
		f.rollOut("v2")
		f.expectSets("1:v1=0")
		f.Delete(stuck, *metav1.NewDeleteOptions(0))
		f.Advance(rolloutTime)
		f.expectSets("1:v1=0 2:v2=3")
		f.rollOut("v1")
		f.expectSets("2:v2=0 3:v1=3")
		f.expectComplete()
	})
}

func TestScalesInProportion(t *testing.T) {
	run(t, func(f fixture) {
		f.deploy(`replicas: 10, strategy: {rollingUpdate: {maxSurge: 3, maxUnavailable: 2}}`)
		f.alwaysWithin(0, 18)
		f.rollOut("bad")
		f.expectSets("1:v1=8 2:bad=5")
		f.pause(true)
		f.expectProgress("Unknown DeploymentPaused")
		f.scale(15)
		f.expectSets("1:v1=11 2:bad=7")
		expect(f, "max-replicas", f.replicaSet("v1").Annotations["deployment.kubernetes.io/max-replicas"], "18")
		f.pause(false)
		f.Advance(rolloutTime)
		f.expectSets("1:v1=11 2:bad=7")
		f.scale(6)
		f.expectSets("1:v1=4 2:bad=5") // 6 and 3 by proportion, and then the rollout goes on
		f.scale(0)
		f.expectSets("1:v1=0 2:bad=0")
	})
}

func TestAPausedDeploymentOnlyScales(t *testing.T) {
	run(t, func(f fixture) {
		f.deploy(`replicas: 2, progressDeadlineSeconds: 10, revisionHistoryLimit: 0`)
		f.pause(true)
		f.rollOut("v2")
		f.scale(0)
		f.scale(3)
		f.expectSets("1:v1=3")
		f.expectProgress("Unknown DeploymentPaused")
		f.pause(false)
		f.Advance(rolloutTime)
		f.expectSets("2:v2=3")
		f.expectComplete()
	})
}

func TestProgressDeadline(t *testing.T) {
	run(t, func(f fixture) {
		f.deploy(`replicas: 1, progressDeadlineSeconds: 60`)
		expectTimeOutAfter := func(start func()) {
			deadline := time.Now().Truncate(time.Second).Add(time.Minute)
			start()
			f.Advance(time.Until(deadline) - time.Millisecond)
			if c := conditionOf(f.web(), appsv1.DeploymentProgressing); c.Status == corev1.ConditionFalse {
				f.t.Fatalf("too early: %v", c)
			}
			f.Advance(time.Millisecond)
			f.expectProgress("False ProgressDeadlineExceeded")
		}
		expectTimeOutAfter(func() { f.setImage("bad") })
		expect(f, "message", conditionOf(f.web(), appsv1.DeploymentProgressing).Message,
			fmt.Sprintf("ReplicaSet %q has timed out progressing.", f.replicaSet("bad").Name))

		f.setImage("bad2")
		f.expectProgress("True ReplicaSetUpdated")
		f.pause(true)
		f.Advance(2 * time.Minute)
		expectTimeOutAfter(func() { f.pause(false) })

		f.rollOut("v1")
		f.expectComplete()
	})
}

func TestOnlyAStalledRolloutTimesOut(t *testing.T) {
	run(t, func(f fixture) {
		f.deploy(`replicas: 4, progressDeadlineSeconds: 10, strategy: {rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}`)
		w, err := f.Client.AppsV1().Deployments("").Watch(f.t.Context(), metav1.ListOptions{})
		f.follow(w, err, func(event watch.Event) {
			c := conditionOf(event.Object.(*appsv1.Deployment), appsv1.DeploymentProgressing)
			if c.Status == corev1.ConditionFalse {
				f.t.Errorf("timed out: %v", c)
			}
		})
		for _, image := range []string{"v2", "v1"} { // each takes twice the deadline
			f.Advance(time.Minute)
			f.rollOut(image)
		}
		f.scale(5)
		f.expectProgress("True NewReplicaSetAvailable")
		f.Advance(rolloutTime)
		f.expectComplete()
	})
}
