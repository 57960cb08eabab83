package placement_test

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"

	"github.com/setpoint/setpoint/internal/scheduler/placement"
)

// A boundPod is a Pod on a node. Its label "app" is its name up to a dash.
type boundPod struct {
	name, node    string
	priority, cpu int
	more          string // fields of its metadata
}

func (r boundPod) pod(t *testing.T) *placement.Pod {
	app, _, _ := strings.Cut(r.name, "-")
	return placement.NewPod(parse[corev1.Pod](t,
		fmt.Sprintf(`{metadata: {name: %[1]s, uid: %[1]s, namespace: default, labels: {app: %s}, %s},
		spec: {nodeName: %s, priority: %d, %s}}`, r.name, app, r.more, r.node, r.priority,
			requests(fmt.Sprint("cpu: ", r.cpu)))))
}

func TestPreemption(t *testing.T) {
	const terminating = `deletionTimestamp: "2000-01-01T00:00:00Z"`
	for _, test := range []struct {
		name      string
		boundPods []boundPod
		allowed   int // by the budget of app=db
		pod, want string
	}{
		{name: "the lowest", pod: requests("cpu: 4"), want: "b: w",
			boundPods: []boundPod{{"x", "a", 2, 4, ""}, {"w", "b", 1, 4, ""}, {"z", "c", 3, 4, ""}}},
		{name: "two low ones before one higher", pod: requests("cpu: 4"), want: "b: w-1 w-2",
			boundPods: []boundPod{
				{"x", "a", 2, 4, ""}, {"w-1", "b", 1, 2, ""}, {"w-2", "b", 1, 2, ""}, {"z", "c", 9, 4, ""},
			}},
		{name: "the fewest", pod: requests("cpu: 4"), want: "c: z",
			boundPods: []boundPod{
				{"x", "a", 9, 4, ""}, {"w-1", "b", -5, 2, ""}, {"w-2", "b", -5, 2, ""}, {"z", "c", -5, 4, ""},
			}},
		{name: "no more than needed", pod: onlyA + requests("cpu: 2"), want: "a: w",
			boundPods: []boundPod{{"x", "a", 3, 1, ""}, {"w", "a", 2, 2, ""}, {"z", "a", 1, 1, ""}}},
		{name: "one that is leaving anyway", pod: requests("cpu: 4"), want: "b:",
			boundPods: []boundPod{{"x", "a", 1, 4, ""}, {"w", "b", 2, 4, terminating}, {"z", "c", 1, 4, ""}}},
		{name: "a budget outweighs priority on a node", pod: onlyA + requests("cpu: 2"), want: "a: x",
			boundPods: []boundPod{{"x", "a", 2, 2, ""}, {"db", "a", 1, 2, ""}}},
		{name: "a budget outweighs priority between nodes", pod: requests("cpu: 4"), allowed: 1, want: "b: w",
			boundPods: []boundPod{
				{"db-1", "a", 1, 2, ""}, {"db-2", "a", 1, 2, ""}, {"w", "b", 2, 4, ""}, {"z", "c", 9, 4, ""},
			}},
		{name: "a budget with room", pod: onlyA + requests("cpu: 2"), allowed: 1, want: "a: db",
			boundPods: []boundPod{{"x", "a", 2, 2, ""}, {"db", "a", 1, 2, ""}}},
		{
			name: "a budget is broken if need be", pod: onlyA + requests("cpu: 4"), want: "a: db",
			boundPods: []boundPod{{"db", "a", 1, 4, ""}},
		},
		{name: "for anti-affinity", pod: onlyA + required("podAntiAffinity",
			"labelSelector: {matchLabels: {app: x}}, topologyKey: zone"), want: "a: x",
			boundPods: []boundPod{{"x", "a", 2, 0, ""}, {"z", "a", 1, 0, ""}}},
		{name: "for spread", pod: onlyA + spread("topologyKey: zone, nodeAffinityPolicy: Ignore"), want: "a: web-2",
			boundPods: []boundPod{{"web-1", "a", 2, 0, ""}, {"web-2", "a", 1, 0, ""}, {"web-3", "c", 1, 0, ""}}},

		{name: "not on another node",
			pod:       onlyA + required("podAntiAffinity", "labelSelector: {matchLabels: {app: x}}, topologyKey: zone"),
			boundPods: []boundPod{{"x", "b", 1, 0, ""}, {"z", "a", 1, 0, ""}},
			want: "0/3 nodes are available: 1 node(s) didn't match pod anti-affinity rules, " +
				"2 Preemption is not helpful for scheduling."},
		{name: "not a Pod that it must be near", pod: onlyA + requests("cpu: 1") + ", " + required("podAffinity",
			"labelSelector: {matchLabels: {app: x}}, topologyKey: host"),
			boundPods: []boundPod{{"x", "a", 1, 4, ""}},
			want: "0/3 nodes are available: 1 node(s) didn't match pod affinity rules, " +
				"2 Preemption is not helpful for scheduling."},
		{name: "not an equal, and not in vain", pod: requests("cpu: 4"),
			boundPods: []boundPod{{"x", "a", 5, 4, ""}, {"w-1", "b", 1, 2, ""}, {"w-2", "b", 9, 2, ""}, {"z", "c", 9, 4, ""}},
			want:      "0/3 nodes are available: 1 Insufficient cpu, 2 No preemption victims found for incoming pod."},
		{name: "not for a Pod too large for any node", pod: requests("cpu: 5"), boundPods: []boundPod{{"x", "a", 1, 4, ""}},
			want: "0/3 nodes are available: 3 Preemption is not helpful for scheduling."},
	} {
		t.Run(test.name, func(t *testing.T) {
			c := threeNodes(t, "")
			c.SetBudget(parse[policyv1.PodDisruptionBudget](t, fmt.Sprintf(
				`{metadata: {name: db, namespace: default}, spec: {selector: {matchLabels: {app: db}}},
					status: {disruptionsAllowed: %d}}`, test.allowed)))
			for _, r := range test.boundPods {
				c.Place(r.pod(t), r.node)
			}
			for range 2 { // simulating preemption must leave the model as it was
				choice := c.Choose(webPod(t, "new", "priority: 5, "+test.pod), "")
				_, got, _ := strings.Cut(choice.WhyNot, " preemption: ")
				if choice.NominatedNode != "" {
					got = choice.NominatedNode + ":"
				}
				for _, victim := range choice.Victims {
					got += " " + victim.Name
				}
				if got != test.want {
					t.Fatalf("got %q, want %q (%s%s)", got, test.want, choice.Node, choice.WhyNot)
				}
			}
		})
	}
}

func TestANominatedPodBlocksOnlyPodsOfNoHigherPriority(t *testing.T) {
	c := threeNodes(t, "")
	c.Nominate(boundPod{"db", `""`, 5, 4, ""}.pod(t), "a")
	for spec, want := range map[string]string{
		"priority: 6, " + requests("cpu: 1"): "a",
		"priority: 5, " + requests("cpu: 1"): fmt.Sprintf(butA, "Insufficient cpu"),
		// A nominated Pod may never be bound there, so it does not satisfy affinity.
		required("podAffinity", "labelSelector: {matchLabels: {app: db}}, topologyKey: host"): fmt.Sprintf(butA,
			"node(s) didn't match pod affinity rules"),
	} {
		if got := outcome(c.Choose(webPod(t, "new", onlyA+spec), "")); got != want {
			t.Errorf("%s: got %q, want %q", spec, got, want)
		}
	}
}
