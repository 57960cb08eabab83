package disruption_test

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
	"github.com/setpoint/setpoint/internal/testonly/controllertest"
)

func TestPDBPacesEvictions(t *testing.T) {
	clustertest.Run(t, clustertest.Options{Nodes: 1}, func(t *testing.T, c *clustertest.Cluster) {
		budget := func() []string {
			status := clustertest.Get[*policyv1.PodDisruptionBudget](c, "web").Status
			return []string{fmt.Sprintf("%d healthy of %d, %d needed, %d to spare: %s",
				status.CurrentHealthy, status.ExpectedPods, status.DesiredHealthy, status.DisruptionsAllowed,
				status.Conditions[0].Reason)}
		}
		evict := func(pod *corev1.Pod) error {
			eviction := &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}}
			return c.Client.CoreV1().RESTClient().Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).
				SubResource("eviction").Body(eviction).MaxRetries(0).Do(t.Context()).Error()
		}
		c.Create(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: web},
			spec: {replicas: 4, selector: {matchLabels: {app: web}},
			template: {metadata: {labels: {app: web}}, spec: {containers: [{name: c, image: i,
			readinessProbe: {initialDelaySeconds: 30, tcpSocket: {port: 1}}}]}}}}`)
		c.Create(`{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: web},
			spec: {maxUnavailable: 10%, selector: {matchLabels: {app: web}}}}`)
		c.Advance(time.Minute)
		controllertest.WantSettled(t, c, budget, "4 healthy of 4, 3 needed, 1 to spare: SufficientPods")

		pods := clustertest.List[*corev1.Pod](c, "app=web")
		if first, second := evict(pods[0]), evict(pods[1]); first != nil || !apierrors.IsTooManyRequests(second) {
			t.Errorf("got %v and %v, want one eviction granted and one refused", first, second)
		}
		controllertest.WantSettled(t, c, budget, "3 healthy of 4, 3 needed, 0 to spare: InsufficientPods")
		c.Advance(time.Minute)
		controllertest.WantSettled(t, c, budget, "4 healthy of 4, 3 needed, 1 to spare: SufficientPods")

		// An eviction that was granted and never carried out.
		clustertest.EditStatus(c, "web", func(b *policyv1.PodDisruptionBudget) {
			b.Status.DisruptedPods = map[string]metav1.Time{pods[1].Name: metav1.Now()}
		})
		controllertest.WantSettled(t, c, budget, "3 healthy of 4, 3 needed, 0 to spare: InsufficientPods")
		c.Advance(2 * time.Minute)
		controllertest.WantSettled(t, c, budget, "4 healthy of 4, 3 needed, 1 to spare: SufficientPods")

		c.Create(`{apiVersion: v1, kind: Pod, metadata: {name: other, labels: {app: web},
			ownerReferences: [{apiVersion: example.com/v1, kind: Widget, name: w, uid: "1", controller: true}]},
			spec: {containers: [{name: c, image: i}]}}`)
		controllertest.WantSettled(t, c, budget, "5 healthy of 4, 3 needed, 0 to spare: SyncFailed")
		clustertest.Edit(c, "web", func(b *policyv1.PodDisruptionBudget) {
			b.Spec.MaxUnavailable, b.Spec.MinAvailable = nil, new(intstr.FromInt32(2))
		})
		controllertest.WantSettled(t, c, budget, "5 healthy of 5, 2 needed, 3 to spare: SufficientPods")
	})
}

var onlyDisruption = clustertest.Options{Controllers: []string{"disruption", "serviceaccount"}}

func createCoveredPod(c *clustertest.Cluster, name, metadata string, conditions ...corev1.PodCondition) {
	c.Create(`{apiVersion: v1, kind: Pod, metadata: {name: ` + name + `, labels: {app: web}, ` + metadata + `},
		spec: {containers: [{name: c, image: i}]}}`)
	clustertest.EditStatus(c, name, func(pod *corev1.Pod) {
		pod.Status.Conditions = slices.Concat(conditions, []corev1.PodCondition{
			{Type: corev1.PodReady, Status: corev1.ConditionTrue},
		})
	})
}

func TestPDBFollowsTheScaleOfCustomOwners(t *testing.T) {
	clustertest.Run(t, onlyDisruption, func(t *testing.T, c *clustertest.Cluster) {
		c.ForbidBadWrites()
		c.Create(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: farms.example.com},
			spec: {group: example.com, scope: Namespaced, names: {kind: Farm, plural: farms},
			versions: [{name: v1, served: true, storage: true,
			schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}},
			subresources: {scale: {specReplicasPath: .spec.size, statusReplicasPath: .status.size}}}]}}`)
		c.AwaitServed("example.com/v1")
		create := func(name string) types.UID {
			return c.Create(`{apiVersion: example.com/v1, kind: Farm, metadata: {name: ` + name + `},
				spec: {size: 2}}`).GetUID()
		}
		for _, name := range []string{"a", "b"} {
			createCoveredPod(c, name, fmt.Sprintf(`ownerReferences: [{apiVersion: example.com/v1, kind: Farm, name: %s,
				uid: %s, controller: true}]`, name, create(name)))
		}
		c.Create(`{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: web},
			spec: {minAvailable: 25%, selector: {matchLabels: {app: web}}}}`)
		budget := func() []string {
			status := clustertest.Get[*policyv1.PodDisruptionBudget](c, "web").Status
			return []string{
				fmt.Sprintf("%d of %d %s", status.DisruptionsAllowed, status.ExpectedPods, status.Conditions[0].Message),
			}
		}
		controllertest.WantSettled(t, c, budget, "1 of 4 ")

		const farm = "/apis/example.com/v1/namespaces/default/farms/a"
		client := c.Client.CoreV1().RESTClient()
		patch := []byte(`{"spec":{"size":6}}`)
		if err := client.Patch(types.MergePatchType).AbsPath(farm).Body(patch).Do(t.Context()).Error(); err != nil {
			t.Fatal(err)
		}
		c.Advance(30 * time.Second)
		controllertest.WantSettled(t, c, budget, "0 of 8 ")

		if err := client.Delete().AbsPath(farm).Do(t.Context()).Error(); err != nil {
			t.Fatal(err)
		}
		create("a")
		c.Advance(30 * time.Second)
		controllertest.WantSettled(t, c, budget, `0 of 8 found no controllers for pod "a"`)
	})
}

func TestDisruptionsThatNeverCameAreForgottenAfterTwoMinutes(t *testing.T) {
	clustertest.RunWith(t, clustertest.Embedded, onlyDisruption, func(t *testing.T, c *clustertest.Cluster) {
		for name, reason := range map[string]string{
			"evicted": "EvictionByEvictionAPI", "stopped": corev1.PodReasonTerminationByKubelet,
		} {
			createCoveredPod(c, name, "", corev1.PodCondition{
				Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue, Reason: reason, LastTransitionTime: metav1.Now(),
			})
		}
		c.Create(`{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: web},
			spec: {minAvailable: 1, selector: {matchLabels: {app: web}}}}`)
		clustertest.EditStatus(c, "web", func(b *policyv1.PodDisruptionBudget) {
			b.Status.DisruptedPods = map[string]metav1.Time{
				"evicted": metav1.Now(), "gone": metav1.Now(), "stopped": metav1.NewTime(time.Now().Add(-time.Second)),
			}
		})
		state := func() (facts []string) {
			for _, pod := range clustertest.List[*corev1.Pod](c, "") {
				facts = append(facts, pod.Name+" "+string(pod.Status.Conditions[0].Status))
			}
			pdb := clustertest.Get[*policyv1.PodDisruptionBudget](c, "web")
			facts = append(facts, slices.Collect(maps.Keys(pdb.Status.DisruptedPods))...)
			return append(facts, c.Events("evicted")...)
		}
		c.Advance(118 * time.Second)
		c.StopControllers()
		c.StartControllers()
		// The eviction of "stopped" is older than that Pod.
		controllertest.WantSettled(t, c, state, "evicted True", "stopped True", "evicted")
		c.Advance(2 * time.Second)
		controllertest.WantSettled(t, c, state, "evicted False", "stopped True",
			"NotDeleted: Pod was expected by PDB default/web to be deleted but it wasn't")
	})
}

func TestPDBsWithoutASelectorOrOverHugeWorkloads(t *testing.T) {
	clustertest.RunWith(t, clustertest.Embedded, onlyDisruption, func(t *testing.T, c *clustertest.Cluster) {
		c.ForbidBadWrites()
		for _, name := range []string{"a", "b"} {
			owner := c.Create(`{apiVersion: v1, kind: ReplicationController, metadata: {name: ` + name + `},
				spec: {replicas: 2147483647,
				template: {metadata: {labels: {app: web}}, spec: {containers: [{name: c, image: i}]}}}}`)
			createCoveredPod(c, name, fmt.Sprintf(`ownerReferences: [{apiVersion: v1, kind: ReplicationController,
				name: %s, uid: %s, controller: true}]`, name, owner.GetUID()))
		}
		c.Create(`{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: all},
			spec: {maxUnavailable: 1, selector: {}}}`)
		c.Create(`{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: none}, spec: {maxUnavailable: 1}}`)
		controllertest.WantSettled(t, c, func() (counts []string) {
			for _, b := range clustertest.List[*policyv1.PodDisruptionBudget](c, "") {
				counts = append(counts, fmt.Sprintf("%s at %d: %d of %d", b.Name, b.Status.ObservedGeneration,
					b.Status.CurrentHealthy, b.Status.ExpectedPods))
			}
			return counts
		}, "all at 1: 2 of 2147483647", "none at 1: 0 of 0")
	})
}
