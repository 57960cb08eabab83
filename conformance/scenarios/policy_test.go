package scenarios_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

// awaitBudget waits until a PodDisruptionBudget has a status such as "3 healthy of 4, 2 needed, 1 to spare:
// SufficientPods".
func awaitBudget(c *clustertest.API, name, want string) {
	clustertest.Await(c, name, func(b *policyv1.PodDisruptionBudget) bool {
		s := b.Status
		return len(s.Conditions) == 1 && want == fmt.Sprintf("%d healthy of %d, %d needed, %d to spare: %s",
			s.CurrentHealthy, s.ExpectedPods, s.DesiredHealthy, s.DisruptionsAllowed, s.Conditions[0].Reason)
	})
}

func budgetFor(app, limit string) string {
	return `{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: ` + app + `}, spec: {` + limit +
		`, selector: {matchLabels: {app: ` + app + `}}}}`
}

func askEviction(t *testing.T, c *clustertest.API, pod string) error {
	eviction := &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: c.Namespace, Name: pod}}
	return c.Client.CoreV1().RESTClient().Post().Namespace(c.Namespace).Resource("pods").Name(pod).SubResource("eviction").
		Body(eviction).MaxRetries(0).Do(t.Context()).Error()
}

func TestBudgetBlocksEvictionsUntilItIsRelaxed(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		c.Create(budgetFor("web", `minAvailable: 100%`))
		c.AwaitEvent("web", "NoPods")
		c.Create(webDeployment(`replicas: 3`))
		awaitBudget(c, "web", "3 healthy of 3, 3 needed, 0 to spare: InsufficientPods")
		pod := clustertest.List[*corev1.Pod](c, "app=web")[0].Name
		expect(t, "the eviction is refused", apierrors.IsTooManyRequests(askEviction(t, c, pod)), true)
		clustertest.Edit(c, "web", func(b *policyv1.PodDisruptionBudget) {
			b.Spec.MinAvailable = new(intstr.FromString("50%"))
		})
		awaitBudget(c, "web", "3 healthy of 3, 2 needed, 1 to spare: SufficientPods")
		must(t, askEviction(t, c, pod))
		clustertest.AwaitGone[*corev1.Pod](c, pod)
		clustertest.Await(c, "web", func(b *policyv1.PodDisruptionBudget) bool {
			return len(b.Status.DisruptedPods) == 0 && b.Status.DisruptionsAllowed == 1
		})
	})
}

func TestBudgetThatHoldsLetsTheUnreadyPodGo(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		c.Create(`{apiVersion: v1, kind: Pod, metadata: {name: well, labels: {app: web}},
			spec: {containers: [{name: c, image: i}]}}`)
		c.Create(`{apiVersion: v1, kind: Pod, metadata: {name: ill, labels: {app: web}},
			spec: {containers: [{name: c, image: i}], schedulingGates: [{name: example.com/wait}]}}`)
		// It has no node, whose status writes could conflict with the eviction.
		clustertest.EditStatus(c, "ill", func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodRunning })
		c.Create(budgetFor("web", `minAvailable: 1`))
		awaitBudget(c, "web", "1 healthy of 2, 1 needed, 0 to spare: InsufficientPods")
		expect(t, "the ready Pod is protected", apierrors.IsTooManyRequests(askEviction(t, c, "well")), true)
		must(t, askEviction(t, c, "ill"))
	})
}

// nudgeUntil keeps changing an object until it is as wanted. Upstream learns of a new kind
// within 30 s, and then does not look again at the objects that needed it.
func nudgeUntil[T control.Object](t *testing.T, c *clustertest.API, name string, change func(T), wanted func(T) bool) {
	t.Helper()
	for range 120 {
		if wanted(clustertest.Edit(c, name, change)) {
			return
		}
		<-time.After(time.Second)
	}
	t.Fatalf("%s is not as wanted: %v", name, clustertest.Get[T](c, name))
}

func TestBudgetAsksACustomOwnerForItsScale(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		relabel := func(b *policyv1.PodDisruptionBudget) { b.Labels = map[string]string{"after": b.ResourceVersion} }
		_, scale := createFarm(c, 3)
		c.Create(budgetFor("farm", `maxUnavailable: 1`))
		nudgeUntil(t, c, "farm", relabel, func(b *policyv1.PodDisruptionBudget) bool { return b.Status.ExpectedPods > 0 })
		awaitBudget(c, "farm", "1 healthy of 3, 2 needed, 0 to spare: InsufficientPods")
		must(t, c.Client.AutoscalingV1().RESTClient().Patch(types.MergePatchType).AbsPath(scale).
			Body([]byte(`{"spec":{"replicas":1}}`)).Do(t.Context()).Error())
		nudgeUntil(t, c, "farm", relabel, func(b *policyv1.PodDisruptionBudget) bool { return b.Status.ExpectedPods == 1 })
		awaitBudget(c, "farm", "1 healthy of 1, 0 needed, 1 to spare: SufficientPods")
	})
}

func TestBudgetReportsPodsThatItCannotCount(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		c.Create(`{apiVersion: v1, kind: Pod, metadata: {name: alone, labels: {app: bare}},
			spec: {containers: [{name: c, image: i}]}}`)
		c.Create(budgetFor("bare", `maxUnavailable: 1`))
		c.AwaitEvent("bare", "UnmanagedPods")
		awaitBudget(c, "bare", "1 healthy of 0, 0 needed, 0 to spare: InsufficientPods")

		owner := c.Create(`{apiVersion: v1, kind: ConfigMap, metadata: {name: owner}}`)
		c.Create(fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: kept, labels: {app: odd},
			ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: owner, uid: %s, controller: true}]},
			spec: {containers: [{name: c, image: i}]}}`, owner.GetUID()))
		c.Create(budgetFor("odd", `maxUnavailable: 1`))
		expect(t, "event", c.AwaitEvent("odd", "CalculateExpectedPodCountFailed").Message,
			"Failed to calculate the number of expected pods: configmaps does not implement the scale subresource")
	})
}

func TestStaleDisruptionTargetIsWithdrawn(t *testing.T) {
	scenario(t, func(_ *testing.T, c *clustertest.API) {
		c.Create(`{apiVersion: v1, kind: Pod, metadata: {name: spared},
			spec: {containers: [{name: c, image: i}], schedulingGates: [{name: example.com/wait}]}}`)
		clustertest.EditStatus(c, "spared", func(pod *corev1.Pod) {
			pod.Status.Conditions = append(pod.Status.Conditions, corev1.PodCondition{
				Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue,
				LastTransitionTime: metav1.NewTime(time.Now().Add(-115 * time.Second)),
			})
		})
		clustertest.Await(c, "spared", func(pod *corev1.Pod) bool {
			return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
				return c.Type == corev1.DisruptionTarget && c.Status == corev1.ConditionFalse
			})
		})
	})
}

// awaitUsage waits for all of a quota's usage, as in "pods=1 secrets=0", sorted by name.
func awaitUsage(c *clustertest.API, name, want string) {
	clustertest.Await(c, name, func(q *corev1.ResourceQuota) bool {
		var used []string
		for _, name := range slices.Sorted(maps.Keys(q.Status.Used)) {
			used = append(used, fmt.Sprintf("%s=%s", name, q.Status.Used.Name(name, "")))
		}
		return strings.Join(used, " ") == want
	})
}

func TestQuotaCountsObjectsOfEveryKind(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		c.Create(`{apiVersion: v1, kind: ResourceQuota, metadata: {name: q},
			spec: {hard: {configmaps: 2, count/events: 1, count/nodes: 1,
			count/replicasets.apps: 1, replicationcontrollers: 1, resourcequotas: 1, secrets: 1,
			services: 1, services.nodeports: 1}}}`)
		const idle = "configmaps=1 count/replicasets.apps=0 replicationcontrollers=0 resourcequotas=1 secrets=0 " +
			"services=0 services.nodeports=0"
		awaitUsage(c, "q", idle)
		const template = `template: {metadata: {labels: {app: a}}, spec: {containers: [{name: c, image: i}]}}`
		var made []*unstructured.Unstructured
		for _, manifest := range []string{
			`{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}`,
			`{apiVersion: v1, kind: Secret, metadata: {name: a}}`,
			`{apiVersion: v1, kind: Service, metadata: {name: a}, spec: {type: NodePort, ports: [{port: 80}]}}`,
			`{apiVersion: v1, kind: ReplicationController, metadata: {name: a}, spec: {replicas: 0, ` + template + `}}`,
			`{apiVersion: apps/v1, kind: ReplicaSet, metadata: {name: a},
				spec: {replicas: 0, selector: {matchLabels: {app: a}}, ` + template + `}}`,
		} {
			made = append(made, c.Create(manifest))
		}
		awaitUsage(c, "q",
			"configmaps=2 count/replicasets.apps=1 replicationcontrollers=1 resourcequotas=1 secrets=1 services=1 "+
				"services.nodeports=1")
		_, err := c.TryCreate(`{apiVersion: v1, kind: Secret, metadata: {name: b}}`)
		expect(t, "one more is refused", apierrors.IsForbidden(err), true)
		for _, obj := range made {
			c.Delete(obj)
		}
		awaitUsage(c, "q", idle)
	})
}

func TestQuotaCountsCustomResources(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		createFarm(c, 1)
		farms := corev1.ResourceName("count/farms." + c.Namespace + ".example.com")
		c.Create(`{apiVersion: v1, kind: ResourceQuota, metadata: {name: q}, spec: {hard: {` + string(farms) + `: 5}}}`)
		nudgeUntil(t, c, "q", func(q *corev1.ResourceQuota) {
			q.Spec.Hard[farms] = *resource.NewQuantity(q.Spec.Hard.Name(farms, "").Value()+1, "")
		},
			func(q *corev1.ResourceQuota) bool { return q.Status.Used.Name(farms, "").Value() == 1 })
	})
}

func TestQuotaCountsPodsByScopeAndClaimsByClass(t *testing.T) {
	scenario(t, func(_ *testing.T, c *clustertest.API) {
		for name, spec := range map[string]string{
			"all": `hard: {pods: 9, requests.example.com/gpu: 9, requests.storage: 9Gi,
				gold.storageclass.storage.k8s.io/persistentvolumeclaims: 9}`,
			"best-effort": `hard: {pods: 9}, scopes: [BestEffort]`,
			"terminating": `hard: {pods: 9, requests.cpu: 9, limits.memory: 9Gi}, scopes: [Terminating]`,
		} {
			c.Create(`{apiVersion: v1, kind: ResourceQuota, metadata: {name: ` + name + `}, spec: {` + spec + `}}`)
		}
		clustertest.AwaitCount(c, "", 3, func(q *corev1.ResourceQuota) bool { return len(q.Status.Used) == len(q.Spec.Hard) })
		c.Create(`{apiVersion: v1, kind: Pod, metadata: {name: modest}, spec: {containers: [{name: c, image: i}]}}`)
		c.Create(`{apiVersion: v1, kind: Pod, metadata: {name: greedy},
			spec: {activeDeadlineSeconds: 3600, schedulingGates: [{name: example.com/wait}],
			containers: [{name: c, image: i, resources: {limits: {cpu: 500m, memory: 1Gi, example.com/gpu: 2}}}]}}`)
		c.Create(`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data},
			spec: {storageClassName: gold, accessModes: [ReadWriteOnce], resources: {requests: {storage: 2Gi}}}}`)
		awaitUsage(c, "all",
			"gold.storageclass.storage.k8s.io/persistentvolumeclaims=1 pods=2 requests.example.com/gpu=2 requests.storage=2Gi")
		awaitUsage(c, "best-effort", "pods=1")
		awaitUsage(c, "terminating", "limits.memory=1Gi pods=1 requests.cpu=500m")
		clustertest.EditStatus(c, "greedy", func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodFailed })
		awaitUsage(c, "terminating", "limits.memory=0 pods=0 requests.cpu=0")
	})
}
