package controllers_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

// These are the small controllers without which admission and RBAC would leave things stuck.

func wantSettled(t *testing.T, c *clustertest.Cluster, describe func() []string, want ...string) {
	t.Helper()
	c.Settle()
	if got := describe(); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestNodeTaintsFollowConditions(t *testing.T) {
	clustertest.Run(t, clustertest.Options{}, func(t *testing.T, c *clustertest.Cluster) {
		taints := func() (keys []string) {
			for _, taint := range clustertest.Get[*corev1.Node](c, "a").Spec.Taints {
				keys = append(keys, taint.Key)
			}
			return keys
		}
		c.Create(`{apiVersion: v1, kind: Node, metadata: {name: a}, spec: {taints: [{key: mine, effect: NoSchedule}]},
			status: {conditions: [{type: Ready, status: "False"}]}}`)
		wantSettled(t, c, taints, "mine", corev1.TaintNodeNotReady)
		clustertest.EditStatus(c, "a", func(node *corev1.Node) {
			node.Status.Conditions = []corev1.NodeCondition{{Type: "Ready", Status: "True"}, {Type: "DiskPressure", Status: "True"}}
		})
		wantSettled(t, c, taints, "mine", corev1.TaintNodeDiskPressure)
		clustertest.Edit(c, "a", func(node *corev1.Node) { node.Spec.Unschedulable = true })
		wantSettled(t, c, taints, "mine", corev1.TaintNodeDiskPressure, corev1.TaintNodeUnschedulable)
	})
}

func nameIfExists[T control.Object](c *clustertest.Cluster, name string) []string {
	if _, found := clustertest.Find[T](c, name); found {
		return []string{name}
	}
	return nil
}

func TestStorageInUseOutlastsItsDeletion(t *testing.T) {
	clustertest.Run(t, clustertest.Options{Nodes: 1}, func(t *testing.T, c *clustertest.Cluster) {
		class := c.Create(`{apiVersion: storage.k8s.io/v1, kind: VolumeAttributesClass, metadata: {name: class}, driverName: d, parameters: {a: b}}`)
		volume := c.Create(`{apiVersion: v1, kind: PersistentVolume, metadata: {name: volume},
			spec: {accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, csi: {driver: d, volumeHandle: h}, volumeAttributesClassName: class}}`)
		claim := c.Create(`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: claim},
			spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}, storageClassName: "", volumeAttributesClassName: class}}`)
		pod := c.Create(`{apiVersion: v1, kind: Pod, metadata: {name: user},
			spec: {nodeName: node-1, containers: [{name: c, image: i}], volumes: [{name: v, persistentVolumeClaim: {claimName: claim}}]}}`)
		left := func() []string {
			return slices.Concat(nameIfExists[*storagev1.VolumeAttributesClass](c, "class"),
				nameIfExists[*corev1.PersistentVolume](c, "volume"), nameIfExists[*corev1.PersistentVolumeClaim](c, "claim"))
		}
		c.Settle()
		c.Delete(class)
		c.Delete(volume)
		c.Delete(claim)
		wantSettled(t, c, left, "class", "volume", "claim")
		c.Delete(pod)
		wantSettled(t, c, left)
	})
}

func TestAClaimOutlastsAPodThatTheCacheHasNotSeen(t *testing.T) {
	clustertest.RunWith(t, clustertest.ClientGo, clustertest.Options{}, func(t *testing.T, c *clustertest.Cluster) {
		claim := c.Create(`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: claim},
			spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`)
		defer c.Lag("pods")()
		pod := c.Create(`{apiVersion: v1, kind: Pod, metadata: {name: user},
			spec: {nodeName: far, containers: [{name: c, image: i}], volumes: [{name: v, persistentVolumeClaim: {claimName: claim}}]}}`)
		c.Delete(claim)
		wantSettled(t, c, func() []string { return nameIfExists[*corev1.PersistentVolumeClaim](c, "claim") }, "claim")
		c.Delete(pod, *metav1.NewDeleteOptions(0))
		clustertest.AwaitGone[*corev1.PersistentVolumeClaim](c, "claim")
	})
}

func TestAggregatedRolesGainAndLoseRules(t *testing.T) {
	clustertest.Run(t, clustertest.Options{}, func(t *testing.T, c *clustertest.Cluster) {
		widgetsIn := func() (roles []string) {
			for _, role := range clustertest.List[*rbacv1.ClusterRole](c, "") {
				if slices.ContainsFunc(role.Rules, func(rule rbacv1.PolicyRule) bool { return slices.Contains(rule.Resources, "widgets") }) {
					roles = append(roles, role.Name)
				}
			}
			return roles
		}
		for _, name := range []string{"ring-a", "ring-b"} { // which select each other
			c.Create(fmt.Sprintf(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: %s, labels: {ring: "yes"}},
				aggregationRule: {clusterRoleSelectors: [{matchLabels: {ring: "yes"}}]}}`, name))
		}
		part := c.Create(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole,
			metadata: {name: widgets, labels: {ring: "yes", rbac.authorization.k8s.io/aggregate-to-view: "true"}},
			rules: [{apiGroups: [example.com], resources: [widgets], verbs: [get]}]}`)
		wantSettled(t, c, widgetsIn, "admin", "edit", "ring-a", "ring-b", "view", "widgets")
		c.Delete(part)
		wantSettled(t, c, widgetsIn)
	})
}

func TestQuotaFollowsUseAndHoldsARollout(t *testing.T) {
	clustertest.Run(t, clustertest.Options{Nodes: 1}, func(t *testing.T, c *clustertest.Cluster) {
		used := func() []string {
			status := clustertest.Get[*corev1.ResourceQuota](c, "q").Status.Used
			return []string{status.Name("requests.cpu", "").String(), status.Name("count/deployments.apps", "").String()}
		}
		c.Create(`{apiVersion: v1, kind: ResourceQuota, metadata: {name: q}, spec: {hard: {requests.cpu: 500m, count/deployments.apps: 5}}}`)
		wantSettled(t, c, used, "0", "0")
		web := c.Create(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {replicas: 5, selector: {matchLabels: {app: web}},
			template: {metadata: {labels: {app: web}}, spec: {containers: [{name: c, image: i, resources: {requests: {cpu: 200m}}}]}}}}`)
		c.Advance(time.Minute)
		wantSettled(t, c, used, "400m", "1")
		c.Delete(web)
		wantSettled(t, c, used, "0", "0")
	})
}

func TestBudgetPacesEvictions(t *testing.T) {
	clustertest.Run(t, clustertest.Options{Nodes: 1}, func(t *testing.T, c *clustertest.Cluster) {
		budget := func() []string {
			status := clustertest.Get[*policyv1.PodDisruptionBudget](c, "web").Status
			return []string{fmt.Sprintf("%d healthy of %d, %d needed, %d to spare: %s",
				status.CurrentHealthy, status.ExpectedPods, status.DesiredHealthy, status.DisruptionsAllowed, status.Conditions[0].Reason)}
		}
		evict := func(pod *corev1.Pod) error {
			eviction := &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}}
			return c.Client.CoreV1().RESTClient().Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("eviction").
				Body(eviction).MaxRetries(0).Do(t.Context()).Error()
		}
		c.Create(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {replicas: 4, selector: {matchLabels: {app: web}},
			template: {metadata: {labels: {app: web}}, spec: {containers: [{name: c, image: i, readinessProbe: {initialDelaySeconds: 30, tcpSocket: {port: 1}}}]}}}}`)
		c.Create(`{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: web}, spec: {maxUnavailable: 10%, selector: {matchLabels: {app: web}}}}`)
		c.Advance(time.Minute)
		wantSettled(t, c, budget, "4 healthy of 4, 3 needed, 1 to spare: SufficientPods")

		pods := clustertest.List[*corev1.Pod](c, "app=web")
		if first, second := evict(pods[0]), evict(pods[1]); first != nil || !apierrors.IsTooManyRequests(second) {
			t.Errorf("got %v and %v, want one eviction granted and one refused", first, second)
		}
		wantSettled(t, c, budget, "3 healthy of 4, 3 needed, 0 to spare: InsufficientPods")
		c.Advance(time.Minute)
		wantSettled(t, c, budget, "4 healthy of 4, 3 needed, 1 to spare: SufficientPods")

		// An eviction that was granted and never carried out.
		clustertest.EditStatus(c, "web", func(b *policyv1.PodDisruptionBudget) {
			b.Status.DisruptedPods = map[string]metav1.Time{pods[1].Name: metav1.Now()}
		})
		wantSettled(t, c, budget, "3 healthy of 4, 3 needed, 0 to spare: InsufficientPods")
		c.Advance(2 * time.Minute)
		wantSettled(t, c, budget, "4 healthy of 4, 3 needed, 1 to spare: SufficientPods")

		c.Create(`{apiVersion: v1, kind: Pod, metadata: {name: other, labels: {app: web},
			ownerReferences: [{apiVersion: example.com/v1, kind: Widget, name: w, uid: "1", controller: true}]}, spec: {containers: [{name: c, image: i}]}}`)
		wantSettled(t, c, budget, "5 healthy of 4, 3 needed, 0 to spare: SyncFailed")
		clustertest.Edit(c, "web", func(b *policyv1.PodDisruptionBudget) {
			b.Spec.MaxUnavailable, b.Spec.MinAvailable = nil, new(intstr.FromInt32(2))
		})
		wantSettled(t, c, budget, "5 healthy of 5, 2 needed, 3 to spare: SufficientPods")
	})
}
