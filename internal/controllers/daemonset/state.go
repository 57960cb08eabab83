package daemonset

import (
	"cmp"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/controllers/shared/history"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
	"github.com/setpoint/setpoint/internal/controllers/shared/podcontrol"
)

// generationLabel holds the DaemonSet's count of template changes at the time that a Pod was made.
const generationLabel = "pod-template-generation"

var (
	watchedPods  = kinds.Pods.Only(podstate.ChangeAffectsOwner)
	watchedNodes = kinds.Nodes.Only(fitMayChange)
)

// A daemonSetState is a DaemonSet with its Pods, grouped by node.
type daemonSetState struct {
	ds *appsv1.DaemonSet
	// nodes are the nodes that should have a Pod or do have one, by name.
	nodes []nodeState
	// podsOfMissingNodes are unscheduled Pods whose node does not exist. Pods that are already bound to a missing node
	// are left to the Pod garbage collector.
	podsOfMissingNodes []*daemonPod

	history history.History
	backOff podcontrol.BackOff
}

// A nodeState is one node with the DaemonSet's Pods on it.
type nodeState struct {
	node string
	fit  fit
	// pods is sorted by byKeepPriority.
	pods []*daemonPod
}

// A daemonPod is one of the DaemonSet's Pods.
type daemonPod struct {
	*corev1.Pod
	upToDate, ready, available bool
}

func (d *daemonPod) terminating() bool { return d.DeletionTimestamp != nil }

// stopped reports whether the Pod has finished and is still to be deleted.
func (d *daemonPod) stopped() bool { return podstate.Finished(d.Pod) && !d.terminating() }

func readState(v control.View, ds *appsv1.DaemonSet) *daemonSetState {
	pods := slices.DeleteFunc(watchedPods.Claim(v, ds, ds.Spec.Selector), func(pod *corev1.Pod) bool {
		return podstate.Finished(pod) && pod.DeletionTimestamp != nil // only a finalizer keeps it
	})
	state := &daemonSetState{ds: ds, history: history.Read(v, history.Workload{
		Style: history.ByHash, Owner: ds, Selector: ds.Spec.Selector, Template: &ds.Spec.Template,
		Pods: pods, Collisions: ptr.Deref(ds.Status.CollisionCount, 0),
	})}

	onNode := make(map[string][]*daemonPod, len(pods))
	daemonPods := make([]daemonPod, len(pods))
	for i, pod := range pods {
		daemonPods[i] = state.newDaemonPod(v, pod)
		node := nodeOf(pod)
		onNode[node] = append(onNode[node], &daemonPods[i])
	}
	state.backOff = podcontrol.ReadBackOff(v, pods, 0, burstReplicas)

	requirements := nodeRequirementsOf(&ds.Spec.Template.Spec)
	for _, node := range watchedNodes.List(v, "", labels.Everything()) {
		s := nodeState{node.Name, requirements.fit(node), onNode[node.Name]}
		delete(onNode, node.Name)
		if s.fit == shouldRun || len(s.pods) > 0 {
			slices.SortStableFunc(s.pods, byKeepPriority)
			state.nodes = append(state.nodes, s)
		}
	}
	for i := range daemonPods {
		if d := &daemonPods[i]; d.Spec.NodeName == "" && !d.terminating() && onNode[nodeOf(d.Pod)] != nil {
			state.podsOfMissingNodes = append(state.podsOfMissingNodes, d)
		}
	}
	return state
}

func (state *daemonSetState) newDaemonPod(v control.View, pod *corev1.Pod) daemonPod {
	d := daemonPod{Pod: pod, ready: podstate.Ready(pod) && !podstate.Finished(pod)}
	at, due := podstate.AvailableAt(pod, state.ds.Spec.MinReadySeconds)
	d.available = d.ready && due && v.Reached(at)

	// The template generation starts again when a DaemonSet is re-created, so it is used only for a Pod whose
	// ControllerRevision is unknown.
	var known bool
	d.upToDate, known = state.history.UpToDate(pod)
	if !known {
		generation, counted := state.ds.Annotations[appsv1.DeprecatedTemplateGeneration]
		d.upToDate = counted && pod.Labels[generationLabel] == generation
	}
	return d
}

// byKeepPriority sorts first the Pod to keep on a node that has several: an available one, and then the oldest.
func byKeepPriority(a, b *daemonPod) int {
	return cmp.Or(
		trueFirst(podstate.Active(a.Pod), podstate.Active(b.Pod)),
		trueFirst(a.available, b.available),
		trueFirst(a.ready, b.ready),
		trueFirst(a.Spec.NodeName != "", b.Spec.NodeName != ""),
		a.CreationTimestamp.Compare(b.CreationTimestamp.Time),
		trueFirst(!a.upToDate, !b.upToDate), // creation times are whole seconds
	)
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	default:
		return 1
	}
}

func (state *daemonSetState) newPod(node string) *corev1.Pod {
	pod := podstate.FromTemplate(&state.ds.Spec.Template, state.ds, kinds.DaemonSets.ControlledBy(state.ds))
	pod.Labels = labels.Merge(pod.Labels, labels.Set{history.RevisionLabel: state.history.Latest})
	if generation, counted := state.ds.Annotations[appsv1.DeprecatedTemplateGeneration]; counted {
		pod.Labels[generationLabel] = generation
	}
	pod.Spec.Tolerations = tolerationsOf(&pod.Spec)
	pin(pod, node)
	return pod
}
