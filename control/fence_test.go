package control_test

import (
	"sync/atomic"
	"testing"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

// withLingeringPod has a Pod that lingers once it is deleted, and a controller that makes a write about it in every reconcile.
func withLingeringPod(
	t *testing.T, write func(*corev1.Pod, child) control.Write, test func(c *clustertest.Cluster, reconciles *atomic.Int32),
) {
	var reconciles atomic.Int32
	opts := clustertest.Options{Controllers: []string{"none"}, Extra: []control.Runner{control.Controller[subject]{
		Identity: control.Identity{Name: "test"},
		For:      kinds.ReplicaSets,
		Uses: []control.Access{
			kinds.Pods.Read(control.Delete), kinds.Pods.Subresource("eviction", control.Create),
			children.Read(), children.Subresource("token", control.Create),
		},
		Plan: func(v control.View, _ subject) plan {
			reconciles.Add(1)
			pod, _ := kinds.Pods.Get(v, "default", "victim")
			account, _ := children.Get(v, "default", "default")
			return plan{Writes: []control.Write{write(pod, account)}}
		},
	}}}
	clustertest.RunWith(t, clustertest.ClientGo, opts, func(_ *testing.T, c *clustertest.Cluster) {
		createChild(c, "default", "a")
		c.Create(`{apiVersion: v1, kind: Pod, metadata: {name: victim}, spec: {nodeName: far, containers: [{name: c, image: i}]}}`)
		clustertest.EditStatus(c, "victim", func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodRunning })
		c.Settle()
		test(c, &reconciles)
	})
}

func evict(options *metav1.DeleteOptions) func(*corev1.Pod, child) control.Write {
	return func(pod *corev1.Pod, _ child) control.Write {
		eviction := &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Name: pod.Name}, DeleteOptions: options}
		return kinds.Pods.CreateSubresource(pod, "eviction", eviction)
	}
}

func editOwner(c *clustertest.Cluster) {
	clustertest.Edit(c, "owner", func(rs subject) { rs.Spec.MinReadySeconds++ })
	c.Advance(time.Minute)
}

func TestAWriteThatChangesNothingHoldsNoReconcileBack(t *testing.T) {
	dryRun := metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}}
	for name, write := range map[string]func(*corev1.Pod, child) control.Write{
		"a second eviction":        evict(nil),
		"an eviction as a dry run": evict(&dryRun),
		"a second delete":          func(pod *corev1.Pod, _ child) control.Write { return kinds.Pods.Delete(pod) },
		"a delete as a dry run":    func(pod *corev1.Pod, _ child) control.Write { return kinds.Pods.DeleteWith(pod, dryRun) },
		"a request for a token": func(_ *corev1.Pod, account child) control.Write {
			return children.CreateSubresource(account, "token", &authenticationv1.TokenRequest{})
		},
	} {
		t.Run(name, func(t *testing.T) {
			withLingeringPod(t, write, func(c *clustertest.Cluster, reconciles *atomic.Int32) {
				createSubject(c, 0)
				c.Settle()
				before := reconciles.Load()
				editOwner(c)
				wantEqual(t, "reconciles after a change", reconciles.Load()-before, 1)
			})
		})
	}
}

func TestAnEvictionIsFenced(t *testing.T) {
	withLingeringPod(t, evict(nil), func(c *clustertest.Cluster, reconciles *atomic.Int32) {
		release := c.Lag("pods")
		createSubject(c, 0)
		c.Settle()
		editOwner(c)
		wantEqual(t, "reconciles while the cache lags", reconciles.Load(), 1)
		release()
		c.Settle()
		wantEqual(t, "more reconciles afterwards", reconciles.Load() > 1, true)
	})
}
