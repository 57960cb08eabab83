package scenarios_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

const revisionAnnotation = "deployment.kubernetes.io/revision"

// webDeployment returns a Deployment "web", with more of its spec in flow style.
func webDeployment(spec string) string {
	return `{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {` + spec +
		`, selector: {matchLabels: {app: web}},
		template: {metadata: {labels: {app: web}}, spec: {containers: [{name: web, image: "web:1"}]}}}}`
}

func deploymentRolledOut(d *appsv1.Deployment) bool {
	want := *d.Spec.Replicas
	return d.Status.ObservedGeneration == d.Generation &&
		d.Status.Replicas == want && d.Status.UpdatedReplicas == want && d.Status.AvailableReplicas == want
}

func deploymentSays(condition appsv1.DeploymentConditionType, reason string) func(*appsv1.Deployment) bool {
	return func(d *appsv1.Deployment) bool {
		return slices.ContainsFunc(d.Status.Conditions, func(c appsv1.DeploymentCondition) bool {
			return c.Type == condition && c.Reason == reason
		})
	}
}

// deploy rolls out an image. One named "broken" never gets ready.
func deploy(c *clustertest.API, image string) {
	clustertest.Edit(c, "web", func(d *appsv1.Deployment) {
		d.Spec.Template.Spec.Containers[0].Image, d.Spec.Template.Annotations = image, nil
		if image == "broken" {
			d.Spec.Template.Spec.ReadinessGates = []corev1.PodReadinessGate{{ConditionType: "example.com/never"}}
		} else {
			d.Spec.Template.Spec.ReadinessGates = nil
		}
	})
}

// awaitReplicaSets waits for sizes such as "web:1=3 web:2=1", in the order of the images.
func awaitReplicaSets(c *clustertest.API, want string) []*appsv1.ReplicaSet {
	return clustertest.AwaitList(c, "app=web", func(sets []*appsv1.ReplicaSet) bool {
		var sizes []string
		for _, rs := range sets {
			sizes = append(sizes, fmt.Sprintf("%s=%d", rs.Spec.Template.Spec.Containers[0].Image, *rs.Spec.Replicas))
		}
		slices.Sort(sizes)
		return strings.Join(sizes, " ") == want
	})
}

func TestDeploymentRollsWithinItsLimits(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		c.Create(webDeployment(`replicas: 3, strategy: {rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}`))
		clustertest.Await(c, "web", deploymentRolledOut)
		clustertest.Always(c, "app=web", func(pods []*corev1.Pod) error {
			staying := slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil })
			ready := slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool { return !isReady(pod) })
			if len(staying) > 4 || len(ready) < 3 {
				return fmt.Errorf("there are %d Pods, of which %d are ready", len(staying), len(ready))
			}
			return nil
		})
		deploy(c, "web:2")
		clustertest.Await(c, "web", deploymentRolledOut)
		d := clustertest.Await(c, "web", deploymentSays(appsv1.DeploymentProgressing, "NewReplicaSetAvailable"))
		expect(t, "revision", d.Annotations[revisionAnnotation], "2")
		expect(t, "available", deploymentSays(appsv1.DeploymentAvailable, "MinimumReplicasAvailable")(d), true)
		for _, rs := range awaitReplicaSets(c, "web:1=0 web:2=3") {
			expect(t, "name", rs.Name, "web-"+rs.Labels[appsv1.DefaultDeploymentUniqueLabelKey])
		}
		expect(t, "event source", c.AwaitEvent("web", "ScalingReplicaSet").Source.Component, "deployment-controller")
	})
}

func TestDeploymentRecreates(t *testing.T) {
	scenario(t, func(_ *testing.T, c *clustertest.API) {
		c.Create(webDeployment(`replicas: 2, strategy: {type: Recreate}`))
		clustertest.Await(c, "web", deploymentRolledOut)
		clustertest.Always(c, "app=web", func(pods []*corev1.Pod) error {
			running := map[string]bool{}
			for _, pod := range pods {
				if pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed {
					running[pod.Spec.Containers[0].Image] = true
				}
			}
			if len(running) > 1 {
				return fmt.Errorf("two versions run at once: %v", running)
			}
			return nil
		})
		deploy(c, "web:2")
		clustertest.Await(c, "web", deploymentRolledOut)
		awaitReplicaSets(c, "web:1=0 web:2=2")
	})
}

func TestDeploymentRollsOverAStuckRollout(t *testing.T) {
	scenario(t, func(_ *testing.T, c *clustertest.API) {
		c.Create(webDeployment(`replicas: 2, progressDeadlineSeconds: 8`))
		clustertest.Await(c, "web", deploymentRolledOut)
		deploy(c, "broken")
		awaitReplicaSets(c, "broken=1 web:1=2")
		clustertest.Await(c, "web", deploymentSays(appsv1.DeploymentProgressing, "ProgressDeadlineExceeded"))
		deploy(c, "web:2")
		awaitReplicaSets(c, "broken=0 web:1=0 web:2=2")
		clustertest.Await(c, "web", deploymentSays(appsv1.DeploymentProgressing, "NewReplicaSetAvailable"))
	})
}

func TestDeploymentScalesInProportion(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		c.Create(webDeployment(`replicas: 5, strategy: {rollingUpdate: {maxSurge: 2, maxUnavailable: 1}}`))
		clustertest.Await(c, "web", deploymentRolledOut)
		deploy(c, "broken")
		awaitReplicaSets(c, "broken=3 web:1=4")
		scale := &autoscalingv1.Scale{ObjectMeta: metav1.ObjectMeta{Name: "web"}, Spec: autoscalingv1.ScaleSpec{Replicas: 12}}
		_, err := c.Client.AppsV1().Deployments(c.Namespace).UpdateScale(t.Context(), "web", scale, metav1.UpdateOptions{})
		must(t, err)
		awaitReplicaSets(c, "broken=6 web:1=8")
	})
}

func TestDeploymentRollsBackAndTrimsItsHistory(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		c.Create(webDeployment(`replicas: 1, revisionHistoryLimit: 1`))
		for _, image := range []string{"web:1", "web:2", "web:3", "web:2"} {
			deploy(c, image)
			clustertest.Await(c, "web", deploymentRolledOut)
		}
		for _, rs := range awaitReplicaSets(c, "web:2=1 web:3=0") {
			if *rs.Spec.Replicas == 1 {
				expect(t, "revision", rs.Annotations[revisionAnnotation], "4")
				expect(t, "earlier revisions", rs.Annotations["deployment.kubernetes.io/revision-history"], "2")
			}
		}
	})
}

func TestDeploymentPauses(t *testing.T) {
	scenario(t, func(_ *testing.T, c *clustertest.API) {
		c.Create(webDeployment(`replicas: 1`))
		clustertest.Await(c, "web", deploymentRolledOut)
		clustertest.Edit(c, "web", func(d *appsv1.Deployment) { d.Spec.Paused = true })
		deploy(c, "web:2")
		clustertest.Await(c, "web", deploymentSays(appsv1.DeploymentProgressing, "DeploymentPaused"))
		clustertest.Holds(c, "app=web", 3*time.Second, func(sets []*appsv1.ReplicaSet) bool { return len(sets) == 1 })
		clustertest.Edit(c, "web", func(d *appsv1.Deployment) { d.Spec.Paused = false })
		awaitReplicaSets(c, "web:1=0 web:2=1")
	})
}

func TestDeploymentAdoptsAReplicaSet(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		c.Create(`{apiVersion: apps/v1, kind: ReplicaSet, metadata: {name: earlier, labels: {app: web}}, spec: {replicas: 1,
			selector: {matchLabels: {app: web, made: earlier}},
			template: {metadata: {labels: {app: web, made: earlier}}, spec: {containers: [{name: web, image: "web:0"}]}}}}`)
		clustertest.AwaitCount(c, "made=earlier", 1, isReady)
		d := c.Create(webDeployment(`replicas: 1`))
		for _, rs := range awaitReplicaSets(c, "web:0=0 web:1=1") {
			expect(t, rs.Name+" is controlled", metav1.IsControlledBy(rs, d), true)
		}
	})
}
