// Package statefulset decides which of a StatefulSet's numbered Pods to create, replace or delete next,
// from which revision, and what becomes of their claims.
package statefulset

import (
	"cmp"
	"fmt"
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

var watchedPods = kinds.Pods.Only(podstate.StandingChanged)

// A roster is a StatefulSet with its Pods.
type roster struct {
	set *appsv1.StatefulSet
	// The set asks for the ordinals from start up to, but without, end.
	start, end int
	// wanted have those ordinals, and surplus have others. Both are sorted by ordinal.
	wanted, surplus []*member

	history history.History
	// current names the revision that an update started from.
	current string
	backOff podcontrol.BackOff
}

// A member is one of the set's Pods.
type member struct {
	*corev1.Pod
	ordinal  int
	upToDate bool
	// seasoned says that it has been ready for minReadySeconds, though it may be terminating.
	seasoned bool
	// claimChanges bring the owners of its claims in line with the retention policy.
	claimChanges []control.Write
}

func (m *member) terminating() bool { return m.DeletionTimestamp != nil }
func (m *member) available() bool   { return m.seasoned && !m.terminating() }

func running(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodRunning && podstate.Ready(pod)
}

func plan(v control.View, set *appsv1.StatefulSet) (p control.Plan[*appsv1.StatefulSet]) {
	r := survey(v, set)
	p.Status = &appsv1.StatefulSet{Status: r.status()}
	p.Status.Status.Conditions = r.conditions(v)
	if set.DeletionTimestamp != nil {
		p.Why = "it is being deleted"
		return p
	}
	// The status that names another current revision may not get written, so the stored one stays too.
	p.Add(r.history.Writes(ptr.Deref(set.Spec.RevisionHistoryLimit, -1), r.current, set.Status.CurrentRevision)...)
	if !r.history.Recorded {
		p.Why = "its template has no ControllerRevision yet"
		return p
	}

	for _, m := range r.members() {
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

func survey(v control.View, set *appsv1.StatefulSet) *roster {
	pods := watchedPods.ClaimIf(v, set, set.Spec.Selector, func(pod *corev1.Pod) bool {
		_, numbered := ordinalIn(pod.Name, set.Name)
		return numbered
	})
	r := &roster{set: set, start: int(ptr.Deref(set.Spec.Ordinals, appsv1.StatefulSetOrdinals{}).Start)}
	r.end = r.start + int(*set.Spec.Replicas)
	workload := history.Workload{
		Style: history.ByName, Owner: set, Selector: set.Spec.Selector, Template: &set.Spec.Template,
		Pods: pods, Collisions: ptr.Deref(set.Status.CollisionCount, 0),
	}
	if set.Status.ObservedGeneration == set.Generation {
		workload.Named = set.Status.UpdateRevision
	}
	r.history = history.Read(v, workload)

	for _, pod := range pods {
		m := &member{Pod: pod}
		m.ordinal, _ = ordinalIn(pod.Name, set.Name)
		m.upToDate, _ = r.history.UpToDate(pod)
		at, due := podstate.AvailableAt(pod, set.Spec.MinReadySeconds)
		m.seasoned = running(pod) && due && v.Reached(at)
		if !r.wants(m.ordinal) {
			r.surplus = append(r.surplus, m)
			continue
		}
		r.wanted = append(r.wanted, m)
	}
	for _, members := range [][]*member{r.wanted, r.surplus} {
		slices.SortFunc(members, func(a, b *member) int { return cmp.Compare(a.ordinal, b.ordinal) })
	}
	r.current = r.findCurrent()
	r.backOff = podcontrol.ReadBackOff(v, pods, 0, burst)
	return r
}

func (r *roster) wants(ordinal int) bool { return r.start <= ordinal && ordinal < r.end }

func (r *roster) members() []*member { return slices.Concat(r.wanted, r.surplus) }

// findCurrent falls back on the first Pod, which is the last to be updated, for a set that has adopted its Pods.
func (r *roster) findCurrent() string {
	done := len(r.surplus) == 0 && len(r.wanted) == r.end-r.start &&
		!slices.ContainsFunc(r.wanted, func(m *member) bool { return !m.upToDate || !m.available() })
	switch {
	case done:
		return r.history.Latest
	case r.history.Template(r.set.Status.CurrentRevision) != nil:
		return r.set.Status.CurrentRevision
	case len(r.wanted) > 0 && r.history.Template(r.wanted[0].Labels[history.MarkLabel]) != nil:
		return r.wanted[0].Labels[history.MarkLabel]
	default:
		return r.history.Latest
	}
}

func (r *roster) status() appsv1.StatefulSetStatus {
	status := appsv1.StatefulSetStatus{
		CurrentRevision: r.current,
		UpdateRevision:  r.history.Latest,
		CollisionCount:  new(r.history.Collisions),
	}
	for _, m := range r.members() {
		status.Replicas++
		if running(m.Pod) {
			status.ReadyReplicas++
		}
		if m.seasoned {
			status.AvailableReplicas++
		}
		if m.terminating() {
			continue
		}
		if m.upToDate {
			status.UpdatedReplicas++
		}
		if m.Labels[history.MarkLabel] == r.current || m.upToDate && r.current == r.history.Latest {
			status.CurrentReplicas++
		}
	}
	return status
}

// conditions keeps those of other writers.
func (r *roster) conditions(v control.View) []appsv1.StatefulSetCondition {
	conditions := slices.DeleteFunc(slices.Clone(r.set.Status.Conditions), func(c appsv1.StatefulSetCondition) bool {
		return c.Type == podcontrol.ReplicaFailure
	})
	failure := cmp.Or(
		r.backOff.Failure(v, len(r.wanted) < r.end-r.start),
		podcontrol.BackOffOf(v, kinds.PersistentVolumeClaims),
		podcontrol.BackOffOf(v, kinds.ControllerRevisions),
	)
	if failure.Reason == "" {
		return conditions
	}
	return append(conditions, appsv1.StatefulSetCondition{
		Type: podcontrol.ReplicaFailure, Status: corev1.ConditionTrue, Reason: failure.Reason, Message: failure.Message,
	})
}

// summary is for a set that waits for nothing.
func (r *roster) summary(status appsv1.StatefulSetStatus) string {
	told := fmt.Sprintf("%d of %d Pods are available", status.AvailableReplicas, r.end-r.start)
	switch old := status.Replicas - status.UpdatedReplicas; {
	case old == 0:
		return told
	case r.rolls():
		return fmt.Sprintf("%s, and the partition keeps %d on an old template", told, old)
	default:
		return fmt.Sprintf("%s, and %d keep an old template until they are deleted", told, old)
	}
}
