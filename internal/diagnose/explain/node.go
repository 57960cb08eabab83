package explain

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/api/identities"
	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
	"github.com/setpoint/setpoint/internal/controllers/tainteviction"
	"github.com/setpoint/setpoint/internal/diagnose/reader"
)

func nodeReadiness(node *corev1.Node) corev1.NodeCondition {
	for _, c := range node.Status.Conditions {
		if c.Type == corev1.NodeReady {
			return c
		}
	}
	return corev1.NodeCondition{LastTransitionTime: node.CreationTimestamp}
}

const silentNodeAdvice = "Check the machine, its network and its kubelet. If it is gone for good, delete the Node: " +
	"its Pods then go too."

func (a *analysis) node(f *Finding, node *corev1.Node) {
	switch ready := nodeReadiness(node); ready.Status {
	case corev1.ConditionTrue:
		f.setSummary("it is ready")
		if node.Spec.Unschedulable {
			f.setSummary("it is ready, and cordoned")
		}
	case corev1.ConditionFalse:
		f.setSummary("it is not ready: %s", ready.Message)
		f.setCause(NodeNotReady, ready.LastTransitionTime.Time, "Read the kubelet's log on that node.")
	case corev1.ConditionUnknown:
		f.setSummary("it is silent: its kubelet has stopped reporting")
		a.silent(f, node, ready.LastTransitionTime.Time)
	default:
		f.setSummary("it is silent: no kubelet has reported for it")
		a.setCauseAfter(f, SilentNode, node.CreationTimestamp.Time, longGrace, silentNodeAdvice)
	}
}

// silent marks a node whose kubelet has stopped reporting, and looks for what could keep a healthy kubelet from it.
func (a *analysis) silent(f *Finding, node *corev1.Node, since time.Time) {
	f.setCause(SilentNode, since, silentNodeAdvice)
	f.waitFor(a.leaseNamespace())
	if a.isSimulated(node.Name) {
		a.lacksRights(f, nodesComponent, since)
	}
}

func (a *analysis) isSimulated(name string) bool {
	node, known := get(a, kinds.Nodes, "", name)
	return known == present && node.Labels[identities.SimulatedNodeLabel] == "true"
}

// isListedWithout reports whether all nodes have already been listed, and the named one is not among them. A Pod
// stays ready for a while after its node is deleted, but that is too rare to justify a request for each Pod.
func (a *analysis) isListedWithout(name string) bool {
	if !a.hasListed(kinds.Nodes.Resource) {
		return false
	}
	_, known := get(a, kinds.Nodes, "", name)
	return known == absent
}

// addNodePods adds what a node's failure or drain means for the Pods on it.
func (a *analysis) addNodePods(f *Finding, node *corev1.Node) {
	if f.State == Settled {
		a.expiredLease(f, node)
	}
	if f.State == Settled && !node.Spec.Unschedulable {
		return
	}
	pods := a.podsOn(node)
	if node.Spec.Unschedulable {
		a.drain(f, pods)
	}
	var deadlines []time.Time
	for _, pod := range filter(pods, podstate.Active) {
		if deadline, limited := tainteviction.Deadline(pod, node, a.now); limited {
			deadlines = append(deadlines, deadline)
		}
	}
	if len(deadlines) > 0 {
		f.Summary += fmt.Sprintf("; %s will be evicted, the first in %s", count(len(deadlines), "Pod"),
			span(slices.MinFunc(deadlines, time.Time.Compare).Sub(a.now)))
	}
}

// expiredLease detects a node that has stopped renewing its Lease, and whose status does not show that yet.
func (a *analysis) expiredLease(f *Finding, node *corev1.Node) {
	lease, known := get(a, kinds.Leases, corev1.NamespaceNodeLease, node.Name)
	if known != present || lease.Spec.RenewTime == nil {
		return
	}
	renewed := lease.Spec.RenewTime.Time
	if a.now.Sub(renewed) > time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 40))*time.Second {
		f.setSummary("it is silent: its Lease has lapsed, though its status still says ready")
		a.silent(f, node, renewed)
	}
}

func (a *analysis) podsOn(node *corev1.Node) []*corev1.Pod {
	all := query{Collection: reader.Collection{Resource: kinds.Pods.Resource}}
	if held := a.coveringList(all); held != nil && held.err == nil {
		pods, _ := typed[*corev1.Pod](held.byIndex(indexKey{node: node.Name}), true)
		return pods
	}
	all.fields = fields.OneTermEqualSelector("spec.nodeName", node.Name).String()
	pods, _ := typed[*corev1.Pod](a.objects(all))
	return pods
}
