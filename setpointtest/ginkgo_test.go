package setpointtest_test

import (
	"testing"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"

	"github.com/setpoint/setpoint/internal/testonly/expectfail"
	"github.com/setpoint/setpoint/setpointtest"
)

func TestUnderGinkgoEachSpecPassesOrFailsAlone(t *testing.T) {
	t.Parallel()
	expectfail.Test(t, func(t *testing.T) {
		ginkgo.It("fails by Gomega", func() {
			setpointtest.RunSpec(t, ginkgo.GinkgoT(), func(c *setpointtest.Cluster) {
				c.ApplyYAML(deployment(`$ready: "false"`, ""))
				c.Settle()
				gomega.Expect(c.Get("deploy/web").GetName()).To(gomega.Equal("another"))
			})
		})
		ginkgo.It("fails by the cluster", func() {
			setpointtest.RunSpec(t, ginkgo.GinkgoT(), func(c *setpointtest.Cluster) { c.WantGone("ns/default") })
		})
		ginkgo.It("passes in virtual time", func() {
			setpointtest.RunSpec(t, ginkgo.GinkgoT(), func(c *setpointtest.Cluster) {
				c.ApplyYAML(deployment("$start-delay: 8m", ""))
				gomega.Eventually(func() map[string]any { return c.Get("deploy/web").Object }, 10*time.Minute, time.Minute).
					Should(gomega.HaveKeyWithValue("status", gomega.HaveKey("readyReplicas")))
			})
		})
		ginkgo.It("passes in real time", func() {
			setpointtest.Start(ginkgo.GinkgoT()).WantCondition("node/node-1", "Ready", "True")
		})
		gomega.RegisterFailHandler(ginkgo.Fail)
		suite, report := ginkgo.GinkgoConfiguration()
		report.NoColor = true
		ginkgo.RunSpecs(t, "setpointtest", suite, report)
	}, `2 Passed \| 2 Failed`, `to equal\s+<string>: another`, `deployment/web is stuck`, `ns/default still exists`)
}
