package properties_test

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/node/simulated"
	"github.com/setpoint/setpoint/internal/node/simulated/behaviour"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

func containerWaits(reason string) func(*corev1.Pod) bool {
	return func(pod *corev1.Pod) bool {
		return slices.ContainsFunc(pod.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool {
			return c.State.Waiting != nil && c.State.Waiting.Reason == reason
		})
	}
}

func TestKubeletTakesAPodThroughPullConfigAndCrashFailures(t *testing.T) {
	runWithFaults(t, func(t *testing.T, c *clustertest.Cluster) {
		set := func(name, value string) {
			clustertest.Edit(c, "task", func(pod *corev1.Pod) { pod.Annotations[behaviour.Prefix+name] = value })
		}
		c.Create(`{apiVersion: v1, kind: Pod, metadata: {name: task, annotations: {simulate.setpoint.dev/pull: fail,
	simulate.setpoint.dev/crash-loop: "true", simulate.setpoint.dev/run-for.setup: 2s, simulate.setpoint.dev/stop-delay.proxy: 2s}},
	spec: {restartPolicy: OnFailure, initContainers: [{name: setup, image: setup},
			{name: proxy, image: proxy, restartPolicy: Always}],
	containers: [{name: task, image: task, envFrom: [{configMapRef: {name: settings}}]}]}}`)
		clustertest.Await(c, "task", containerWaits("ImagePullBackOff"))
		set("pull", "succeed")
		clustertest.Await(c, "task", containerWaits("CreateContainerConfigError"))
		c.Create(`{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}}`)
		clustertest.Await(c, "task", containerWaits("CrashLoopBackOff"))
		set("crash-loop", "false")
		restarts := clustertest.Await(c, "task", podstate.Ready).Status.ContainerStatuses[0].RestartCount
		set("run-for", "0s")

		status := clustertest.Await(c, "task", podstate.Finished).Status
		expect(t, "phase", status.Phase, corev1.PodSucceeded)
		expect(t, "restarts", status.ContainerStatuses[0].RestartCount, restarts)
		for _, helper := range status.InitContainerStatuses {
			expect(t, helper.Name+" ran once", helper.RestartCount == 0 && helper.State.Terminated != nil, true)
		}
	})
}

func TestKubeletOfAUsersNodeFallsSilentAndRevives(t *testing.T) {
	runWithFaults(t, func(_ *testing.T, c *clustertest.Cluster) {
		silence := func(value string) {
			clustertest.Edit(c, "own", func(node *corev1.Node) {
				node.Annotations = map[string]string{simulated.Silent: value}
			})
		}
		c.Create(`{apiVersion: v1, kind: Node, metadata: {name: own, labels: {setpoint.dev/simulated: "true"}}}`)
		for _, name := range []string{"stays", "goes"} {
			c.Create(`{apiVersion: v1, kind: Pod, metadata: {name: ` + name + `,
				annotations: {simulate.setpoint.dev/stop-delay: 5s}},
	spec: {nodeSelector: {kubernetes.io/hostname: own}, containers: [{name: web, image: web}]}}`)
			clustertest.Await(c, name, podstate.Ready)
		}
		silence("true")
		c.Delete(clustertest.Await(c, "goes", func(pod *corev1.Pod) bool { return !podstate.Ready(pod) }))
		clustertest.Await(c, "stays", func(pod *corev1.Pod) bool { return !podstate.Ready(pod) })
		silence("false")
		clustertest.AwaitGone[*corev1.Pod](c, "goes")
		clustertest.Await(c, "stays", podstate.Ready)
		clustertest.Await(c, "own", func(node *corev1.Node) bool { return len(node.Spec.Taints) == 0 })
	})
}
