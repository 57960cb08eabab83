package namespace_test

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
	"github.com/setpoint/setpoint/internal/testonly/controllertest"
)

func TestANamespaceTakesObjectsThatCannotBeWatched(t *testing.T) {
	for _, verbs := range []string{"list delete", "delete deletecollection"} {
		t.Run(verbs, func(t *testing.T) {
			clustertest.RunWith(t, clustertest.Embedded, options, func(t *testing.T, c *clustertest.Cluster) {
				reports, ns := controllertest.ServeReports(c, strings.Fields(verbs)...), create(c)
				reports.Add("demo", "inside")
				reports.Add("default", "outside")
				c.Delete(ns)
				c.Advance(3 * time.Second)
				controllertest.WantExists[*corev1.Namespace](t, c, "demo", false)
				reports.Want(t, "outside")
			})
		})
	}
}
