package simulated_test

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

func TestAPodWaitsForItsConfiguration(t *testing.T) {
	clustertest.Run(t, oneNode, func(t *testing.T, c *clustertest.Cluster) {
		createPod(c, "web", `volumes: [{name: files, configMap: {name: settings, items: [{key: a, path: a}]}},
    {name: unused, secret: {secretName: absent}}, {name: optional, projected: {sources: [{secret: {name: absent,
		  optional: true}}]}}]`,
			`containers: [{name: web, image: nginx, volumeMounts: [{name: files, mountPath: /a}, {name: optional, mountPath: /b}],
    env: [{name: B, valueFrom: {secretKeyRef: {name: keys, key: b}}}]}]`)
		expect(t, "without the ConfigMap", describe(c, "web"), "Pending web=ContainerCreating")
		settings := c.Create(`{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}}`)
		expect(t, "without its key", describe(c, "web"), "Pending web=ContainerCreating")
		expect(t, "address", clustertest.Get[*corev1.Pod](c, "web").Status.PodIP, "")
		clustertest.Edit(c, "settings", func(m *corev1.ConfigMap) { m.Data = map[string]string{"a": ""} })
		expect(t, "without the Secret", describe(c, "web"), "Pending web=CreateContainerConfigError")
		keys := c.Create(`{apiVersion: v1, kind: Secret, metadata: {name: keys}}`)
		expect(t, "without its key", describe(c, "web"), "Pending web=CreateContainerConfigError")
		clustertest.Edit(c, "keys", func(s *corev1.Secret) { s.StringData = map[string]string{"b": ""} })
		expect(t, "with all", describe(c, "web"), up)
		expectEvents(t, c, "web",
			`FailedMount: MountVolume.SetUp failed for volume "files" : configmap "settings" not found`,
			`FailedMount: MountVolume.SetUp failed for volume "files" : configmap references non-existent config key: a`,
			`Failed: Error: secret "keys" not found`,
			`Failed: Error: couldn't find key b in Secret default/keys`)

		c.Delete(settings)
		c.Delete(keys)
		act(c, "web", "cpu=1")
		expect(t, "once it runs", describe(c, "web"), up)
		act(c, "web", "image")
		expect(t, "at its next start", describe(c, "web"), "Running web=CreateContainerConfigError")
	})
}

func TestAnEphemeralContainerRunsOnce(t *testing.T) {
	clustertest.RunWith(t, clustertest.Embedded, oneNode, func(t *testing.T, c *clustertest.Cluster) {
		createPodWith(c, "web", "", web)
		must(clustertest.TryEdit(c, "web", "ephemeralcontainers", func(p *corev1.Pod) {
			p.Spec.EphemeralContainers = []corev1.EphemeralContainer{
				{EphemeralContainerCommon: corev1.EphemeralContainerCommon{Name: "debug", Image: "busybox"}},
			}
		}))
		expect(t, "added", describe(c, "web"), up+" debug=started")
		act(c, "web", "exit-code.debug=1")
		c.Advance(time.Minute)
		expect(t, "ended", describe(c, "web"), up+" debug=Error(1)")
	})
}

func TestAResizeNeedsFreeResources(t *testing.T) {
	clustertest.RunWith(t, clustertest.Embedded, oneNode, func(t *testing.T, c *clustertest.Cluster) {
		createPod(c, "other", `containers: [{name: web, image: nginx, resources: {requests: {cpu: 20}}}]`)
		createPod(c, "web", `containers: [{name: web, image: nginx, resources: {requests: {cpu: 1, memory: 1Gi}},
    resizePolicy: [{resourceName: memory, restartPolicy: RestartContainer}]}]`)
		state := func() string {
			c.Settle()
			status := clustertest.Get[*corev1.Pod](c, "web").Status
			text := fmt.Sprint(amounts(status.ContainerStatuses[0].Resources.Requests), "*",
				status.ContainerStatuses[0].RestartCount)
			for _, condition := range status.Conditions {
				if condition.Type == corev1.PodResizePending {
					text += " " + condition.Reason
				}
			}
			return text
		}
		resize := func(name corev1.ResourceName, to string) string {
			must(clustertest.TryEdit(c, "web", "resize", func(p *corev1.Pod) {
				p.Spec.Containers[0].Resources.Requests[name] = resource.MustParse(to)
			}))
			return state()
		}
		expect(t, "at first", state(), "1/1Gi*0")
		expect(t, "all the room", resize(corev1.ResourceCPU, "12"), "12/1Gi*0")
		expect(t, "with a restart", resize(corev1.ResourceMemory, "2Gi"), "12/2Gi*1")
		expect(t, "more than is free", resize(corev1.ResourceCPU, "13"), "12/2Gi*1 Deferred")
		// Admission refuses a resize that is infeasible from the start.
		for _, step := range [][2]string{{"12", "Infeasible"}, {"32", "Deferred"}} {
			clustertest.EditStatus(c, "node-1", func(n *corev1.Node) { n.Status.Capacity[corev1.ResourceCPU] = resource.MustParse(step[0]) })
			expect(t, "with a capacity of "+step[0], state(), "12/2Gi*1 "+step[1])
		}
		act(c, "other", "delete")
		expect(t, "once it is free", state(), "13/2Gi*1")
		expectEvents(t, c, "web", "ResizeCompleted", "ResizeDeferred", "ResizeInfeasible",
			"Killing: Container web resize requires restart")
	})
}

func TestAStatusThatSomeoneElseWroteIsCorrected(t *testing.T) {
	clustertest.RunWith(t, clustertest.Embedded, oneNode, func(t *testing.T, c *clustertest.Cluster) {
		createPodWith(c, "web", "", web, sidecars)
		clustertest.EditStatus(c, "web", func(p *corev1.Pod) {
			p.Status.Conditions, p.Status.ContainerStatuses = nil, nil
			p.Status.InitContainerStatuses = []corev1.ContainerStatus{{Name: "b", Started: new(true)}}
		})
		expect(t, "status", describe(c, "web"), "Running Ready a=ready b=ready web=ready")
	})
}
