package simulated_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

func TestAContainerRestartsByItsOwnRules(t *testing.T) {
	ruled := func(action string) string {
		return `{name: web, image: nginx, restartPolicy: Never,
			restartPolicyRules: [{action: ` + action + `, exitCodes: {operator: In, values: [42]}}]}`
	}
	clustertest.RunWith(t, clustertest.Embedded, oneNode, func(t *testing.T, c *clustertest.Cluster) {
		createPodWith(c, "matching", "exit-code=42 run-for=10s", "restartPolicy: Never", "containers: ["+ruled("Restart")+"]")
		createPodWith(c, "other", "exit-code=1", "restartPolicy: Always", "containers: ["+ruled("Restart")+"]")
		createPodWith(c, "init", "exit-code.a=1", "initContainers: [{name: a, image: a, restartPolicy: Never}]", web)
		createPodWith(c, "all", "exit-code.web=42 run-for.web=10s run-for.a=2s", "restartPolicy: Never",
			"initContainers: [{name: a, image: a}]", "containers: ["+ruled("RestartAllContainers")+", {name: b, image: b}]")
		c.Advance(12 * time.Second)
		for name, want := range map[string]string{
			"matching": "Running Ready web=ready*1", "other": "Failed web=Error(1)",
			"init": "Failed a=Error(1) web=PodInitializing", "all": "Running a=started*1 web=PodInitializing b=PodInitializing",
		} {
			expect(t, name, describe(c, name), want)
		}
		c.Advance(2 * time.Second)
		expect(t, "after the init container", describe(c, "all"), "Running Ready a=Completed*1 web=ready*1 b=ready*1")

		createPodWith(c, "loop", "exit-code=42 run-for=0s", "containers: ["+ruled("RestartAllContainers")+"]")
		c.Advance(time.Minute)
		expect(t, "a Pod that keeps doing so", describe(c, "loop"), "Running web=CrashLoopBackOff*3")
	})
}

func TestAPodLevelResizeNeedsFreeResources(t *testing.T) {
	clustertest.RunWith(t, clustertest.Embedded, oneNode, func(t *testing.T, c *clustertest.Cluster) {
		createPod(c, "other", web, "resources: {requests: {cpu: 20}}")
		createPod(c, "web", web, "resources: {requests: {cpu: 1}}")
		for _, step := range [][2]string{{"2", "2 2"}, {"20", "2 2"}, {"12", "12 12"}} {
			c.Settle()
			must(clustertest.TryEdit(c, "web", "resize", func(p *corev1.Pod) {
				p.Spec.Resources.Requests[corev1.ResourceCPU] = resource.MustParse(step[0])
			}))
			c.Settle()
			status := clustertest.Get[*corev1.Pod](c, "web").Status
			expect(t, "asked for "+step[0], fmt.Sprint(status.Resources.Requests.Cpu(), status.AllocatedResources.Cpu()), step[1])
		}
	})
}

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
