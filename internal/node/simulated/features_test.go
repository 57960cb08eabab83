package simulated_test

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

func TestANodeWritesNothingThatItsVersionDrops(t *testing.T) {
	for _, version := range []string{"1.31", "1.32", "1.33", "1.34", "1.35", "1.36", "1.37"} {
		t.Run(version, func(t *testing.T) {
			opts := oneNode
			opts.Features = features.MustNew(version)
			clustertest.RunWith(t, clustertest.Embedded, opts, func(t *testing.T, c *clustertest.Cluster) {
				createPod(c, "web", "securityContext: {runAsUser: 1, runAsGroup: 1}",
					"containers: [{name: web, image: nginx, resources: {requests: {cpu: 1}}}]")
				expect(t, "the Pod", describe(c, "web"), up)
				pods, nodes := c.CountWrites("update", "pods/status"), c.CountWrites("update", "nodes/status")
				c.StopControllers()
				c.StartControllers()
				c.Settle()
				expect(t, "writes after a restart", pods()+nodes(), 0)
				act(c, "web", "image")
				expect(t, "with a new image", describe(c, "web"), up+"*1")

				status := clustertest.Get[*corev1.Node](c, "node-1").Status
				expect(t, "the version", status.NodeInfo.KubeletVersion, opts.Features.GitVersion())
				expect(t, "it declares features", slices.Contains(status.DeclaredFeatures, "RestartAllContainersOnContainerExits"),
					opts.Features.Enabled(features.NodeDeclaredFeatures))
			})
		})
	}
}
