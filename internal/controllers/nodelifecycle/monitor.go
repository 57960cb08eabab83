package nodelifecycle

import (
	"fmt"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

// monitor sets the conditions of a silent node to Unknown. Only the node itself sets them back.
func (o Options) monitor() control.Runner {
	return control.Controller[*corev1.Node]{
		Identity: identity("nodelifecycle-monitor"),
		For:      kinds.Nodes,
		Uses:     []control.Access{kinds.Leases.Read()},
		Plan:     o.planSilence,
	}
}

// A pulse is a node's latest sign of life. The times that the node wrote are only compared with
// each other, since its clock may be wrong. A restart forgets the pulse and so grants a whole new
// grace period: nobody was listening, and perhaps the node had nobody to tell.
type pulse struct {
	renewed, posted time.Time // by the node's clock
	status          corev1.ConditionStatus
	heard           time.Time // by ours
}

func takePulse(v control.View, ready corev1.NodeCondition, lease *coordinationv1.Lease) pulse {
	last, known := control.Recall[pulse](v)
	next := pulse{renewed: last.renewed, posted: ready.LastHeartbeatTime.Time, status: ready.Status, heard: last.heard}
	if lease != nil && lease.Spec.RenewTime != nil {
		next.renewed = lease.Spec.RenewTime.Time
	}
	reported := ready.Status != corev1.ConditionUnknown && (next.status != last.status || !next.posted.Equal(last.posted))
	if !known || reported || !next.renewed.Equal(last.renewed) {
		next.heard = v.Now()
	}
	return next
}

func (o Options) planSilence(v control.View, node *corev1.Node) (p control.Plan[*corev1.Node]) {
	ready := readiness(node)
	lease, _ := kinds.Leases.Get(v, corev1.NamespaceNodeLease, node.Name)
	latest := takePulse(v, ready, lease)
	p.Memory = control.Remember(latest)
	leaseRef := control.Ref{Resource: kinds.Leases.Resource, Namespace: corev1.NamespaceNodeLease, Name: node.Name}

	grace := o.GracePeriod
	if ready.Status == "" {
		grace, p.Why = o.StartupGracePeriod, "its kubelet has yet to post a status"
	}
	silent := v.Reached(nextWholeSecond(latest.heard.Add(grace)))
	if silent || ready.Status == corev1.ConditionUnknown {
		p.Why = "its kubelet has stopped posting its status"
		p.WaitFor(leaseRef)
	}
	if !silent {
		return p
	}
	if conditions := unknownConditions(node, v.Now()); !slices.Equal(conditions, node.Status.Conditions) {
		write := kinds.Nodes.UpdateSubresource(node, "status", func(node *corev1.Node) { node.Status.Conditions = conditions })
		if ready.Status == corev1.ConditionTrue {
			write = write.OnSuccess(control.Normal("NodeNotReady", fmt.Sprintf("Node %s status is now: NodeNotReady", node.Name)))
		}
		// The silence may be that of our own watch.
		if lease == nil {
			p.Add(write.Provided(control.Gone(leaseRef)))
		} else {
			p.Add(write.Provided(kinds.Leases.Unchanged(lease)))
		}
	}
	return p
}

// nextWholeSecond rounds up, because the API stores whole seconds and tolerations count from those.
// It keeps the monotonic reading, so that setting the machine's clock condemns no node.
func nextWholeSecond(t time.Time) time.Time {
	return t.Add((time.Second - time.Duration(t.Nanosecond())) % time.Second)
}

// kubeletConditions leaves out NetworkUnavailable, which others than the kubelet report.
var kubeletConditions = []corev1.NodeConditionType{corev1.NodeReady, corev1.NodeMemoryPressure, corev1.NodeDiskPressure, corev1.NodePIDPressure}

func unknownConditions(node *corev1.Node, now time.Time) []corev1.NodeCondition {
	conditions := slices.Clone(node.Status.Conditions)
	for _, about := range kubeletConditions {
		unknown := corev1.NodeCondition{Type: about, Status: corev1.ConditionUnknown, LastTransitionTime: metav1.NewTime(now)}
		switch i := slices.IndexFunc(conditions, func(c corev1.NodeCondition) bool { return c.Type == about }); {
		case i < 0:
			unknown.Reason, unknown.Message = "NodeStatusNeverUpdated", "Kubelet never posted node status."
			unknown.LastHeartbeatTime = node.CreationTimestamp
			conditions = append(conditions, unknown)
		case conditions[i].Status != corev1.ConditionUnknown:
			unknown.Reason, unknown.Message = "NodeStatusUnknown", "Kubelet stopped posting node status."
			unknown.LastHeartbeatTime = conditions[i].LastHeartbeatTime
			conditions[i] = unknown
		}
	}
	return conditions
}
