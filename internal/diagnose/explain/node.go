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

func (q *inquiry) node(f *Finding, node *corev1.Node) {
	switch ready := nodeReadiness(node); ready.Status {
	case corev1.ConditionTrue:
		f.say("it is ready")
		if node.Spec.Unschedulable {
			f.say("it is ready, and cordoned")
		}
	case corev1.ConditionFalse:
		f.say("it is not ready: %s", ready.Message)
		f.blame(NodeNotReady, ready.LastTransitionTime.Time, "Read the kubelet's log on that node.")
	case corev1.ConditionUnknown:
		f.say("it is silent: its kubelet has stopped reporting")
		q.silent(f, node, ready.LastTransitionTime.Time)
	default:
		f.say("it is silent: no kubelet has reported for it")
		q.suspect(f, SilentNode, node.CreationTimestamp.Time, leisurely, silentNodeAdvice)
	}
}

// silent marks a node whose kubelet has stopped reporting, and looks for what could keep a healthy kubelet from it.
func (q *inquiry) silent(f *Finding, node *corev1.Node, since time.Time) {
	f.blame(SilentNode, since, silentNodeAdvice)
	f.waitFor(q.leaseNamespace())
	if q.isSimulated(node.Name) {
		q.lacksRights(f, nodesComponent, since)
	}
}

func (q *inquiry) isSimulated(name string) bool {
	node, known := get(q, kinds.Nodes, "", name)
	return known == present && node.Labels[identities.SimulatedNodeLabel] == "true"
}

// isListedWithout reports whether all nodes have already been listed, and the named one is not among them. A Pod
// stays ready for a while after its node is deleted, but that is too rare to justify a request for each Pod.
func (q *inquiry) isListedWithout(name string) bool {
	if !q.hasListed(kinds.Nodes.Resource) {
		return false
	}
	_, known := get(q, kinds.Nodes, "", name)
	return known == absent
}

// residents adds what a node's failure or drain means for the Pods on it.
func (q *inquiry) residents(f *Finding, node *corev1.Node) {
	if f.State == Settled {
		q.expiredLease(f, node)
	}
	if f.State == Settled && !node.Spec.Unschedulable {
		return
	}
	pods := q.podsOn(node)
	if node.Spec.Unschedulable {
		q.drain(f, pods)
	}
	var deadlines []time.Time
	for _, pod := range filter(pods, podstate.Active) {
		if deadline, limited := tainteviction.Deadline(pod, node, q.now); limited {
			deadlines = append(deadlines, deadline)
		}
	}
	if len(deadlines) > 0 {
		f.Summary += fmt.Sprintf("; %s will be evicted, the first in %s", count(len(deadlines), "Pod"),
			span(slices.MinFunc(deadlines, time.Time.Compare).Sub(q.now)))
	}
}

// expiredLease detects a node that has stopped renewing its Lease, and whose status does not show that yet.
func (q *inquiry) expiredLease(f *Finding, node *corev1.Node) {
	lease, known := get(q, kinds.Leases, corev1.NamespaceNodeLease, node.Name)
	if known != present || lease.Spec.RenewTime == nil {
		return
	}
	renewed := lease.Spec.RenewTime.Time
	if q.now.Sub(renewed) > time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 40))*time.Second {
		f.say("it is silent: its Lease has lapsed, though its status still says ready")
		q.silent(f, node, renewed)
	}
}

func (q *inquiry) podsOn(node *corev1.Node) []*corev1.Pod {
	all := query{Collection: reader.Collection{Resource: kinds.Pods.Resource}}
	if held := q.held(all); held != nil && held.err == nil {
		pods, _ := typed[*corev1.Pod](held.byIndex(indexKey{node: node.Name}), true)
		return pods
	}
	all.fields = fields.OneTermEqualSelector("spec.nodeName", node.Name).String()
	pods, _ := typed[*corev1.Pod](q.objects(all))
	return pods
}
