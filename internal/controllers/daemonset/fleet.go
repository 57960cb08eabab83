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
	watchedPods  = kinds.Pods.Only(podstate.StandingChanged)
	watchedNodes = kinds.Nodes.Only(fitMayChange)
)

// A fleet is a DaemonSet with its Pods, sorted by node.
type fleet struct {
	ds *appsv1.DaemonSet
	// sites are the nodes that should have a Pod or do have one, by name.
	sites []site
	// strays wait for a node that does not exist. Pods that are bound to one are the Pod collector's.
	strays []*daemon

	history history.History
	backOff podcontrol.BackOff
}

// A site is one node.
type site struct {
	node string
	fit  fit
	// pods has those first that are most worth keeping.
	pods []*daemon
}

// A daemon is one of the DaemonSet's Pods.
type daemon struct {
	*corev1.Pod
	upToDate, ready, available bool
}

func (d *daemon) terminating() bool { return d.DeletionTimestamp != nil }

// stopped reports whether the Pod has finished and is still to be deleted.
func (d *daemon) stopped() bool { return podstate.Finished(d.Pod) && !d.terminating() }

func survey(v control.View, ds *appsv1.DaemonSet) *fleet {
	pods := slices.DeleteFunc(watchedPods.Claim(v, ds, ds.Spec.Selector), func(pod *corev1.Pod) bool {
		return podstate.Finished(pod) && pod.DeletionTimestamp != nil // only a finalizer keeps it
	})
	f := &fleet{ds: ds, history: history.Read(v, history.Workload{
		Style: history.ByHash, Owner: ds, Selector: ds.Spec.Selector, Template: &ds.Spec.Template,
		Pods: pods, Collisions: ptr.Deref(ds.Status.CollisionCount, 0),
	})}

	onNode := make(map[string][]*daemon, len(pods))
	daemons := make([]daemon, len(pods))
	for i, pod := range pods {
		daemons[i] = f.assess(v, pod)
		node := nodeOf(pod)
		onNode[node] = append(onNode[node], &daemons[i])
	}
	f.backOff = podcontrol.ReadBackOff(v, pods, 0, burst)

	demands := demandsOf(&ds.Spec.Template.Spec)
	for _, node := range watchedNodes.List(v, "", labels.Everything()) {
		s := site{node.Name, demands.fit(node), onNode[node.Name]}
		delete(onNode, node.Name)
		if s.fit == welcome || len(s.pods) > 0 {
			slices.SortStableFunc(s.pods, byWorth)
			f.sites = append(f.sites, s)
		}
	}
	for i := range daemons {
		if d := &daemons[i]; d.Spec.NodeName == "" && !d.terminating() && onNode[nodeOf(d.Pod)] != nil {
			f.strays = append(f.strays, d)
		}
	}
	return f
}

func (f *fleet) assess(v control.View, pod *corev1.Pod) daemon {
	d := daemon{Pod: pod, ready: podstate.Ready(pod) && !podstate.Finished(pod)}
	at, due := podstate.AvailableAt(pod, f.ds.Spec.MinReadySeconds)
	d.available = d.ready && due && v.Reached(at)

	// The generation starts again with each DaemonSet of a name, so it counts only where no revision can tell.
	var known bool
	if d.upToDate, known = f.history.UpToDate(pod); !known {
		generation, counted := f.ds.Annotations[appsv1.DeprecatedTemplateGeneration]
		d.upToDate = counted && pod.Labels[generationLabel] == generation
	}
	return d
}

// byWorth prefers the Pod that serves, and then the one that has served longer.
func byWorth(a, b *daemon) int {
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

func (f *fleet) newPod(node string) *corev1.Pod {
	pod := podstate.FromTemplate(&f.ds.Spec.Template, f.ds, kinds.DaemonSets.ControlledBy(f.ds))
	pod.Labels = labels.Merge(pod.Labels, labels.Set{history.MarkLabel: f.history.Latest})
	if generation, counted := f.ds.Annotations[appsv1.DeprecatedTemplateGeneration]; counted {
		pod.Labels[generationLabel] = generation
	}
	pod.Spec.Tolerations = tolerationsOf(&pod.Spec)
	pin(pod, node)
	return pod
}
