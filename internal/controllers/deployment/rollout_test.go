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
	run(t, func(s scenario) {
		s.deploy(`replicas: 2`)
		s.expectComplete()
		s.rollOut("v2")
		s.expectComplete()
		s.expectSets("1:v1=0 2:v2=2")
		expect(s, "revision", s.web().Annotations[revision], "2")
		expect(s, "generation", s.web().Generation, 2)

		names := strings.NewReplacer(s.replicaSet("v1").Name, "v1", s.replicaSet("v2").Name, "v2", "ScalingReplicaSet: ", "")
		expect(s, "events", names.Replace(strings.Join(s.Events("web"), "\n")), `Scaled up replica set v1 from 0 to 2
Scaled up replica set v2 from 0 to 1
Scaled down replica set v1 from 2 to 1
Scaled up replica set v2 from 1 to 2
Scaled down replica set v1 from 1 to 0`)

		updates := []func() int{
			s.CountWrites("update", "deployments/status"), s.CountWrites("update", "replicasets"), s.CountWrites("update", "replicasets/status"),
		}
		s.StopControllers()
		s.StartControllers()
		s.Advance(11 * time.Minute)
		for _, count := range updates {
			expect(s, "writes once settled", count(), 0)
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
			run(t, func(s scenario) {
				s.deploy(`replicas: 6, ` + test.spec)
				s.alwaysWithin(test.minAvailable, test.maxTotal)
				for _, image := range []string{"v2", "v3"} {
					s.setImage(image)
					s.Advance(6 * time.Second)
					s.StopControllers()
					s.StartControllers()
				}
				s.Advance(2 * ample)
				s.expectSets("1:v1=0 2:v2=0 3:v3=6")
				s.expectComplete()
			})
		})
	}
}

func TestUnhealthyPodsGoFirst(t *testing.T) {
	run(t, func(s scenario) {
		s.deploy(`replicas: 4`)
		s.alwaysWithin(3, 5)
		s.rollOut("bad")
		s.expectSets("1:v1=3 2:bad=2")
		s.setImage("v3")
		s.expectSets("1:v1=3 2:bad=0 3:v3=2")
		s.Advance(ample)
		s.expectComplete()
	})
}

func TestRecreateNeverRunsTwoVersions(t *testing.T) {
	run(t, func(s scenario) {
		s.deploy(`replicas: 3, strategy: {type: Recreate}`)
		s.always(func(pods map[string]*corev1.Pod) {
			images := sets.New[string]()
			for _, pod := range pods {
				if !podstate.Finished(pod) {
					images.Insert(pod.Spec.Containers[0].Image)
				}
			}
			if len(images) > 1 {
				s.t.Errorf("%v run together", sets.List(images))
			}
		})
		// No node answers for this Pod, so it stays terminating.
		stuck := s.Create(fmt.Sprintf(`{apiVersion: v1, kind: Pod, spec: {nodeName: silent, containers: [{name: web, image: v1}]},
			metadata: {name: stuck, labels: {app: web, pod-template-hash: %q}}}`, s.replicaSet("v1").Labels["pod-template-hash"]))
		s.Settle()
		s.rollOut("v2")
		s.expectSets("1:v1=0")
		s.Delete(stuck, *metav1.NewDeleteOptions(0))
		s.Advance(ample)
		s.expectSets("1:v1=0 2:v2=3")
		s.rollOut("v1")
		s.expectSets("2:v2=0 3:v1=3")
		s.expectComplete()
	})
}

func TestScalesInProportion(t *testing.T) {
	run(t, func(s scenario) {
		s.deploy(`replicas: 10, strategy: {rollingUpdate: {maxSurge: 3, maxUnavailable: 2}}`)
		s.alwaysWithin(0, 18)
		s.rollOut("bad")
		s.expectSets("1:v1=8 2:bad=5")
		s.pause(true)
		s.expectProgress("Unknown DeploymentPaused")
		s.scale(15)
		s.expectSets("1:v1=11 2:bad=7")
		expect(s, "max-replicas", s.replicaSet("v1").Annotations["deployment.kubernetes.io/max-replicas"], "18")
		s.pause(false)
		s.Advance(ample)
		s.expectSets("1:v1=11 2:bad=7")
		s.scale(6)
		s.expectSets("1:v1=4 2:bad=5") // 6 and 3 by proportion, and then the rollout goes on
		s.scale(0)
		s.expectSets("1:v1=0 2:bad=0")
	})
}

func TestAPausedDeploymentOnlyScales(t *testing.T) {
	run(t, func(s scenario) {
		s.deploy(`replicas: 2, progressDeadlineSeconds: 10, revisionHistoryLimit: 0`)
		s.pause(true)
		s.rollOut("v2")
		s.scale(0)
		s.scale(3)
		s.expectSets("1:v1=3")
		s.expectProgress("Unknown DeploymentPaused")
		s.pause(false)
		s.Advance(ample)
		s.expectSets("2:v2=3")
		s.expectComplete()
	})
}

func TestProgressDeadline(t *testing.T) {
	run(t, func(s scenario) {
		s.deploy(`replicas: 1, progressDeadlineSeconds: 60`)
		expectTimeOutAfter := func(start func()) {
			deadline := time.Now().Truncate(time.Second).Add(time.Minute)
			start()
			s.Advance(time.Until(deadline) - time.Millisecond)
			if c := conditionOf(s.web(), appsv1.DeploymentProgressing); c.Status == corev1.ConditionFalse {
				s.t.Fatalf("too early: %v", c)
			}
			s.Advance(time.Millisecond)
			s.expectProgress("False ProgressDeadlineExceeded")
		}
		expectTimeOutAfter(func() { s.setImage("bad") })
		expect(s, "message", conditionOf(s.web(), appsv1.DeploymentProgressing).Message,
			fmt.Sprintf("ReplicaSet %q has timed out progressing.", s.replicaSet("bad").Name))

		s.setImage("bad2")
		s.expectProgress("True ReplicaSetUpdated")
		s.pause(true)
		s.Advance(2 * time.Minute)
		expectTimeOutAfter(func() { s.pause(false) })

		s.rollOut("v1")
		s.expectComplete()
	})
}

func TestOnlyAStalledRolloutTimesOut(t *testing.T) {
	run(t, func(s scenario) {
		s.deploy(`replicas: 4, progressDeadlineSeconds: 10, strategy: {rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}`)
		w, err := s.Client.AppsV1().Deployments("").Watch(s.t.Context(), metav1.ListOptions{})
		s.follow(w, err, func(event watch.Event) {
			if c := conditionOf(event.Object.(*appsv1.Deployment), appsv1.DeploymentProgressing); c.Status == corev1.ConditionFalse {
				s.t.Errorf("timed out: %v", c)
			}
		})
		for _, image := range []string{"v2", "v1"} { // each takes twice the deadline
			s.Advance(time.Minute)
			s.rollOut(image)
		}
		s.scale(5)
		s.expectProgress("True NewReplicaSetAvailable")
		s.Advance(ample)
		s.expectComplete()
	})
}
