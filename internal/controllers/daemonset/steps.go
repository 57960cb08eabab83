package daemonset

import (
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// limits are a strategy in numbers of nodes.
type limits struct {
	// budget is how many nodes may be in mid-update. It is 0 for OnDelete.
	budget int
	// surge says that a new Pod starts beside the old one, and not after it.
	surge bool
}

func rolls(ds *appsv1.DaemonSet) bool {
	return ds.Spec.UpdateStrategy.Type == appsv1.RollingUpdateDaemonSetStrategyType
}

func limitsOf(ds *appsv1.DaemonSet, desired int) limits {
	rolling := ds.Spec.UpdateStrategy.RollingUpdate
	if !rolls(ds) || rolling == nil {
		return limits{}
	}
	nodes := func(limit *intstr.IntOrString) int {
		count, _ := intstr.GetScaledValueFromIntOrPercent(limit, desired, true) // an unset one is 0
		return count
	}
	if surge := nodes(rolling.MaxSurge); surge > 0 {
		return limits{budget: surge, surge: true}
	}
	return limits{budget: max(nodes(rolling.MaxUnavailable), 1)}
}

// A step is what to do on all nodes.
type step struct {
	create []string // nodes
	remove []*daemon

	// busy counts the nodes that use up the budget, and candidates have an available old Pod and wait for a share of it.
	busy       int
	candidates []candidate
	// queued counts the candidates that got none, and delayed the nodes on which a replacement waits.
	queued, delayed int
}

type candidate struct {
	site
	old *daemon
}

func (f *fleet) decide(l limits) step {
	next := step{remove: slices.Clone(f.strays)}
	for _, s := range f.sites {
		switch {
		case s.fit == barred:
			next.remove = append(next.remove, slices.DeleteFunc(slices.Clone(s.pods), (*daemon).terminating)...)
		case l.surge:
			next.overlap(s, next.sweep(s, f.backOff.Waiting(s.node) == 0))
		default:
			next.alternate(s, next.sweep(s, f.backOff.Waiting(s.node) == 0), l.budget > 0)
		}
	}
	next.spend(l)
	wanted := len(next.create)
	next.create = slices.DeleteFunc(next.create, func(node string) bool { return f.backOff.Waiting(node) > 0 })
	next.delayed += wanted - len(next.create)
	return next
}

// sweep deletes a node's stopped Pods if that is due, and returns the active ones.
func (next *step) sweep(s site, due bool) (active []*daemon) {
	for _, d := range s.pods {
		switch {
		case d.stopped() && due:
			next.remove = append(next.remove, d)
		case !d.stopped() && !d.terminating():
			active = append(active, d)
		}
	}
	if !due && slices.ContainsFunc(s.pods, (*daemon).stopped) {
		next.delayed++
	}
	return active
}

// alternate keeps one Pod on a node. The next starts only when the last is gone, since both may want the same port.
func (next *step) alternate(s site, active []*daemon, updating bool) {
	if len(active) == 0 {
		next.busy++
		if len(s.pods) == 0 {
			next.create = append(next.create, s.node)
		}
		return
	}
	kept := active[0]
	next.remove = append(next.remove, active[1:]...)
	switch outdated := updating && !kept.upToDate; {
	case outdated && kept.available:
		next.candidates = append(next.candidates, candidate{s, kept})
	case outdated: // nothing is lost with it
		next.remove = append(next.remove, kept)
		next.busy++
	case !kept.available: // also on a closed node, which this very Pod may have broken
		next.busy++
	}
}

// overlap keeps at most one old and one new Pod on a node, and the old one only until the new one is available.
func (next *step) overlap(s site, active []*daemon) {
	var old, fresh *daemon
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
	case fresh != nil || slices.ContainsFunc(s.pods, (*daemon).stopped):
		if old != nil && old.ready { // even if it is to be deleted now, which may fail
			next.busy++
		}
	case old != nil && old.available:
		next.candidates = append(next.candidates, candidate{s, old})
	case s.fit == welcome:
		next.create = append(next.create, s.node)
	case old != nil:
		next.remove = append(next.remove, old)
	}
}

// spend starts the update on as many nodes as the budget has room for. Closed nodes come last, since
// they only lose their Pod: a bad template stops before them.
func (next *step) spend(l limits) {
	room := l.budget - next.busy
	for _, turn := range []fit{welcome, closed} {
		for _, c := range next.candidates {
			switch {
			case c.fit != turn:
				continue
			case room <= 0:
				next.queued++
			case l.surge && c.fit == welcome:
				next.create = append(next.create, c.node)
			default:
				next.remove = append(next.remove, c.old)
			}
			room--
		}
	}
}
