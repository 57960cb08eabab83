package garbagecollector_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
	"github.com/setpoint/setpoint/internal/testonly/controllertest"
)

func TestGarbageThatCannotBeWatchedIsCollected(t *testing.T) {
	opts := clustertest.Options{Controllers: []string{"garbagecollector"}}
	clustertest.RunWith(t, clustertest.Embedded, opts, func(t *testing.T, c *clustertest.Cluster) {
		reports := controllertest.ServeReports(c, "list", "delete")
		top := c.Create(`{apiVersion: v1, kind: ConfigMap, metadata: {name: top}}`)
		reports.Add("default", "unowned")
		middle := reports.Add("default", "middle", metav1.OwnerReference{
			APIVersion: "v1", Kind: "ConfigMap", Name: "top", UID: top.GetUID(),
		})
		c.Create(`{apiVersion: v1, kind: ConfigMap, metadata: {name: bottom}}`)
		clustertest.Edit(c, "bottom", func(m *corev1.ConfigMap) { m.OwnerReferences = []metav1.OwnerReference{middle} })
		c.Advance(time.Minute) // at first its owner is newer than the last list
		controllertest.WantExists[*corev1.ConfigMap](t, c, "bottom", true)

		c.Delete(top)
		c.Advance(2 * time.Second)
		reports.Want(t, "unowned")
		controllertest.WantExists[*corev1.ConfigMap](t, c, "bottom", false)
	})
}
