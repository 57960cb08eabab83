package replicaset_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
	"github.com/setpoint/setpoint/internal/testonly/controllertest"
)

// With no nodes and no scheduler, the tests say what becomes of each Pod.
var alone = clustertest.Options{Controllers: []string{"replicaset", "serviceaccount"}}

func create(c *clustertest.Cluster, replicas int) {
	c.Create(fmt.Sprintf(`{apiVersion: apps/v1, kind: ReplicaSet, metadata: {name: web}, spec: {replicas: %d,
		selector: {matchLabels: {app: web}},
		template: {metadata: {labels: {app: web, tier: front}}, spec: {containers: [{name: web, image: nginx}]}}}}`,
		replicas))
	c.Settle()
}

func edit(c *clustertest.Cluster, change func(*appsv1.ReplicaSet)) {
	clustertest.Edit(c, "web", change)
	c.Settle()
}

func scale(c *clustertest.Cluster, replicas int32) {
	edit(c, func(rs *appsv1.ReplicaSet) { rs.Spec.Replicas = &replicas })
}

func web(c *clustertest.Cluster) *appsv1.ReplicaSet {
	return clustertest.Get[*appsv1.ReplicaSet](c, "web")
}

func pods(c *clustertest.Cluster) []*corev1.Pod { return clustertest.List[*corev1.Pod](c, "app=web") }

func makeReady(c *clustertest.Cluster, pod *corev1.Pod) {
	clustertest.EditStatus(c, pod.Name, func(pod *corev1.Pod) {
		pod.Status.Phase = corev1.PodRunning
		pod.Status.Conditions = []corev1.PodCondition{
			{Type: corev1.PodReady, Status: corev1.ConditionTrue, LastTransitionTime: metav1.Now()},
		}
	})
}

func TestKeepsTheWantedNumber(t *testing.T) {
	clustertest.Run(t, alone, func(t *testing.T, c *clustertest.Cluster) {
		create(c, 3)
		c.Delete(pods(c)[0])
		c.Settle()
		controllertest.Want(t, "Pods after one was deleted", len(pods(c)), 3)

		all := pods(c)
		makeReady(c, all[1])
		c.Settle()
		scale(c, 1)
		controllertest.Want(t, "Pods", len(pods(c)), 1)
		controllertest.Want(t, "the survivor", pods(c)[0].Name, all[1].Name)
		controllertest.Want(t, "observed generation", web(c).Status.ObservedGeneration, 2)
		for _, event := range []string{
			"SuccessfulCreate: Created pod: " + all[0].Name, "SuccessfulDelete: Deleted pod: " + all[0].Name,
		} {
			controllertest.Want(t, event, slices.Contains(c.Events("web"), event), true)
		}

		settled := c.Revision()
		c.StopControllers()
		c.StartControllers()
		c.Advance(10 * time.Minute)
		controllertest.Want(t, "revision of a settled cluster", c.Revision(), settled)
	})
}

func TestScalesBeyondOneBurst(t *testing.T) {
	clustertest.RunWith(t, clustertest.Embedded, alone, func(t *testing.T, c *clustertest.Cluster) {
		deletes := c.CountWrites("delete", "pods") // creates would vary: among so many, two random names may clash
		create(c, 510)
		controllertest.Want(t, "replicas", web(c).Status.Replicas, 510)
		controllertest.Want(t, "deletes", deletes(), 0)
	})
}

func TestAdoptsAndReleases(t *testing.T) {
	clustertest.Run(t, alone, func(t *testing.T, c *clustertest.Cluster) {
		c.Create(`{apiVersion: v1, kind: Pod, metadata: {name: stray, labels: {app: web}},
			spec: {containers: [{name: web, image: nginx}]}}`)
		c.Settle()
		create(c, 2)
		controllertest.Want(t, "Pods", len(pods(c)), 2)
		controllertest.Want(t, "adopted", metav1.IsControlledBy(clustertest.Get[*corev1.Pod](c, "stray"), web(c)), true)
		controllertest.Want(t, "fully labeled", web(c).Status.FullyLabeledReplicas, 1)

		clustertest.Edit(c, "stray", func(pod *corev1.Pod) { pod.Labels["app"] = "debug" })
		c.Settle()
		controllertest.Want(t, "owners of the released Pod", len(clustertest.Get[*corev1.Pod](c, "stray").OwnerReferences), 0)
		controllertest.Want(t, "fully labeled", web(c).Status.FullyLabeledReplicas, 2)
	})
}

func TestReplacesATerminatingPod(t *testing.T) {
	clustertest.Run(t, alone, func(t *testing.T, c *clustertest.Cluster) {
		create(c, 1)
		c.Delete(clustertest.Edit(c, pods(c)[0].Name, func(pod *corev1.Pod) {
			pod.Finalizers = []string{"example.com/hold"}
		}))
		c.Settle()
		controllertest.Want(t, "replicas", web(c).Status.Replicas, 1)
		controllertest.Want(t, "terminating", *web(c).Status.TerminatingReplicas, 1)
	})
}

func TestCreatesNothingWhileBeingDeleted(t *testing.T) {
	clustertest.Run(t, alone, func(t *testing.T, c *clustertest.Cluster) {
		create(c, 2)
		edit(c, func(rs *appsv1.ReplicaSet) { rs.Finalizers = []string{"example.com/hold"} })
		c.Delete(web(c))
		c.Settle()
		c.Delete(pods(c)[0])
		c.Settle()
		controllertest.Want(t, "Pods", len(pods(c)), 1)
		controllertest.Want(t, "replicas", web(c).Status.Replicas, 1)
	})
}

func TestEachPodBecomesAvailableAtItsOwnTime(t *testing.T) {
	clustertest.Run(t, alone, func(t *testing.T, c *clustertest.Cluster) {
		create(c, 2)
		edit(c, func(rs *appsv1.ReplicaSet) { rs.Spec.MinReadySeconds = 30 })
		start := time.Now().Truncate(time.Second)
		makeReady(c, pods(c)[0])
		c.Advance(10 * time.Second)
		makeReady(c, pods(c)[1])
		for before, due := range []time.Duration{30 * time.Second, 40 * time.Second} {
			c.Advance(time.Until(start.Add(due)) - time.Millisecond)
			controllertest.Want(t, "ready", web(c).Status.ReadyReplicas, 2)
			controllertest.Want(t, "available just before", int(web(c).Status.AvailableReplicas), before)
			c.Advance(time.Millisecond)
			controllertest.Want(t, "available on time", int(web(c).Status.AvailableReplicas), before+1)
		}
	})
}

func TestScalesDownOnANodeThatASiblingAlsoUses(t *testing.T) {
	clustertest.Run(t, alone, func(t *testing.T, c *clustertest.Cluster) {
		const spec = `containers: [{name: web, image: nginx}]`
		for pod, app := range map[string]string{"a": "web", "b": "web", "c": "web", "c-sibling": "older"} {
			c.Create(fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %s, labels: {app: %s}},
				spec: {nodeName: %s, %s}}`, pod, app, pod[:1], spec))
		}
		c.Settle()
		for app, replicas := range map[string]int{"web": 3, "older": 1} {
			c.Create(fmt.Sprintf(`{apiVersion: apps/v1, kind: ReplicaSet,
				metadata: {name: %[1]s, ownerReferences: [{apiVersion: apps/v1, kind: Deployment, name: parent,
				uid: parent, controller: true}]},
				spec: {replicas: %[2]d, selector: {matchLabels: {app: %[1]s}},
				template: {metadata: {labels: {app: %[1]s}}, spec: {%[3]s}}}}`, app, replicas, spec))
		}
		c.Settle()
		scale(c, 2)
		for _, pod := range pods(c) {
			controllertest.Want(t, pod.Name+" is deleted", pod.DeletionTimestamp != nil, pod.Name == "c")
		}
	})
}
