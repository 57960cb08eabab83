package simulated_test

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

func TestANodeRefusesWhatAKubeletWould(t *testing.T) {
	const configError = "Pending web=CreateContainerConfigError"
	with := func(fields string) string { return "containers: [{name: web, image: nginx, " + fields + "}]" }
	image := func(name string) string { return fmt.Sprintf("containers: [{name: web, image: %q}]", name) }
	volume := func(source, mount string) string {
		return "volumes: [{name: v, " + source + "}], " + with("volumeMounts: [{name: v, mountPath: /v, "+mount+"}]")
	}
	claim := func(name string) string { return volume("persistentVolumeClaim: {claimName: "+name+"}", "") }
	sysctl := func(name string) string {
		return web + `, securityContext: {sysctls: [{name: ` + name + `, value: "1"}]}`
	}
	const fromFile = "volumes: [{name: v, emptyDir: {}}], containers: [{name: web, image: nginx, " +
		"env: [{name: A, valueFrom: {fileKeyRef: {volumeName: v, path: env, key: A}}}]}]"
	opts := clustertest.Options{Nodes: 1, Controllers: []string{"serviceaccount", "persistentvolume-binder"}}
	clustertest.RunWith(t, clustertest.Embedded, opts, func(t *testing.T, c *clustertest.Cluster) {
		annotate[*corev1.Node](c, "node-1", "allowed-unsafe-sysctls=kernel.shm*")
		clustertest.EditStatus(c, "node-1", func(n *corev1.Node) { n.Status.Capacity["example.com/gpu"] = resource.MustParse("1") })
		for name, spec := range map[string][2]string{
			"bound": {"accessModes: [ReadWriteOnce]"}, "single": {"accessModes: [ReadWriteOncePod]"},
			"block": {"accessModes: [ReadWriteOnce], volumeMode: Block"},
			"far": {"accessModes: [ReadWriteOnce]", `nodeAffinity: {required: {nodeSelectorTerms:
				[{matchExpressions: [{key: zone, operator: Exists}]}]}}`},
		} {
			c.Create(fmt.Sprintf(`{apiVersion: v1, kind: PersistentVolume, metadata: {name: %s},
				spec: {capacity: {storage: 1}, hostPath: {path: /data}, %s, %s}}`, name, spec[0], spec[1]))
			c.Create(fmt.Sprintf(`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: %s},
				spec: {volumeName: %[1]s, storageClassName: "", resources: {requests: {storage: 1}}, %s}}`, name, spec[0]))
		}
		c.Create(`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: unbound},
			spec: {storageClassName: none, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1}}}}`)
		c.Settle()
		for i, test := range [][2]string{
			{image("web:"), "Pending web=InvalidImageName"},
			{image("shop/Web:1"), "Pending web=InvalidImageName"},
			{image("example.com:5000/web:1@sha256:" + strings.Repeat("0", 64)), up},
			{volume("image: {reference: 'data:'}", ""), "Pending web=InvalidImageName"},
			{volume("image: {reference: 'data:1'}", ""), up},
			{"securityContext: {runAsNonRoot: true}, " + with("securityContext: {runAsUser: 0}"), configError},
			{"securityContext: {runAsNonRoot: true, runAsUser: 0}, " + with("securityContext: {runAsUser: 1}"), up},
			{"securityContext: {runAsNonRoot: true}, " + web, up},
			{sysctl("kernel.msgmax"), "FailedSysctlForbidden"},
			{sysctl("kernel.shmmax"), up},
			{sysctl("net/ipv4/tcp_notsent_lowat"), up},
			{with("resources: {requests: {cpu: 20}}"), up},
			{with("resources: {requests: {cpu: 20}}"), "FailedOutOfcpu"},
			{with("resources: {requests: {memory: 1Ti}}"), "FailedOutOfmemory"},
			{with("resources: {limits: {hugepages-2Mi: 2Mi, memory: 1Gi}}"), "FailedOutOfhugepages-2Mi"},
			{with("resources: {limits: {example.com/gpu: 1}}"), up},
			{with("resources: {limits: {example.com/gpu: 1}}"), "FailedOutOfexample.com/gpu"},
			{with("ports: [{containerPort: 1, hostPort: 80}]"), up},
			{with("ports: [{containerPort: 1, hostPort: 80, protocol: UDP}]"), up},
			{"hostNetwork: true, " + with("ports: [{containerPort: 80}]"), "FailedNodePorts"},
			{"nodeSelector: {disk: ssd}, " + web, "FailedNodeAffinity"},
			{"os: {name: windows}, " + web, "FailedPodOSNotSupported"},
			{"setHostnameAsFQDN: true, subdomain: " + strings.Repeat("a", 50) + ", " + web, held},
			{"hostnameOverride: db.example.com, " + web, up},
			{volume("emptyDir: {}", "subPathExpr: '$(NAME)'"), configError},
			{fromFile, configError},
			{
				"initContainers: [{name: a, image: a, volumeMounts: [{name: v, mountPath: /v}]}], " + fromFile,
				"Running Ready a=Completed web=ready",
			},
			{claim("bound"), up},
			{claim("missing"), held},
			{claim("unbound"), held},
			{claim("block"), held},
			{claim("far"), held},
			{claim("single"), up},
			{claim("single"), held},
		} {
			name := fmt.Sprint("pod-", i)
			createPod(c, name, test[0])
			expect(t, test[0], describe(c, name), test[1])
		}
		clustertest.Edit(c, "pod-0", func(p *corev1.Pod) { p.Spec.Containers[0].Image = "web:1" })
		expect(t, "with a mended name", describe(c, "pod-0"), up)

		clustertest.Edit(c, "node-1", func(n *corev1.Node) {
			n.Spec.Taints = []corev1.Taint{{Key: "leaving", Effect: corev1.TaintEffectNoExecute}}
		})
		createPod(c, "intolerant", web)
		expect(t, "on a tainted node", describe(c, "intolerant"), "FailedTaintToleration")
	})
}

func TestAllocatableFollowsCapacity(t *testing.T) {
	clustertest.RunWith(t, clustertest.Embedded, oneNode, func(t *testing.T, c *clustertest.Cluster) {
		c.Create(`{apiVersion: v1, kind: Node, metadata: {name: own, labels: {setpoint.dev/simulated: "true"}},
			status: {capacity: {cpu: 64}, allocatable: {cpu: 32}}}`)
		const gpu = "example.com/gpu"
		for _, step := range []struct{ node, name, capacity, allocatable, want string }{
			{"node-1", "cpu", "2", "", "2"},
			{"node-1", gpu, "2", "", "2"},
			{"node-1", gpu, "8", "", "8"},
			{"node-1", gpu, "16", "16", "16"},
			{"node-1", gpu, "16", "12", "12"},
			{"node-1", gpu, "", "", "0"},
			{"own", "cpu", "64", "", "32"},
			{"own", "cpu", "40", "", "8"},
			{"own", "cpu", "1", "", "0"},
		} {
			c.Settle()
			c.StopControllers()
			name := corev1.ResourceName(step.name)
			clustertest.EditStatus(c, step.node, func(n *corev1.Node) {
				delete(n.Status.Capacity, name)
				if step.capacity != "" {
					n.Status.Capacity[name] = resource.MustParse(step.capacity)
				}
				if step.allocatable != "" {
					n.Status.Allocatable[name] = resource.MustParse(step.allocatable)
				}
			})
			c.StartControllers()
			c.Settle()
			allocatable := clustertest.Get[*corev1.Node](c, step.node).Status.Allocatable[name]
			expect(t, fmt.Sprint(step), allocatable.String(), step.want)
		}
	})
}
