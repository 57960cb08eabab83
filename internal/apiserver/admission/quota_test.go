package admission_test

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

func quota(spec string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: ResourceQuota, metadata: {name: q}, spec: {%s}}`, spec)
}

// enforce creates a quota with the status that the controller would give it in an empty namespace.
func enforce(c *cluster, spec string) {
	c.Create(quota(spec))
	forgetUsage(c)
}

func forgetUsage(c *cluster) {
	clustertest.EditStatus(c, "q", func(q *corev1.ResourceQuota) {
		q.Status = corev1.ResourceQuotaStatus{Hard: q.Spec.Hard, Used: corev1.ResourceList{}}
		for name := range q.Spec.Hard {
			q.Status.Used[name] = resource.Quantity{}
		}
	})
}

func wantUsed(t *testing.T, c *cluster, want string) {
	t.Helper()
	wantYAML(t, clustertest.Get[*corev1.ResourceQuota](c, "q").Status.Used, want)
}

func TestPodsAreCharged(t *testing.T) {
	const small = "resources: {limits: {cpu: 400m, memory: 1Mi}}"
	run(t, func(t *testing.T, c *cluster) {
		enforce(c, "hard: {pods: 5, requests.cpu: 1, limits.memory: 1Gi}")
		wantRefused(t, c, pod("name: p", "", ""), "failed quota: q: must specify limits.memory for: a; requests.cpu for: a")
		_, err := c.Client.CoreV1().Pods("default").Create(t.Context(), parse[corev1.Pod](t, pod("name: dry", "", small)), dryRun)
		must(t, err)
		c.Create(pod("name: p", "", small))
		c.Create(pod("name: q", "", small))
		wantUsed(t, c, "{pods: 2, requests.cpu: 800m, limits.memory: 2Mi}")
		wantRefused(t, c, pod("name: r", "", small),
			"exceeded quota: q, requested: requests.cpu=400m, used: requests.cpu=800m, limited: requests.cpu=1")

		resize := func(cpu string) error {
			_, err := clustertest.TryEdit(c, "p", "resize", func(p *corev1.Pod) {
				resources := p.Spec.Containers[0].Resources
				resources.Requests[corev1.ResourceCPU], resources.Limits[corev1.ResourceCPU] = resource.MustParse(cpu),
					resource.MustParse(cpu)
			})
			return err
		}
		wantError(t, resize("700m"), "requested: requests.cpu=300m")
		must(t, resize("600m"))
		wantUsed(t, c, "{pods: 2, requests.cpu: 1, limits.memory: 2Mi}")
	})
}

func TestWhatEachObjectCosts(t *testing.T) {
	const service = `{apiVersion: v1, kind: Service, metadata: {generateName: s}, spec: {ports: [{name: a, port: 1}, {name: b, port: 2}], %s}}`
	const anyPod, requests = "generateName: p", "resources: {requests: {cpu: 1}}"
	const critical = "scopeSelector: {matchExpressions: [{scopeName: PriorityClass, operator: %s, values: [system-node-critical]}]}"
	for _, tt := range []struct{ hard, scopes, free, costly string }{
		{"pods", "scopes: [BestEffort]", pod(anyPod, "", requests), pod(anyPod, "", "")},
		{"pods", "scopes: [NotBestEffort, Terminating]", pod(anyPod, "", requests), pod(anyPod, "activeDeadlineSeconds: 5", requests)},
		{"pods", fmt.Sprintf(critical, "In"), pod(anyPod, "", ""), pod(anyPod, "priorityClassName: system-node-critical", "")},
		{"pods", fmt.Sprintf(critical, "NotIn"), pod(anyPod, "priorityClassName: system-node-critical", ""), pod(anyPod, "", "")},
		{"pods", "scopes: [CrossNamespacePodAffinity]", pod(anyPod, "", ""),
			pod(anyPod, "affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: zone, namespaces: [x]}]}}", "")},
		{"requests.example.com/gpu", "", pod(anyPod, "", ""), pod(anyPod, "", "resources: {limits: {example.com/gpu: 1}}")},
		{"services.nodeports", "", fmt.Sprintf(service, "type: LoadBalancer, allocateLoadBalancerNodePorts: false"),
			fmt.Sprintf(service, "type: NodePort")},
		{"services.loadbalancers", "", fmt.Sprintf(service, "type: NodePort"), fmt.Sprintf(service, "type: LoadBalancer")},
		{"gold.storageclass.storage.k8s.io/requests.storage", "", claim("a", "1Gi", ""), claim("b", "1Gi", "storageClassName: gold")},
		{"count/configmaps", "", pod(anyPod, "", ""), configMap("name: a")},
	} {
		run(t, func(t *testing.T, c *cluster) {
			enforce(c, fmt.Sprintf("hard: {%s: 0}, %s", tt.hard, tt.scopes))
			c.Create(tt.free)
			wantRefused(t, c, tt.costly, "exceeded quota: q, requested: "+tt.hard)
		})
	}
}

func TestAQuotaWithoutACountRefuses(t *testing.T) {
	run(t, func(t *testing.T, c *cluster) {
		c.Create(quota("hard: {configmaps: 9}"))
		clustertest.EditStatus(c, "q", func(q *corev1.ResourceQuota) { q.Status.Hard = q.Spec.Hard })
		wantRefused(t, c, configMap("name: a"), "status unknown for quota: q")
	})
}

func TestConcurrentCreatesFillAQuotaExactly(t *testing.T) {
	const limit, senders = 7, 40
	race := func(t *testing.T, c *cluster, between func()) {
		var accepted atomic.Int32
		var all sync.WaitGroup
		for i := range senders {
			p := parse[corev1.Pod](t, pod(fmt.Sprint("name: p", i), "", ""))
			all.Go(func() {
				if _, err := c.Client.CoreV1().Pods("default").Create(t.Context(), p, metav1.CreateOptions{}); err == nil {
					accepted.Add(1)
				} else {
					wantError(t, err, "exceeded quota")
				}
				between()
			})
		}
		all.Wait()
		if accepted.Load() != limit {
			t.Errorf("%d Pods were accepted, want %d", accepted.Load(), limit)
		}
	}
	t.Run("with the controller", func(t *testing.T) {
		clustertest.Run(t, clustertest.Options{Controllers: []string{"serviceaccount", "resourcequota"}}, func(t *testing.T, c *cluster) {
			c.Create(quota(fmt.Sprintf("hard: {pods: %d}", limit)))
			c.Settle()
			race(t, c, func() {})
			c.Settle()
			wantUsed(t, c, fmt.Sprintf("{pods: %d}", limit))
		})
	})
	t.Run("with a status that keeps falling back to zero", func(t *testing.T) {
		run(t, func(t *testing.T, c *cluster) {
			enforce(c, fmt.Sprintf("hard: {pods: %d}", limit))
			race(t, c, func() { forgetUsage(c) })
		})
	})
}
