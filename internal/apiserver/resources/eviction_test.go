package resources_test

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	policyv1beta1 "k8s.io/api/policy/v1beta1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

func runningPod(c *clustertest.Cluster, name string, ready corev1.ConditionStatus) {
	c.Create(`{apiVersion: v1, kind: Pod, metadata: {name: ` + name + `}, spec: {nodeName: node, containers: [{name: a, image: i}]}}`)
	clustertest.EditStatus(c, name, func(p *corev1.Pod) {
		p.Status.Phase, p.Status.Conditions = corev1.PodRunning, []corev1.PodCondition{{Type: corev1.PodReady, Status: ready}}
	})
}

func budgetForAll(c *clustertest.Cluster, status policyv1.PodDisruptionBudgetStatus) {
	c.Create(`{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: all}, spec: {selector: {}}}`)
	clustertest.EditStatus(c, "all", func(b *policyv1.PodDisruptionBudget) { b.Status = status })
}

func TestEvictionsAtOnceKeepToTheBudget(t *testing.T) {
	run(t, func(t *testing.T, c *clustertest.Cluster) {
		budgetForAll(c, policyv1.PodDisruptionBudgetStatus{ObservedGeneration: 1, DisruptionsAllowed: 3})
		var drain sync.WaitGroup
		for i := range 8 {
			runningPod(c, fmt.Sprint("p", i), corev1.ConditionTrue)
		}
		for _, p := range clustertest.List[*corev1.Pod](c, "") {
			drain.Go(func() {
				err := c.Client.CoreV1().Pods("default").EvictV1(t.Context(),
					&policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Name: p.Name}})
				if err != nil && !apierrors.HasStatusCause(err, policyv1.DisruptionBudgetCause) {
					t.Error(err)
				}
			})
		}
		drain.Wait()
		disrupted := clustertest.Get[*policyv1.PodDisruptionBudget](c, "all").Status.DisruptedPods
		if len(disrupted) != 3 {
			t.Errorf("disrupted %v, want 3", disrupted)
		}
		for _, p := range clustertest.List[*corev1.Pod](c, "") {
			marked := slices.ContainsFunc(p.Status.Conditions, func(c corev1.PodCondition) bool {
				return c.Type == corev1.DisruptionTarget
			})
			if _, want := disrupted[p.Name]; marked != want || (p.DeletionTimestamp != nil) != want {
				t.Errorf("%s: charged %v, marked %v, deleted at %v", p.Name, want, marked, p.DeletionTimestamp)
			}
		}
	})
}

func TestEvictionWithoutCharge(t *testing.T) {
	run(t, func(t *testing.T, c *clustertest.Cluster) {
		evict := func(name string, options *metav1.DeleteOptions) error {
			return c.Client.CoreV1().Pods("default").EvictV1beta1(t.Context(),
				&policyv1beta1.Eviction{ObjectMeta: metav1.ObjectMeta{Name: name}, DeleteOptions: options})
		}
		budgetForAll(c, policyv1.PodDisruptionBudgetStatus{
			ObservedGeneration: 1, DisruptionsAllowed: 1, DesiredHealthy: 1, CurrentHealthy: 2,
		})
		runningPod(c, "well", corev1.ConditionTrue)
		runningPod(c, "ill", corev1.ConditionFalse)
		if err := evict("well", &metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}}); err != nil {
			t.Errorf("a dry run: %v", err)
		}
		if err := evict("well", metav1.NewPreconditionDeleteOptions("another")); !apierrors.IsConflict(err) {
			t.Errorf("another Pod of that name: %v", err)
		}
		if err := evict("ill", metav1.NewDeleteOptions(0)); err != nil {
			t.Errorf("an unready Pod of a healthy budget: %v", err)
		}
		if left := clustertest.List[*corev1.Pod](c, ""); len(left) != 1 || left[0].DeletionTimestamp != nil {
			t.Errorf("left %v", left)
		}
		if status := clustertest.Get[*policyv1.PodDisruptionBudget](c, "all").Status; status.DisruptionsAllowed != 1 {
			t.Errorf("the budget was charged: %v", status)
		}
	})
}

func TestRoutesIntoContainersSayWhyNot(t *testing.T) {
	run(t, func(t *testing.T, c *clustertest.Cluster) {
		runningPod(c, "p", corev1.ConditionTrue)
		expect := func(why string, routes ...string) {
			t.Helper()
			for _, route := range routes {
				err := c.Client.CoreV1().RESTClient().Get().AbsPath("/api/v1/namespaces/default/pods/p", route).Do(t.Context()).Error()
				if !apierrors.IsBadRequest(err) || !strings.Contains(err.Error(), why) {
					t.Errorf("%s: %v", route, err)
				}
			}
		}
		expect("its node node does not exist", "log", "exec", "attach", "portforward", "proxy")
		c.Create(`{apiVersion: v1, kind: Node, metadata: {name: node}}`)
		expect("reports no address", "log", "exec", "attach", "portforward")
		expect("not supported", "proxy", "proxy/healthz")
		clustertest.Edit(c, "node", func(node *corev1.Node) { node.Labels = map[string]string{"setpoint.dev/simulated": "true"} })
		expect("is simulated", "exec", "attach", "portforward", "proxy")
	})
}
