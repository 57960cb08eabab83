package resourcequota_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
	"github.com/setpoint/setpoint/internal/testonly/controllertest"
)

func TestQuotaFollowsUseAndHoldsARollout(t *testing.T) {
	clustertest.Run(t, clustertest.Options{Nodes: 1}, func(t *testing.T, c *clustertest.Cluster) {
		used := func() []string {
			status := clustertest.Get[*corev1.ResourceQuota](c, "q").Status.Used
			return []string{status.Name("requests.cpu", "").String(), status.Name("count/deployments.apps", "").String()}
		}
		c.Create(`{apiVersion: v1, kind: ResourceQuota, metadata: {name: q},
			spec: {hard: {requests.cpu: 500m, count/deployments.apps: 5}}}`)
		controllertest.WantSettled(t, c, used, "0", "0")
		web := c.Create(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: web},
			spec: {replicas: 5, selector: {matchLabels: {app: web}},
			template: {metadata: {labels: {app: web}},
			spec: {containers: [{name: c, image: i, resources: {requests: {cpu: 200m}}}]}}}}`)
		c.Advance(time.Minute)
		controllertest.WantSettled(t, c, used, "400m", "1")
		c.Delete(web)
		controllertest.WantSettled(t, c, used, "0", "0")
	})
}

func TestARecountKeepsWhatAdmissionHasJustCharged(t *testing.T) {
	controllertest.RunWithClientGo(t, 0, func(t *testing.T, c *clustertest.Cluster) {
		used := func() int64 { return clustertest.Get[*corev1.ResourceQuota](c, "few").Status.Used.Pods().Value() }
		c.Create(`{apiVersion: v1, kind: ResourceQuota, metadata: {name: few}, spec: {hard: {pods: 2}}}`)
		c.Advance(time.Minute)
		clustertest.EditStatus(c, "few", func(q *corev1.ResourceQuota) {
			q.Status.Used[corev1.ResourcePods] = resource.MustParse("1")
		})
		c.Advance(4 * time.Second)
		if used() != 1 {
			t.Error("the charge was taken back while its Pod may be on its way")
		}
		c.Advance(time.Second)
		if used() != 0 {
			t.Error("the charge for a Pod that never came stays")
		}
	})
}
