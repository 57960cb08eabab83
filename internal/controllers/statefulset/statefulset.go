// Package statefulset implements the StatefulSet controller. It decides which Pods to create, replace or delete next,
// from which ControllerRevision, and what becomes of their PersistentVolumeClaims.
package statefulset

import (
	"cmp"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/controllers/shared/history"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
	"github.com/setpoint/setpoint/internal/controllers/shared/podcontrol"
)

// Controller scales, updates and reports on StatefulSets.
var Controller = control.Controller[*appsv1.StatefulSet]{
	Identity: control.Identity{Name: "statefulset"},
	For:      kinds.StatefulSets,
	Uses: []control.Access{
		kinds.Pods.Own(),
		kinds.ControllerRevisions.Own(),
		kinds.PersistentVolumeClaims.Read(control.Create, control.Update),
	},
	Plan: plan,
}

var watchedPods = kinds.Pods.Only(podstate.ChangeAffectsOwner)

// A setState is a StatefulSet with its Pods.
type setState struct {
	set *appsv1.StatefulSet
	// The set asks for the ordinals in [start, end).
	start, end int
	// wanted are the Pods with those ordinals, and condemned are the others. Both are sorted by ordinal.
	wanted, condemned []*replica

	history history.History
	// current names the revision that an update started from.
	current string
	backOff podcontrol.BackOff
}

// A replica is one of the set's Pods.
type replica struct {
	*corev1.Pod
	ordinal  int
	upToDate bool
	// readyLongEnough says that it has been ready for minReadySeconds, though it may be terminating.
	readyLongEnough bool
	// claimChanges bring the owners of its claims in line with the retention policy.
	claimChanges []control.Write
}

func (m *replica) terminating() bool { return m.DeletionTimestamp != nil }
func (m *replica) available() bool   { return m.readyLongEnough && !m.terminating() }

func running(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodRunning && podstate.Ready(pod)
}

func plan(v control.View, set *appsv1.StatefulSet) (p control.Plan[*appsv1.StatefulSet]) {
	r := readState(v, set)
	p.Status = &appsv1.StatefulSet{Status: r.status()}
	p.Status.Status.Conditions = r.conditions(v)
	if set.DeletionTimestamp != nil {
		p.Why = "it is being deleted"
		return p
	}
	// The status write that changes currentRevision may fail, so the revision in the stored status is kept too.
	p.Add(r.history.Writes(ptr.Deref(set.Spec.RevisionHistoryLimit, -1), r.current, set.Status.CurrentRevision)...)
	if !r.history.Recorded {
		p.Why = "its template has no ControllerRevision yet"
		return p
	}

	for _, m := range r.replicas() {
		var conflicts []control.Event
		m.claimChanges, conflicts = r.applyRetention(v, m)
		p.Events = append(p.Events, conflicts...)
		p.Add(m.claimChanges...)
		p.Add(r.restoreClaims(v, m)...)
		p.Add(r.restoreLabels(m)...)
	}
	p.Add(r.releaseRetained(v)...)

	next := r.decide(v)
	p.Add(next.writes...)
	p.WaitFor(next.waiting...)
	p.Why = cmp.Or(next.why, r.summary(p.Status.Status))
	return p
}

func readState(v control.View, set *appsv1.StatefulSet) *setState {
	pods := watchedPods.ClaimIf(v, set, set.Spec.Selector, func(pod *corev1.Pod) bool {
		_, numbered := ordinalIn(pod.Name, set.Name)
		return numbered
	})
	r := &setState{set: set, start: int(ptr.Deref(set.Spec.Ordinals, appsv1.StatefulSetOrdinals{}).Start)}
	r.end = r.start + int(*set.Spec.Replicas)
	workload := history.Workload{
		Style: history.ByName, Owner: set, Selector: set.Spec.Selector, Template: &set.Spec.Template,
		Pods: pods, Collisions: ptr.Deref(set.Status.CollisionCount, 0),
	}
	if set.Status.ObservedGeneration == set.Generation {
		workload.UpdateRevision = set.Status.UpdateRevision
	}
	r.history = history.Read(v, workload)

	for _, pod := range pods {
		m := &replica{Pod: pod}
		m.ordinal, _ = ordinalIn(pod.Name, set.Name)
		m.upToDate, _ = r.history.UpToDate(pod)
		at, due := podstate.AvailableAt(pod, set.Spec.MinReadySeconds)
		m.readyLongEnough = running(pod) && due && v.Reached(at)
		if !r.wants(m.ordinal) {
			r.condemned = append(r.condemned, m)
			continue
		}
		r.wanted = append(r.wanted, m)
	}
	for _, replicas := range [][]*replica{r.wanted, r.condemned} {
		slices.SortFunc(replicas, func(a, b *replica) int { return cmp.Compare(a.ordinal, b.ordinal) })
	}
	r.current = r.findCurrent()
	r.backOff = podcontrol.ReadBackOff(v, pods, 0, burstReplicas)
	return r
}

func (r *setState) wants(ordinal int) bool { return r.start <= ordinal && ordinal < r.end }

func (r *setState) replicas() []*replica { return slices.Concat(r.wanted, r.condemned) }

// findCurrent returns status.currentRevision. A set that has adopted its Pods has none stored, so it takes the revision
// of the first Pod, which is the last to be updated.
func (r *setState) findCurrent() string {
	done := len(r.condemned) == 0 && len(r.wanted) == r.end-r.start &&
		!slices.ContainsFunc(r.wanted, func(m *replica) bool { return !m.upToDate || !m.available() })
	switch {
	case done:
		return r.history.Latest
	case r.history.Template(r.set.Status.CurrentRevision) != nil:
		return r.set.Status.CurrentRevision
	case len(r.wanted) > 0 && r.history.Template(r.wanted[0].Labels[history.RevisionLabel]) != nil:
		return r.wanted[0].Labels[history.RevisionLabel]
	default:
		return r.history.Latest
	}
}
