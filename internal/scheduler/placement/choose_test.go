package placement_test

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/setpoint/setpoint/internal/scheduler/placement"
)

func parse[T any](t testing.TB, manifest string) *T {
	t.Helper()
	parsed := new(T)
	if err := yaml.UnmarshalStrict([]byte(manifest), parsed); err != nil {
		t.Fatal(err)
	}
	return parsed
}

// webPod has the label app=web and the given fields in its spec.
func webPod(t *testing.T, uid, spec string) *placement.Pod {
	t.Helper()
	return placement.NewPod(parse[corev1.Pod](t,
		fmt.Sprintf(`{metadata: {uid: %s, namespace: default, labels: {app: web}}, spec: {%s}}`, uid, spec)))
}

// threeNodes has a and b in the east and c in the west, each with 4 CPUs and room for 3 Pods. Only c has a GPU.
func threeNodes(t *testing.T, specOfA string) *placement.Cluster {
	t.Helper()
	const node = `{metadata: {name: %[1]s, labels: {host: %[1]s, zone: %s}}, spec: {%s},
  status: {allocatable: {cpu: 4, memory: 4Gi, pods: 3, example.com/gpu: %d}}}`
	c := placement.NewCluster()
	c.SetNamespace(parse[corev1.Namespace](t, `{metadata: {name: default, labels: {team: x}}}`))
	c.SetNode(parse[corev1.Node](t, fmt.Sprintf(node, "a", "east", specOfA, 0)))
	c.SetNode(parse[corev1.Node](t, fmt.Sprintf(node, "b", "east", "", 0)))
	c.SetNode(parse[corev1.Node](t, fmt.Sprintf(node, "c", "west", "", 1)))
	return c
}

func requests(amounts string) string {
	return "containers: [{resources: {requests: {" + amounts + "}}}]"
}

func port(fields string) string { return "containers: [{ports: [{hostPort: 80, " + fields + "}]}]" }

func required(kind, fields string) string {
	return "affinity: {" + kind + ": {requiredDuringSchedulingIgnoredDuringExecution: [{" + fields + "}]}}"
}

func preferred(kind string, weight int, fields string) string {
	return fmt.Sprintf("affinity: {%s: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: %d, %s}]}}", kind,
		weight, fields)
}

func spread(fields string) string {
	return "topologySpreadConstraints: [{maxSkew: 1, whenUnsatisfiable: DoNotSchedule, " + webPods + fields + "}]"
}

const (
	onA        = "nodeName: a, "
	onB        = "nodeName: b, "
	onC        = "nodeName: c, "
	onlyA      = "nodeSelector: {host: a}, "
	webPods    = "labelSelector: {matchLabels: {app: web}}, "
	twoCPUInit = "resources: {requests: {cpu: 2}}"
	noCPU      = "0/3 nodes are available: 3 Insufficient cpu."
	butA       = "0/3 nodes are available: 1 %s, 2 node(s) didn't match Pod's node affinity/selector."
)

// outcome is the node, or the reason for none without the part about preemption.
func outcome(choice placement.Choice) string {
	whyNot, _, _ := strings.Cut(choice.WhyNot, " preemption: ")
	return choice.Node + whyNot
}

func TestChoose(t *testing.T) {
	for _, test := range []struct {
		name, specOfA string
		placed        []string
		pod, want     string
	}{
		{name: "an exact fit", pod: requests("cpu: 4"), want: "a"},
		{name: "a thousandth too much", pod: requests("cpu: 4001m"), want: noCPU},
		{name: "more than 64 bits hold", pod: requests(`cpu: "1e30"`), want: noCPU},
		{
			name: "every shortage is named", pod: requests("cpu: 5, memory: 5Gi"),
			want: "0/3 nodes are available: 3 Insufficient cpu, 3 Insufficient memory.",
		},
		{
			name: "an init container runs alone", pod: requests("cpu: 3") + ", initContainers: [{" + twoCPUInit + "}]",
			want: "a",
		},
		{
			name: "a sidecar adds up",
			pod:  requests("cpu: 3") + ", initContainers: [{restartPolicy: Always, " + twoCPUInit + "}]", want: noCPU,
		},
		{name: "overhead adds up", pod: requests("cpu: 3") + ", overhead: {cpu: 2}", want: noCPU},
		{name: "an extended resource", pod: requests("example.com/gpu: 1"), want: "c"},
		{
			name: "asking for none of what is overcommitted", placed: []string{onA + requests("cpu: 9")},
			pod: onlyA + requests("cpu: 0"), want: "a",
		},
		{name: "the Pod count", placed: []string{onA, onA, onA}, pod: onlyA, want: fmt.Sprintf(butA, "Too many pods")},
		{
			name: "the least loaded", placed: []string{
				onA + requests("cpu: 2"), onB + requests("cpu: 1"), onC + requests("memory: 3Gi"),
			}, want: "b",
		},

		{name: "a cordon", specOfA: "unschedulable: true", want: "b"},
		{name: "a tolerated cordon", specOfA: "unschedulable: true", pod: "tolerations: [{operator: Exists}]", want: "a"},
		{
			name: "a taint", specOfA: "taints: [{key: k, value: v, effect: NoExecute}]", pod: onlyA,
			want: fmt.Sprintf(butA, "node(s) had untolerated taint(s)"),
		},
		{name: "a soft taint is avoided", specOfA: "taints: [{key: k, effect: PreferNoSchedule}]", want: "b"},
		{name: "a soft taint is borne", specOfA: "taints: [{key: k, effect: PreferNoSchedule}]", pod: onlyA, want: "a"},
		{name: "required node affinity", want: "c",
			pod: `affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution:
  {nodeSelectorTerms: [{matchExpressions: [{key: zone, operator: NotIn, values: [east]}]}]}}}`},
		{name: "preferred node affinity", placed: []string{onC}, want: "c",
			pod: `affinity: {nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution:
  [{weight: 1, preference: {matchExpressions: [{key: zone, operator: In, values: [west]}]}}]}}`},
		{name: "a soft taint outweighs a preference", specOfA: "taints: [{key: k, effect: PreferNoSchedule}]", want: "b",
			pod: preferred("nodeAffinity", 100, "preference: {matchExpressions: [{key: host, operator: In, values: [a]}]}")},
		{name: "a pinned Pod", placed: []string{onB}, pod: pinnedTo("b"), want: "b"},
		{
			name: "a pinned Pod that does not fit", pod: pinnedTo("b") + ", " + requests("cpu: 5"),
			want: "0/3 nodes are available: 1 Insufficient cpu, 2 node(s) didn't satisfy plugin(s) [NodeAffinity].",
		},

		{
			name: "a taken port", placed: []string{onA + port("")}, pod: onlyA + port("hostIP: 10.0.0.1"),
			want: fmt.Sprintf(butA, "node(s) didn't have free ports for the requested pod ports"),
		},
		{name: "a port of another protocol", placed: []string{onA + port("")}, pod: onlyA + port("protocol: UDP"), want: "a"},
		{
			name: "a port on another address", placed: []string{onA + port("hostIP: 10.0.0.2")},
			pod: onlyA + port("hostIP: 10.0.0.1"), want: "a",
		},

		{name: "affinity", placed: []string{onC}, pod: required("podAffinity", webPods+"topologyKey: zone"), want: "c"},
		{name: "affinity of the first of a group", pod: required("podAffinity", webPods+"topologyKey: zone"), want: "a"},
		{
			name: "affinity by a missing label", pod: required("podAffinity", webPods+"topologyKey: rack"),
			want: "0/3 nodes are available: 3 node(s) didn't match pod affinity rules.",
		},
		{
			name: "anti-affinity", placed: []string{onA}, pod: required("podAntiAffinity", webPods+"topologyKey: zone"),
			want: "c",
		},
		{
			name: "anti-affinity to another namespace", placed: []string{onA},
			pod: required("podAntiAffinity", webPods+"topologyKey: zone, namespaces: [other]"), want: "b",
		},
		{
			name: "anti-affinity to selected namespaces", placed: []string{onA}, pod: required("podAntiAffinity",
				webPods+"topologyKey: zone, namespaceSelector: {matchLabels: {team: x}}"), want: "c",
		},
		{
			name: "anti-affinity to other apps", placed: []string{onA},
			pod: required("podAntiAffinity",
				"labelSelector: {matchExpressions: [{key: app, operator: NotIn, values: [web]}]}, topologyKey: zone"),
			want: "b",
		},
		{
			name: "another Pod's anti-affinity", placed: []string{
				onA + required("podAntiAffinity", webPods+"topologyKey: zone"),
			}, want: "c",
		},
		{
			name: "anti-affinity to nothing", placed: []string{onA, onB, onC},
			pod: required("podAntiAffinity", "topologyKey: zone"), want: "a",
		},
		{
			name: "anti-affinity to everything", placed: []string{onA}, pod: required("podAntiAffinity",
				"labelSelector: {}, namespaceSelector: {}, topologyKey: zone"), want: "c",
		},
		{
			name: "preferred affinity", placed: []string{onC},
			pod: preferred("podAffinity", 1, "podAffinityTerm: {"+webPods+"topologyKey: zone}"), want: "c",
		},
		{
			name: "preferred anti-affinity", placed: []string{onA},
			pod: preferred("podAntiAffinity", 1, "podAffinityTerm: {"+webPods+"topologyKey: zone}"), want: "c",
		},
		{
			name: "another Pod's preference", placed: []string{
				onA + preferred("podAntiAffinity", 1, "podAffinityTerm: {"+webPods+"topologyKey: zone}"),
			}, want: "c",
		},

		{
			name: "soft spread", placed: []string{onA},
			pod: strings.Replace(spread("topologyKey: zone"), "DoNotSchedule", "ScheduleAnyway", 1), want: "c",
		},
		{
			name: "soft spread by a missing label",
			pod:  strings.Replace(spread("topologyKey: rack"), "DoNotSchedule", "ScheduleAnyway", 1), want: "a",
		},
		{
			name: "spread by a missing label", pod: spread("topologyKey: rack"),
			want: "0/3 nodes are available: 3 node(s) didn't match pod topology spread constraints (missing required label).",
		},
		{name: "spread among Pods with the same value", placed: []string{onA}, want: "c",
			pod: "topologySpreadConstraints: [{maxSkew: 1, topologyKey: zone, labelSelector: {}, matchLabelKeys: [app, absent]}]"},
		{name: "spread", placed: []string{onA}, pod: spread("topologyKey: zone"), want: "c"},
		{name: "spread over the selected nodes", placed: []string{onA}, pod: onlyA + spread("topologyKey: zone"), want: "a"},
		{
			name: "spread over all nodes", placed: []string{onA},
			pod:  onlyA + spread("topologyKey: zone, nodeAffinityPolicy: Ignore"),
			want: fmt.Sprintf(butA, "node(s) didn't match pod topology spread constraints"),
		},
		{name: "spread with an empty selector", placed: []string{onA}, want: "a",
			pod: onlyA + "topologySpreadConstraints: [{maxSkew: 1, topologyKey: zone, labelSelector: {}, nodeAffinityPolicy: Ignore}]"},
		{
			name: "spread over too few domains", placed: []string{onA, onC},
			pod:  spread("topologyKey: zone, minDomains: 3"),
			want: "0/3 nodes are available: 3 node(s) didn't match pod topology spread constraints.",
		},
		{
			name: "spread past a taint", specOfA: "taints: [{key: k, effect: NoSchedule}]", placed: []string{onB, onC},
			pod: spread("topologyKey: host, nodeTaintsPolicy: Honor"), want: "b",
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			c := threeNodes(t, test.specOfA)
			for i, spec := range test.placed {
				pod := webPod(t, fmt.Sprint("placed-", i), spec)
				c.Place(pod, pod.Spec.NodeName)
			}
			if choice := c.Choose(webPod(t, "new", test.pod), ""); outcome(choice) != test.want {
				t.Errorf("got %+v, want %q", choice, test.want)
			}
		})
	}
}

func TestAConstraintThatCannotBeCheckedIsNamed(t *testing.T) {
	for field, spec := range map[string]string{
		"resourceClaims":       "resourceClaims: [{name: gpu}]",
		"spec.schedulingGroup": "schedulingGroup: {}",
		"spec.affinity": required("podAntiAffinity",
			"labelSelector: {matchExpressions: [{key: app, operator: Near}]}"),
	} {
		if choice := threeNodes(t, "").Choose(webPod(t, "new", spec), ""); choice.Node != "" ||
			!strings.Contains(choice.WhyNot, field) {
			t.Errorf("%s: got %+v", field, choice)
		}
	}
}

func TestReleaseUndoesPlace(t *testing.T) {
	c := threeNodes(t, "")
	spec := onlyA + "containers: [{ports: [{hostPort: 80}], resources: {requests: {cpu: 4}}}], " +
		required("podAntiAffinity", webPods+"topologyKey: zone")
	first, second := webPod(t, "first", spec), webPod(t, "second", spec)
	c.Place(first, "a")
	c.Place(webPod(t, "first", spec), "a")
	if c.MayFit(second, "a") {
		t.Error("a second Pod fits on a full node")
	}
	c.Release(first.UID, "a")
	if choice := c.Choose(second, ""); choice.Node != "a" {
		t.Errorf("after the release: %+v", choice)
	}
}

func TestTheEquivalenceCacheIsNotUsedForADifferentPod(t *testing.T) {
	const tolerant = "tolerations: [{operator: Exists}], "
	for refused, fitting := range map[string]string{
		onlyA:                              onlyA + tolerant,
		"nodeSelector: {host: x}":          "nodeSelector: {host: b}",
		requests("cpu: 5"):                 requests("cpu: 4"),
		pinnedTo("a"):                      pinnedTo("b"),
		spread("topologyKey: rack"):        spread("topologyKey: host, nodeTaintsPolicy: Honor"),
		onlyA + tolerant + port("name: a"): onlyA + tolerant + port("protocol: UDP"),
	} {
		c := threeNodes(t, "taints: [{key: k, effect: NoSchedule}]")
		c.Place(webPod(t, "listener", port("")), "a")
		first, second := c.Choose(webPod(t, "first", refused), ""), c.Choose(webPod(t, "second", fitting), "")
		if first.Node != "" || second.Node == "" {
			t.Errorf("%s: got %+v and then %+v", fitting, first, second)
		}
	}
}

func TestALargeClusterFillsEvenly(t *testing.T) {
	const nodes = 250
	c := placement.NewCluster()
	for i := range nodes {
		c.SetNode(parse[corev1.Node](t, fmt.Sprintf(`{metadata: {name: node-%d}, status: {allocatable: {pods: 110}}}`, i)))
	}
	perNode := map[string]int{}
	for i := range 4 * nodes {
		pod := &corev1.Pod{}
		pod.UID = types.UID(fmt.Sprint(i))
		node := c.Choose(placement.NewPod(pod), "").Node
		c.Place(placement.NewPod(pod), node)
		perNode[node]++
		if perNode[node] > 5 {
			t.Fatalf("node %q has %d Pods, and the mean is at most 4", node, perNode[node])
		}
	}
}
