package daemonset

import (
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// limits are an update strategy in numbers of nodes.
type limits struct {
	// maxUpdating is how many nodes may be in the middle of an update. It is 0 for OnDelete.
	maxUpdating int
	// surge says that a new Pod starts beside the old one, and not after it.
	surge bool
}

func isRollingUpdate(ds *appsv1.DaemonSet) bool {
	return ds.Spec.UpdateStrategy.Type == appsv1.RollingUpdateDaemonSetStrategyType
}

func limitsOf(ds *appsv1.DaemonSet, desired int) limits {
	rolling := ds.Spec.UpdateStrategy.RollingUpdate
	if !isRollingUpdate(ds) || rolling == nil {
		return limits{}
	}
	nodes := func(limit *intstr.IntOrString) int {
		count, _ := intstr.GetScaledValueFromIntOrPercent(limit, desired, true) // an unset one is 0
		return count
	}
	if surge := nodes(rolling.MaxSurge); surge > 0 {
		return limits{maxUpdating: surge, surge: true}
	}
	return limits{maxUpdating: max(nodes(rolling.MaxUnavailable), 1)}
}

// A step is the creates and deletes of one reconcile, on all nodes.
type step struct {
	create []string // nodes
	remove []*daemonPod

	// updating counts the nodes that count against maxUpdating. The candidates have an available old Pod, and are
	// updated only as far as that limit leaves room.
	updating   int
	candidates []candidate
	// queued counts the candidates for which there was no room, and delayed the nodes whose replacement is in back-off.
	queued, delayed int
}

type candidate struct {
	nodeState
	old *daemonPod
}

func (state *daemonSetState) decide(l limits) step {
	next := step{remove: slices.Clone(state.podsOfMissingNodes)}
	for _, s := range state.nodes {
		switch {
		case s.fit == mustNotRun:
			next.remove = append(next.remove, slices.DeleteFunc(slices.Clone(s.pods), (*daemonPod).terminating)...)
		case l.surge:
			next.planWithSurge(s, next.deleteStopped(s, state.backOff.Waiting(s.node) == 0))
		default:
			next.planWithoutSurge(s, next.deleteStopped(s, state.backOff.Waiting(s.node) == 0), l.maxUpdating > 0)
		}
	}
	next.startUpdates(l)
	wanted := len(next.create)
	next.create = slices.DeleteFunc(next.create, func(node string) bool { return state.backOff.Waiting(node) > 0 })
	next.delayed += wanted - len(next.create)
	return next
}

// deleteStopped deletes a node's stopped Pods if that is due, and returns the active ones.
func (next *step) deleteStopped(s nodeState, due bool) (active []*daemonPod) {
	for _, d := range s.pods {
		switch {
		case d.stopped() && due:
			next.remove = append(next.remove, d)
		case !d.stopped() && !d.terminating():
			active = append(active, d)
		}
	}
	if !due && slices.ContainsFunc(s.pods, (*daemonPod).stopped) {
		next.delayed++
	}
	return active
}

// planWithoutSurge keeps one Pod on a node. The new one is created only when the old one is gone, since both may need
// the same host port.
func (next *step) planWithoutSurge(s nodeState, active []*daemonPod, rolling bool) {
	if len(active) == 0 {
		next.updating++
		if len(s.pods) == 0 {
			next.create = append(next.create, s.node)
		}
		return
	}
	kept := active[0]
	next.remove = append(next.remove, active[1:]...)
	switch outdated := rolling && !kept.upToDate; {
	case outdated && kept.available:
		next.candidates = append(next.candidates, candidate{s, kept})
	case outdated: // it is unavailable, so deleting it costs no availability
		next.remove = append(next.remove, kept)
		next.updating++
	case !kept.available: // also on a tainted node, which this very Pod may have broken
		next.updating++
	}
}

// planWithSurge keeps at most one old and one new Pod on a node, and the old one only until the new one is available.
func (next *step) planWithSurge(s nodeState, active []*daemonPod) {
	var old, fresh *daemonPod
	for _, d := range active {
		switch {
		case d.upToDate && fresh == nil:
			fresh = d
		case !d.upToDate && old == nil:
			old = d
		default:
			next.remove = append(next.remove, d)
		}
	}
	if old != nil && fresh != nil && (fresh.available || !old.ready) {
		next.remove = append(next.remove, old)
	}
	switch {
	case fresh != nil || slices.ContainsFunc(s.pods, (*daemonPod).stopped):
		if old != nil && old.ready { // even if it is to be deleted now, which may fail
			next.updating++
		}
	case old != nil && old.available:
		next.candidates = append(next.candidates, candidate{s, old})
	case s.fit == shouldRun:
		next.create = append(next.create, s.node)
	case old != nil:
		next.remove = append(next.remove, old)
	}
}

// startUpdates updates as many candidates as maxUpdating has room for. Nodes that get no new Pod come last, since they
// only lose the old one: a bad template stalls the rollout before it reaches them.
func (next *step) startUpdates(l limits) {
	room := l.maxUpdating - next.updating
	for _, wanted := range []fit{shouldRun, mayKeepRunning} {
		for _, c := range next.candidates {
			switch {
			case c.fit != wanted:
				continue
			case room <= 0:
				next.queued++
			case l.surge && c.fit == shouldRun:
				next.create = append(next.create, c.node)
			default:
				next.remove = append(next.remove, c.old)
			}
			room--
		}
	}
}
