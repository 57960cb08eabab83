package nodelifecycle

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

// podReadiness marks the Pods of a node that is down as not ready, which takes them out of their Services.
var podReadiness = control.Controller[*corev1.Node]{
	Identity: identity("nodelifecycle-pods"),
	For:      kinds.Nodes.Only(readinessChanged),
	Uses:     []control.Access{kinds.Pods.Read(), kinds.Pods.Subresource("status", control.Update)},
	When:     isDown,
	Plan:     planPods,
}

func readinessChanged(old, cur *corev1.Node) bool {
	return readiness(old).Status != readiness(cur).Status
}

// remarkDelay is how long a Pod that turned ready again is left so. It keeps this controller and a kubelet that has
// just come back from overwriting each other's Ready condition in a hot loop.
const remarkDelay = 5 * time.Second

// An outage is a stretch of time in which a node's Ready condition has one status other than True.
type outage struct {
	status   corev1.ConditionStatus
	unready  sets.Set[types.UID] // the Pods that were seen not ready in it
	markedAt time.Time
}

// staysReady reports whether to leave a ready Pod alone. If it turned ready during the outage, a live kubelet wrote
// that, which is trusted for as long as the node sends heartbeats.
func (o outage) staysReady(v control.View, pod *corev1.Pod) bool {
	return o.unready.Has(pod.UID) && (o.status == corev1.ConditionFalse || !v.Reached(o.markedAt.Add(remarkDelay)))
}

func planPods(v control.View, node *corev1.Node) (p control.Plan[*corev1.Node]) {
	status := readiness(node).Status
	last, _ := control.Recall[outage](v)
	if last.status != status {
		last = outage{status: status}
	}
	next := outage{status, sets.New[types.UID](), last.markedAt}
	for _, pod := range kinds.PodsByNode.Get(v, node.Name) {
		ready := podstate.Ready(pod)
		if !ready || last.unready.Has(pod.UID) {
			next.unready.Insert(pod.UID)
		}
		if ready && !last.staysReady(v, pod) {
			p.Add(markNotReady(pod, v.Now()))
		}
	}
	if len(p.Writes) > 0 {
		next.markedAt = v.Now()
		p.Why = fmt.Sprintf("it is not ready, and %d of its Pods still are", len(p.Writes))
	}
	p.Memory = control.Remember(next)
	return p
}

func markNotReady(pod *corev1.Pod, now time.Time) control.Write {
	event := control.Warning("NodeNotReady", "Node is not ready")
	event.About = kinds.Pods.Ref(pod)
	return kinds.Pods.UpdateSubresource(pod, "status", func(pod *corev1.Pod) {
		for i := range pod.Status.Conditions {
			if condition := &pod.Status.Conditions[i]; condition.Type == corev1.PodReady {
				condition.Status, condition.LastTransitionTime = corev1.ConditionFalse, metav1.NewTime(now)
			}
		}
	}).OnSuccess(event)
}
