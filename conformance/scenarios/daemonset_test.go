package scenarios_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

// startAgents makes a node for each letter, and a DaemonSet "agent" for them with more of its spec in flow style.
func startAgents(c *clustertest.API, nodes, spec string) *appsv1.DaemonSet {
	for _, letter := range nodes {
		ownNode(c, string(letter))
	}
	c.Create(`{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: agent}, spec: {selector: {matchLabels: {app: agent}},
		template: {metadata: {labels: {app: agent}}, spec: {` + onOwnNodes +
		`, containers: [{name: agent, image: v1}]}}, ` + spec + `}}`)
	return clustertest.Await(c, "agent", daemonSetRolledOut(len(nodes)))
}

func daemonSetRolledOut(nodes int) func(*appsv1.DaemonSet) bool {
	return func(ds *appsv1.DaemonSet) bool {
		want, status := int32(nodes), ds.Status
		return status.ObservedGeneration == ds.Generation && status.NumberUnavailable == 0 &&
			status.DesiredNumberScheduled == want &&
			status.CurrentNumberScheduled == want && status.UpdatedNumberScheduled == want &&
			status.NumberReady == want && status.NumberAvailable == want
	}
}

func updateAgents(c *clustertest.API, image string) {
	clustertest.Edit(c, "agent", func(ds *appsv1.DaemonSet) { useImage(&ds.Spec.Template, image) })
}

// agentsAre matches Pods by node, as in "a=v1 b=v2".
func agentsAre(want string) func([]*corev1.Pod) bool {
	return func(pods []*corev1.Pod) bool {
		var got []string
		for _, pod := range pods {
			got = append(got, strings.TrimPrefix(pod.Spec.NodeName, pod.Namespace+"-")+"="+pod.Spec.Containers[0].Image)
		}
		slices.Sort(got)
		return strings.Join(got, " ") == want
	}
}

func awaitAgents(c *clustertest.API, want string) []*corev1.Pod {
	return clustertest.AwaitList(c, "app=agent", agentsAre(want))
}

func editOwnNode(c *clustertest.API, suffix string, edit func(*corev1.Node)) {
	clustertest.Edit(c, c.Namespace+"-"+suffix, edit)
}

func TestDaemonSetRunsOnePodOnEachNode(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		startAgents(c, "a", ``)
		pod, revision := awaitAgents(c, "a=v1")[0], awaitRevisions(c, "app=agent", "1=v1")[0]
		hash := pod.Labels["controller-revision-hash"]
		expect(t, "revision", revision.Name+" "+revision.Labels["controller-revision-hash"], "agent-"+hash+" "+hash)
		expect(t, "generation", pod.Labels["pod-template-generation"], "1")
		pinned := pod.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms[0].MatchFields[0]
		expect(t, "affinity", fmt.Sprint(pinned), "{metadata.name In ["+pod.Spec.NodeName+"]}")
		var tolerated []string
		for _, toleration := range pod.Spec.Tolerations[1:] {
			tolerated = append(tolerated, strings.TrimPrefix(toleration.Key, "node.kubernetes.io/"))
			expect(t, "time limit for "+toleration.Key, toleration.TolerationSeconds, nil)
		}
		expect(t, "tolerations", strings.Join(tolerated, " "),
			"not-ready unreachable disk-pressure memory-pressure pid-pressure unschedulable")
		event := c.AwaitEvent("agent", "SuccessfulCreate")
		expect(t, "event", event.Source.Component+": "+event.Message, "daemonset-controller: Created pod: "+pod.Name)

		editOwnNode(c, "a", func(node *corev1.Node) { node.Spec.Unschedulable = true })
		c.Delete(pod)
		clustertest.AwaitGone[*corev1.Pod](c, pod.Name)
		ownNode(c, "b")
		awaitAgents(c, "a=v1 b=v1")
	})
}

func TestDaemonSetFollowsNodeLabels(t *testing.T) {
	scenario(t, func(_ *testing.T, c *clustertest.API) {
		startAgents(c, "ab", ``)
		editOwnNode(c, "a", func(node *corev1.Node) { node.Labels["color"] = "blue" })
		clustertest.Edit(c, "agent", func(ds *appsv1.DaemonSet) {
			blue := corev1.NodeSelectorRequirement{Key: "color", Operator: corev1.NodeSelectorOpIn, Values: []string{"blue"}}
			ds.Spec.Template.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
				RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
					NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{blue}}},
				},
			}}
		})
		clustertest.Await(c, "agent", daemonSetRolledOut(1))
		awaitAgents(c, "a=v1")
		editOwnNode(c, "a", func(node *corev1.Node) { node.Labels["color"] = "green" })
		editOwnNode(c, "b", func(node *corev1.Node) { node.Labels["color"] = "blue" })
		awaitAgents(c, "b=v1")

		clustertest.Edit(c, "agent", func(ds *appsv1.DaemonSet) {
			ds.Spec.Template.Spec.Affinity, ds.Spec.Template.Spec.NodeName = nil, c.Namespace+"-a"
		})
		awaitAgents(c, "a=v1")
	})
}

func TestDaemonSetHeedsTaints(t *testing.T) {
	scenario(t, func(_ *testing.T, c *clustertest.API) {
		startAgents(c, "abc", ``)
		for suffix, effect := range map[string]corev1.TaintEffect{
			"a": corev1.TaintEffectPreferNoSchedule,
			"b": corev1.TaintEffectNoSchedule,
			"c": corev1.TaintEffectNoExecute,
		} {
			editOwnNode(c, suffix, func(node *corev1.Node) {
				node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: "repair", Effect: effect})
			})
		}
		awaitAgents(c, "a=v1 b=v1")
		clustertest.Await(c, "agent", func(ds *appsv1.DaemonSet) bool {
			return daemonSetRolledOut(1)(ds) && ds.Status.NumberMisscheduled == 1
		})
		updateAgents(c, "v2")
		awaitAgents(c, "a=v2")
	})
}

func TestDaemonSetStopsAtATemplateThatBreaksItsNode(t *testing.T) {
	scenario(t, func(_ *testing.T, c *clustertest.API) {
		startAgents(c, "ab", ``)
		clustertest.Edit(c, "agent", func(ds *appsv1.DaemonSet) {
			ds.Spec.Template.Spec.Containers[0].Image = "v2"
			ds.Spec.Template.Spec.ReadinessGates = []corev1.PodReadinessGate{{ConditionType: "example.com/never"}}
		})
		broken, want := "", ""
		clustertest.AwaitList(c, "app=agent", func(pods []*corev1.Pod) bool {
			for node, state := range map[string]string{"a": "a=v2 b=v1", "b": "a=v1 b=v2"} {
				if agentsAre(state)(pods) {
					broken, want = node, state
				}
			}
			return broken != ""
		})
		editOwnNode(c, broken, func(node *corev1.Node) {
			node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: "broken", Effect: corev1.TaintEffectNoSchedule})
		})
		clustertest.Holds(c, "app=agent", 5*time.Second, agentsAre(want))
	})
}

func TestDaemonSetReplacesFinishedPods(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		startAgents(c, "a", ``)
		for phase, message := range map[corev1.PodPhase]string{
			corev1.PodFailed:    "Found failed daemon pod %s/%s on node %s, will try to kill it",
			corev1.PodSucceeded: "Found succeeded daemon pod %s/%s on node %s, will try to delete it",
		} {
			pod := clustertest.AwaitCount(c, "app=agent", 1, isReady)[0]
			clustertest.EditStatus(c, pod.Name, func(pod *corev1.Pod) { pod.Status.Phase = phase })
			clustertest.AwaitGone[*corev1.Pod](c, pod.Name)
			expect(t, "event", c.AwaitEvent("agent", string(phase)+"DaemonPod").Message,
				fmt.Sprintf(message, pod.Namespace, pod.Name, pod.Spec.NodeName))
		}
		clustertest.AwaitCount(c, "app=agent", 1, isReady)
	})
}

func TestDaemonSetAdoptsAndRemovesADuplicate(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		ds := startAgents(c, "a", `updateStrategy: {type: OnDelete}`)
		first := awaitAgents(c, "a=v1")[0]
		clustertest.Holds(c, "app=agent", 1100*time.Millisecond, agentsAre("a=v1")) // so that the next is younger
		c.Create(`{apiVersion: v1, kind: Pod, metadata: {name: extra, labels: {app: agent}},
			spec: {nodeName: $NAMESPACE-a, containers: [{name: agent, image: v0}]}}`)
		clustertest.AwaitGone[*corev1.Pod](c, "extra")
		expect(t, "survivor", awaitAgents(c, "a=v1")[0].UID, first.UID)

		clustertest.Edit(c, first.Name, func(pod *corev1.Pod) { pod.Labels["app"] = "debug" })
		clustertest.Await(c, first.Name, func(pod *corev1.Pod) bool { return !metav1.IsControlledBy(pod, ds) })
		awaitAgents(c, "a=v1")
	})
}

func TestDaemonSetRollsWithinItsLimits(t *testing.T) {
	t.Parallel()
	for name, limit := range map[string]struct {
		strategy     string
		ready, total int
	}{"unavailable": {`maxUnavailable: 1`, 2, 3}, "surge": {`maxUnavailable: 0, maxSurge: 10%`, 3, 4}} {
		t.Run(name, func(t *testing.T) {
			scenario(t, func(_ *testing.T, c *clustertest.API) {
				startAgents(c, "abc", `revisionHistoryLimit: 1, updateStrategy: {rollingUpdate: {`+limit.strategy+`}}`)
				clustertest.Always(c, "app=agent", func(pods []*corev1.Pod) error {
					staying := slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool {
						return pod.DeletionTimestamp != nil
					})
					ready := slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool { return !isReady(pod) })
					if len(staying) > limit.total || len(ready) < limit.ready {
						return fmt.Errorf("there are %d Pods, of which %d are ready", len(staying), len(ready))
					}
					return nil
				})
				for _, image := range []string{"v2", "v3"} {
					updateAgents(c, image)
					clustertest.Await(c, "agent", daemonSetRolledOut(3))
				}
				awaitAgents(c, "a=v3 b=v3 c=v3")
				awaitRevisions(c, "app=agent", "2=v2 3=v3")
			})
		})
	}
}

func TestDaemonSetRollsBackWithoutNeedlessRestarts(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		startAgents(c, "abc", ``)
		updateAgents(c, "broken")
		clustertest.Await(c, "agent", func(ds *appsv1.DaemonSet) bool {
			return ds.Generation == ds.Status.ObservedGeneration && ds.Status.UpdatedNumberScheduled == 1
		})
		clustertest.Holds(c, "app=agent,pod-template-generation=1", 2*time.Second, func(pods []*corev1.Pod) bool {
			return len(pods) == 2
		})
		updateAgents(c, "v1")
		clustertest.Await(c, "agent", daemonSetRolledOut(3))
		expect(t, "Pods of the first generation",
			len(clustertest.List[*corev1.Pod](c, "app=agent,pod-template-generation=1")), 2)
		awaitRevisions(c, "app=agent", "2=broken 3=v1")
	})
}

func TestDaemonSetWaitsForDeletes(t *testing.T) {
	scenario(t, func(_ *testing.T, c *clustertest.API) {
		startAgents(c, "a", `updateStrategy: {type: OnDelete}`)
		updateAgents(c, "v2")
		awaitRevisions(c, "app=agent", "1=v1 2=v2")
		clustertest.Holds(c, "app=agent", 2*time.Second, agentsAre("a=v1"))
		c.Delete(awaitAgents(c, "a=v1")[0])
		awaitAgents(c, "a=v2")
	})
}
