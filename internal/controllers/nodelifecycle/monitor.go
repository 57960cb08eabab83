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

// monitor sets the conditions of a node that has stopped sending heartbeats to Unknown. Only its kubelet sets them
// back.
func (o Options) monitor() control.Runner {
	return control.Controller[*corev1.Node]{
		Identity: identity("nodelifecycle-monitor"),
		For:      kinds.Nodes,
		Uses:     []control.Access{kinds.Leases.Read()},
		Plan:     o.planNodeHealth,
	}
}

// A heartbeat is a node's latest Lease renewal or status update. The times that the node wrote are only compared with
// each other, since its clock may be wrong. A restart of the controller forgets the heartbeat and so grants a whole new
// grace period: the node may have been unable to reach the control plane meanwhile.
type heartbeat struct {
	renewed, posted time.Time // by the node's clock
	status          corev1.ConditionStatus
	observed        time.Time // by ours
}

func observeHeartbeat(v control.View, ready corev1.NodeCondition, lease *coordinationv1.Lease) heartbeat {
	last, known := control.Recall[heartbeat](v)
	next := heartbeat{
		renewed: last.renewed, posted: ready.LastHeartbeatTime.Time, status: ready.Status, observed: last.observed,
	}
	if lease != nil && lease.Spec.RenewTime != nil {
		next.renewed = lease.Spec.RenewTime.Time
	}
	reported := ready.Status != corev1.ConditionUnknown && (next.status != last.status || !next.posted.Equal(last.posted))
	if !known || reported || !next.renewed.Equal(last.renewed) {
		next.observed = v.Now()
	}
	return next
}

func (o Options) planNodeHealth(v control.View, node *corev1.Node) (p control.Plan[*corev1.Node]) {
	ready := readiness(node)
	lease, _ := kinds.Leases.Get(v, corev1.NamespaceNodeLease, node.Name)
	latest := observeHeartbeat(v, ready, lease)
	p.Memory = control.Remember(latest)
	leaseRef := control.Ref{Resource: kinds.Leases.Resource, Namespace: corev1.NamespaceNodeLease, Name: node.Name}

	grace := o.GracePeriod
	if ready.Status == "" {
		grace, p.Why = o.StartupGracePeriod, "its kubelet has yet to post a status"
	}
	timedOut := v.Reached(nextWholeSecond(latest.observed.Add(grace)))
	if timedOut || ready.Status == corev1.ConditionUnknown {
		p.Why = "its kubelet has stopped posting its status"
		p.WaitFor(leaseRef)
	}
	if !timedOut {
		return p
	}
	if conditions := unknownConditions(node, v.Now()); !slices.Equal(conditions, node.Status.Conditions) {
		write := kinds.Nodes.UpdateSubresource(node, "status", func(node *corev1.Node) {
			node.Status.Conditions = conditions
		})
		if ready.Status == corev1.ConditionTrue {
			write = write.OnSuccess(control.Normal("NodeNotReady",
				fmt.Sprintf("Node %s status is now: NodeNotReady", node.Name)))
		}
		// The heartbeats may be missing only because our watch of Leases lags, so the API server must confirm that the
		// Lease has not changed.
		if lease == nil {
			p.Add(write.Provided(control.Gone(leaseRef)))
		} else {
			p.Add(write.Provided(kinds.Leases.Unchanged(lease)))
		}
	}
	return p
}

// nextWholeSecond rounds up, because the API stores whole seconds and tolerations count from those.
// It keeps the monotonic reading, so that setting the machine's clock marks no node as Unknown.
func nextWholeSecond(t time.Time) time.Time {
	return t.Add((time.Second - time.Duration(t.Nanosecond())) % time.Second)
}

// kubeletConditions leaves out NetworkUnavailable, which others than the kubelet report.
var kubeletConditions = []corev1.NodeConditionType{
	corev1.NodeReady, corev1.NodeMemoryPressure, corev1.NodeDiskPressure, corev1.NodePIDPressure,
}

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
