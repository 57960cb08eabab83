package scheduler_test

import (
	"fmt"
	"strings"
	"testing"
	"unicode/utf16"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/scheduler"
	"github.com/setpoint/setpoint/internal/scheduler/config"
	"github.com/setpoint/setpoint/internal/scheduler/placement"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

const configHeader = "apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\n"

func parseConfig(t *testing.T, fields string) *config.File {
	t.Helper()
	file, err := config.Parse([]byte(configHeader + fields))
	if err != nil {
		t.Fatal(err)
	}
	return file
}

func arguments(plugin, args string) string {
	return "pluginConfig: [{name: " + plugin + ", args: {" + args + "}}]"
}

func strategy(fields string) string {
	return arguments("NodeResourcesFit", "scoringStrategy: {"+fields+"}")
}

func TestWhatCannotBeHonouredIsRefusedByName(t *testing.T) {
	profile := func(fields string) string { return "profiles: [{" + fields + "}]" }
	for fields, want := range map[string]string{
		"extenders: [{urlPrefix: x}]":                        "extenders",
		"profile: []":                                        `unknown field "profile"`,
		"parallelism: 1\nparallelism: 2":                     "parallelism",
		"---\na: b":                                          "more than one",
		"podMaxBackoffSeconds: 0":                            "podMaxBackoffSeconds",
		"percentageOfNodesToScore: 101":                      "percentageOfNodesToScore",
		"profiles: [{schedulerName: a}, {schedulerName: a}]": "profiles[1]",
		profile("plugins: {multiPoint: {enabled: [{name: Coscheduling}]}}"): `"Coscheduling"`,
		profile("plugins: {score: {disabled: [{name: Imagelocality}]}}"):    `"Imagelocality"`,
		profile("plugins: {score: {enabled: [{name: NodePorts}]}}"):         "plugins.score.enabled: the plugin NodePorts",
		profile("plugins: {multiPoint: {disabled: [{name: '*'}]}}"):         "DefaultBinder cannot",
		profile("plugins: {preBind: {disabled: [{name: VolumeBinding}]}}"):  "VolumeBinding is on at filter",
		profile(arguments("NodeResourcesFit", "scoring: {}")):               `NodeResourcesFit: unknown field "scoring"`,
		profile(arguments("NodePorts", "a: b")):                             "NodePorts",
		profile(arguments("VolumeBinding", "bindTimeoutSeconds: 5")):        "bindTimeoutSeconds",
		profile(arguments("PodTopologySpread", "defaultConstraints: [{}]")): "defaultingType",
		profile(strategy("type: Fullest")):                                  `"Fullest"`,
		profile(strategy("type: RequestedToCapacityRatio")):                 "shape",
	} {
		if _, err := config.Parse([]byte(configHeader + fields)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want an error with %s", fields, err, want)
		}
	}
	if _, err := config.Parse([]byte(strings.Replace(configHeader, "v1", "v1beta3", 1))); err == nil {
		t.Error("an older version was read as the present one")
	}
}

func TestAConfigurationReadsAlikeHoweverItWasSaved(t *testing.T) {
	text := "---\n" + configHeader + "leaderElection: {leaderElect: false, leaseDuration: 1m}\nclientConnection: {qps: 50}  \n---\n"
	wide := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(text)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	for _, saved := range []string{text, "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n"), string(wide)} {
		file, err := config.Parse([]byte(saved))
		if err != nil {
			t.Fatal(err)
		}
		const want = "[{leaderElection.leaderElect leader-elect false} " +
			"{leaderElection.leaseDuration leader-elect-lease-duration 1m0s} {clientConnection.qps kube-api-qps 50}]"
		if got := fmt.Sprint(file.Flags); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestProfilesChangeWhereAPodGoes(t *testing.T) {
	// Half of a is in use, and three quarters of b. The node c is empty, and has the image "big".
	choose := func(t *testing.T, profile, spec string) string {
		c := placement.NewCluster()
		for name, status := range map[string]string{"a": "", "b": "", "c": "images: [{names: ['big:latest'], sizeBytes: 9000000000}]"} {
			var node corev1.Node
			mustParse(t, &node, `{metadata: {name: %[1]s, labels: {host: %[1]s}}, status: {allocatable: {cpu: 4, memory: 4Gi, pods: 9}, %s}}`,
				name, status)
			c.SetNode(&node)
		}
		pod := func(uid, spec string) *corev1.Pod {
			var pod corev1.Pod
			mustParse(t, &pod, `{metadata: {uid: %s, namespace: default, labels: {app: web}}, spec: {%s}}`, uid, spec)
			return &pod
		}
		for node, size := range map[string]int{"a": 2, "b": 3} {
			c.Place(placement.NewPod(pod("on-"+node, fmt.Sprintf(
				"nodeName: %s, containers: [{resources: {requests: {cpu: %d, memory: %[2]dGi}}}]", node, size))), node)
		}
		if strings.Contains(spec, "subdomain") {
			c.SetService(types.NamespacedName{Namespace: "default", Name: "web"}, map[string]string{"app": "web"})
		}
		profiles := parseConfig(t, "profiles: [{"+profile+"}]").Options.Profiles
		choice := c.Choose(profiles[corev1.DefaultSchedulerName].NewPod(pod("new", spec)), "")
		return choice.Node + choice.WhyNot + choice.NominatedNode
	}
	const (
		small    = "containers: [{resources: {requests: {cpu: 100m, memory: 100Mi}}}], "
		bigImage = "containers: [{image: big}], "
		huge     = "containers: [{resources: {requests: {cpu: 5}}}], "
		served   = small + "subdomain: web, "
		prefersA = small + "affinity: {nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution: " +
			"[{weight: 1, preference: {matchExpressions: [{key: host, operator: In, values: [a]}]}}]}}"
	)
	packing := strategy("type: MostAllocated")
	for _, test := range []struct{ name, profile, pod, want string }{
		{"the default", "", small, "c"},
		{"MostAllocated", packing, small, "b"},
		{"a shape", strategy(`type: RequestedToCapacityRatio, requestedToCapacityRatio: {shape: [{utilization: 0, score: 1},
			{utilization: 50, score: 10}, {utilization: 100, score: 1}]}`), small, "a"},
		{"image locality", packing, bigImage, "c"},
		{"no image locality", packing + ", plugins: {score: {disabled: [{name: ImageLocality}]}}", bigImage, "b"},
		{"a preference", "", prefersA, "a"},
		{"a weight", "plugins: {multiPoint: {enabled: [{name: NodeResourcesFit, weight: 9}]}}", prefersA, "c"},
		{"no scores", "plugins: {score: {disabled: [{name: '*'}]}}", small, "a"},
		{"no filter", "plugins: {filter: {disabled: [{name: NodeResourcesFit}]}}", huge, "c"},
		{"no preemption", "plugins: {postFilter: {disabled: [{name: '*'}]}}", "priority: 9, nodeSelector: {host: a}, " +
			"containers: [{resources: {requests: {cpu: 3}}}]",
			"0/3 nodes are available: 1 Insufficient cpu, 2 node(s) didn't match Pod's node affinity/selector."},
		{"an ignored resource", arguments("NodeResourcesFit", "ignoredResourceGroups: [example.com]"),
			"containers: [{resources: {requests: {example.com/gpu: 1}}}]", "c"},
		{"added affinity", arguments("NodeAffinity", `addedAffinity: {requiredDuringSchedulingIgnoredDuringExecution:
			{nodeSelectorTerms: [{matchExpressions: [{key: host, operator: In, values: [b]}]}]}}`), small, "b"},
		{"a Service spreads its Pods", packing + ", plugins: {score: {enabled: [{name: PodTopologySpread, weight: 9}]}}", served, "c"},
		{"no default spreading", strings.Replace(packing, "[", "[{name: PodTopologySpread, args: {defaultingType: List}}, ", 1),
			served, "b"},
		{"listed constraints", "plugins: {score: {disabled: [{name: '*'}]}}, " + arguments("PodTopologySpread",
			"defaultingType: List, defaultConstraints: [{maxSkew: 1, topologyKey: host, whenUnsatisfiable: DoNotSchedule}]"),
			served, "c"},
	} {
		if got := choose(t, strings.ReplaceAll(test.profile, "\t", " "), test.pod); got != test.want {
			t.Errorf("%s: got %q, want %q", test.name, got, test.want)
		}
	}
}

func mustParse[T any, Object interface {
	*T
	metav1.Object
}](t *testing.T, into Object, format string, args ...any) {
	t.Helper()
	if err := yaml.UnmarshalStrict(fmt.Appendf(nil, format, args...), into); err != nil {
		t.Fatal(err)
	}
}

func TestEachPodGetsTheProfileThatItNames(t *testing.T) {
	file := parseConfig(t, `profiles:
- {schedulerName: packing, `+strategy("type: MostAllocated")+`}
- {schedulerName: spreading, `+arguments("PodTopologySpread",
		"defaultingType: List, defaultConstraints: [{maxSkew: 1, topologyKey: zone, whenUnsatisfiable: DoNotSchedule}]")+`}`)
	options := clustertest.Options{Controllers: []string{"serviceaccount"}, Extra: []control.Runner{scheduler.New(file.Options, features.Set{})}}
	clustertest.Run(t, options, func(t *testing.T, c *clustertest.Cluster) {
		createNode(c, "a", 4)
		createNode(c, "b", 4)
		createPod(c, "resident", 2, "nodeName: b")
		createPod(c, "ignored", 1)
		c.Create(`{apiVersion: v1, kind: ReplicationController, metadata: {name: old}, spec: {selector: {app: old},
			template: {metadata: {labels: {app: old}}, spec: {containers: [{name: c, image: i}]}}}}`)
		owner := clustertest.Get[*corev1.ReplicationController](c, "old")
		c.Settle()
		for name, metadata := range map[string]string{
			"packing":   "",
			"spreading": "ownerReferences: [{apiVersion: v1, kind: ReplicationController, name: old, controller: true, uid: " + string(owner.UID) + "}]",
		} {
			c.Create(fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %[1]s, %s},
				spec: {schedulerName: %[1]s, containers: [{name: c, image: i}]}}`, name, metadata))
		}
		expect(t, c, "ignored", "")
		expect(t, c, "packing", "b")
		expect(t, c, "spreading",
			"0/2 nodes are available: 2 node(s) didn't match pod topology spread constraints (missing required label).")
		c.Delete(owner, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)})
		expect(t, c, "spreading", "a")
	})
}

func TestStorageCapacityScoresANode(t *testing.T) {
	const tight = "shape: [{utilization: 0, score: 0}, {utilization: 100, score: 10}]"
	for _, test := range []struct{ name, version, args, want string }{
		{"the most room", "1.37", "", "b"},
		{"the least room", "1.37", tight, "c"},
		{"not before its feature", "1.34", "", "a"},
	} {
		t.Run(test.name, func(t *testing.T) {
			file := parseConfig(t, "profiles: [{"+arguments("VolumeBinding", test.args)+"}]")
			options := clustertest.Options{
				Controllers: []string{"serviceaccount"},
				Extra:       []control.Runner{scheduler.New(file.Options, features.MustNew(test.version))},
			}
			clustertest.RunWith(t, clustertest.Embedded, options, func(t *testing.T, c *clustertest.Cluster) {
				c.Create(fmt.Sprintf(lateClass, "disks.example.com"))
				c.Create(`{apiVersion: storage.k8s.io/v1, kind: CSIDriver, metadata: {name: disks.example.com}, spec: {storageCapacity: true}}`)
				for node, room := range map[string]string{"a": "4Gi", "b": "100Gi", "c": "2Gi"} {
					createNode(c, node, 4)
					c.Create(fmt.Sprintf(`{apiVersion: storage.k8s.io/v1, kind: CSIStorageCapacity, metadata: {name: %[1]s},
						storageClassName: late, nodeTopology: {matchLabels: {host: %[1]s}}, capacity: %s}`, node, room))
				}
				c.Settle()
				createPodWithClaim(c, "web")
				c.Settle()
				got := clustertest.Get[*corev1.PersistentVolumeClaim](c, "web").Annotations["volume.kubernetes.io/selected-node"]
				if got != test.want {
					t.Errorf("the volume is to be made on %q, want %s", got, test.want)
				}
			})
		})
	}
}
