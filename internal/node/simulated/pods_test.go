package simulated_test

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

const web = "containers: [{name: web, image: nginx}]"

// createPod makes a Pod on node-1 with the given fields in its spec.
func createPod(c *clustertest.Cluster, name string, spec ...string) {
	c.Create(fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %s}, spec: {nodeName: node-1, %s}}`, name,
		strings.Join(spec, ", ")))
}

// describe settles, and then sums up a Pod's status.
func describe(c *clustertest.Cluster, name string) string {
	c.Settle()
	return summary(c, name)
}

// summary gives each container's state, any exit code in brackets, and any restarts after a star.
func summary(c *clustertest.Cluster, name string) string {
	pod, found := clustertest.Find[*corev1.Pod](c, name)
	if !found {
		return "gone"
	}
	words := []string{string(pod.Status.Phase) + pod.Status.Reason}
	if podstate.Ready(pod) {
		words = append(words, "Ready")
	}
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses,
		pod.Status.EphemeralContainerStatuses) {
		state := "starting"
		switch {
		case status.State.Waiting != nil:
			state = status.State.Waiting.Reason
		case status.State.Terminated != nil:
			state = status.State.Terminated.Reason
			if code := status.State.Terminated.ExitCode; code != 0 {
				state += fmt.Sprintf("(%d)", code)
			}
		case status.Ready:
			state = "ready"
		case *status.Started:
			state = "started"
		}
		if status.RestartCount > 0 {
			state += fmt.Sprint("*", status.RestartCount)
		}
		words = append(words, status.Name+"="+state)
	}
	return strings.Join(words, " ")
}

func TestContainersStartInOrderAndAfterTheirProbes(t *testing.T) {
	clustertest.Run(t, clustertest.Options{Nodes: 1}, func(t *testing.T, c *clustertest.Cluster) {
		createPod(c, "slow", `initContainers: [{name: setup, image: busybox},
    {name: proxy, image: envoy, restartPolicy: Always, startupProbe: {tcpSocket: {port: 80}, initialDelaySeconds: 5}}]`,
			`containers: [{name: web, image: nginx, readinessProbe: {tcpSocket: {port: 80}, initialDelaySeconds: 20}}]`)
		for _, step := range []struct {
			after time.Duration
			want  string
		}{
			{4 * time.Second, "Pending setup=Completed proxy=starting web=PodInitializing"},
			{time.Second, "Running setup=Completed proxy=ready web=started"},
			{18 * time.Second, "Running setup=Completed proxy=ready web=started"},
			{2 * time.Second, "Running Ready setup=Completed proxy=ready web=ready"},
		} {
			c.Advance(step.after)
			expect(t, "status", describe(c, "slow"), step.want)
		}
	})
}

func TestReadinessFollowsTheGates(t *testing.T) {
	clustertest.Run(t, clustertest.Options{Nodes: 1}, func(t *testing.T, c *clustertest.Cluster) {
		createPod(c, "gated", web, "readinessGates: [{conditionType: example.com/ok}]")
		expect(t, "without the condition", describe(c, "gated"), "Running web=ready")
		clustertest.EditStatus(c, "gated", func(p *corev1.Pod) {
			p.Status.Conditions = append(p.Status.Conditions, corev1.PodCondition{
				Type: "example.com/ok", Status: corev1.ConditionTrue,
			})
		})
		expect(t, "open", describe(c, "gated"), "Running Ready web=ready")
		clustertest.EditStatus(c, "gated", func(p *corev1.Pod) { p.Status.Conditions[0].Status = corev1.ConditionFalse })
		expect(t, "closed", describe(c, "gated"), "Running web=ready")
	})
}

func TestANewImageRestartsTheContainer(t *testing.T) {
	clustertest.Run(t, clustertest.Options{Nodes: 1}, func(t *testing.T, c *clustertest.Cluster) {
		createPod(c, "web", web)
		c.Settle()
		before := clustertest.Edit(c, "web", func(p *corev1.Pod) { p.Spec.Containers[0].Image = "httpd" })
		expect(t, "status", describe(c, "web"), "Running Ready web=ready*1")

		pod := clustertest.Get[*corev1.Pod](c, "web")
		status := pod.Status.ContainerStatuses[0]
		expect(t, "image", status.Image, "httpd")
		expect(t, "restarts", status.RestartCount, 1)
		expect(t, "earlier container", status.LastTerminationState.Terminated.ContainerID,
			before.Status.ContainerStatuses[0].ContainerID)
		expect(t, "address", pod.Status.PodIP, before.Status.PodIP)
		expect(t, "observedGeneration", pod.Status.ObservedGeneration, 2)
		for _, want := range []string{
			"Killing: Container web definition changed, will be restarted",
			`Pulled: Container image "httpd" already present on machine`,
			"Created: Created container: web",
			"Started: Started container web",
		} {
			expect(t, want, slices.Contains(c.Events("web"), want), true)
		}
	})
}

func TestAPodFailsAtItsDeadlineAndStaysSo(t *testing.T) {
	clustertest.Run(t, clustertest.Options{Nodes: 1}, func(t *testing.T, c *clustertest.Cluster) {
		createPod(c, "task", web, "restartPolicy: Never", "activeDeadlineSeconds: 30")
		c.Advance(28 * time.Second)
		expect(t, "before", describe(c, "task"), "Running Ready web=ready")
		c.StopControllers()
		c.StartControllers()
		c.Advance(2 * time.Second)
		expect(t, "after", describe(c, "task"), "FailedDeadlineExceeded web=Error(143)")

		writes := c.CountWrites("update", "pods/status")
		clustertest.Edit(c, "task", func(p *corev1.Pod) { p.Spec.Containers[0].Image = "httpd" })
		c.Settle()
		expect(t, "writes to a finished Pod", writes(), 0)
	})
}

func TestADeletedPodTerminatesBeforeItIsRemoved(t *testing.T) {
	clustertest.Run(t, clustertest.Options{Nodes: 1}, func(t *testing.T, c *clustertest.Cluster) {
		createPod(c, "held", web)
		c.Settle()
		deletes := c.CountWrites("delete", "pods")
		c.Delete(clustertest.Edit(c, "held", func(p *corev1.Pod) { p.Finalizers = []string{"example.com/hold"} }))
		expect(t, "held", describe(c, "held"), "Succeeded web=Completed")
		expect(t, "deletes", deletes(), 1)
		expect(t, "told", slices.Contains(c.Events("held"), "Killing: Stopping container web"), true)

		clustertest.Edit(c, "held", func(p *corev1.Pod) { p.Finalizers = nil })
		expect(t, "released", describe(c, "held"), "gone")
	})
}

func TestAddressesAreUniqueAndRunOut(t *testing.T) {
	clustertest.Run(t, clustertest.Options{}, func(t *testing.T, c *clustertest.Cluster) {
		c.Create(`{apiVersion: v1, kind: Node, metadata: {name: node-1, labels: {setpoint.dev/simulated: "true"}},
  spec: {podCIDR: 10.1.0.8/29}, status: {addresses: [{type: InternalIP, address: 192.0.2.1}]}}`)
		createPod(c, "host", web, "hostNetwork: true")
		for i := range 5 {
			createPod(c, fmt.Sprint("web-", i), web)
		}
		c.Settle()
		c.StopControllers()
		c.StartControllers()
		createPod(c, "last", web)
		expect(t, "without an address", describe(c, "last"), "Pending web=ContainerCreating")
		c.Delete(clustertest.Get[*corev1.Pod](c, "web-0"))
		expect(t, "with a freed address", describe(c, "last"), "Running Ready web=ready")

		var addresses []netip.Addr
		for _, pod := range clustertest.List[*corev1.Pod](c, "") {
			expect(t, "hostIP", pod.Status.HostIP, "192.0.2.1")
			addresses = append(addresses, netip.MustParseAddr(pod.Status.PodIP))
		}
		slices.SortFunc(addresses, netip.Addr.Compare)
		expect(t, "addresses", fmt.Sprint(addresses), "[10.1.0.10 10.1.0.11 10.1.0.12 10.1.0.13 10.1.0.14 192.0.2.1]")
	})
}
