package explain

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/controllers/daemonset"
	"github.com/setpoint/setpoint/internal/controllers/deployment"
	"github.com/setpoint/setpoint/internal/controllers/replicaset"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
	"github.com/setpoint/setpoint/internal/controllers/shared/podcontrol"
	"github.com/setpoint/setpoint/internal/controllers/statefulset"
	"github.com/setpoint/setpoint/internal/diagnose/reader"
)

// A workload is something that keeps Pods running, and what its status says.
type workload struct {
	evaluation
	observedGeneration int64
	wanted, existing   int32
	available          int32
	// outdated are the Pods that a rollout has yet to replace.
	outdated int32
	template *corev1.PodSpec
	failure  failure
}

func (w workload) isComplete() bool {
	return w.existing == w.wanted && w.available == w.wanted && w.outdated <= 0
}

// workload quotes the controller and follows what it waits for. It returns the steps that are due.
func (a *analysis) workload(f *Finding, w workload) []control.Write {
	planned, informed := a.evaluate(w.evaluation)
	if a.isOutdated(f, w.evaluation, planned) {
		return nil
	}
	f.Summary = planned.Why
	if !informed {
		f.setSummary("its status counts %d of %d Pods, and %d available", w.existing, w.wanted, w.available)
		for _, pod := range a.childrenOf(w.evaluation, kinds.Pods.Resource) {
			if !podstate.Finished(pod.(*corev1.Pod)) {
				f.waitFor(a.follow(kinds.Pods.Resource, pod))
			}
		}
	}
	a.followAll(f, planned.Waiting)
	due := planned.Steps
	if w.isComplete() && w.observedGeneration >= w.subject.GetGeneration() { // then all else is housekeeping
		due = filter(due, createsPod)
	}
	if !w.isComplete() || len(planned.Waiting) > 0 || len(due) > 0 {
		f.escalate(Progressing)
	}
	switch {
	case f.State != Settled && (len(due) > 0 || !informed) && a.refused(f, w.evaluation, w.failure.refusal()):
	case a.unseenGeneration(f, w.subject, w.observedGeneration, due):
		a.excuse(f, w.evaluation, lastWritten(w.subject, false))
	case a.backsOff(f, w.evaluation, w.failure, w.template):
	case len(due) > 0:
		a.overdue(f, w.evaluation, due)
	}
	return due
}

// isOutdated reports whether a plan has writes only because the subject has changed since it was read.
func (a *analysis) isOutdated(f *Finding, c evaluation, planned plannedWork) bool {
	if len(planned.Steps) == 0 || !a.specChanged(c) {
		return false
	}
	f.setSummary("it has just been changed")
	f.escalate(Progressing)
	return true
}

// excuse moves the blame from a controller that does not act to its missing role, if it has lost that.
func (a *analysis) excuse(f *Finding, c evaluation, dueSince time.Time) {
	if a.lacksRights(f, componentOf(c.controller), dueSince) {
		f.Cause, f.Advice = "", ""
	}
}

func createsPod(s control.Write) bool {
	return s.Verb == control.Create && s.Target.Resource == kinds.Pods.Resource
}

func (a *analysis) childrenOf(c evaluation, resource control.Resource) []control.Object {
	in := reader.Collection{Resource: resource, Namespace: c.subject.GetNamespace()}
	children, _ := a.objects(query{Collection: in, selector: c.children, owner: c.subject.GetUID()})
	return children
}

const checkController = "Check that its controller is running, holds its Lease and logs no errors."

// unseenGeneration reports whether the status is about an earlier spec.
func (a *analysis) unseenGeneration(f *Finding, obj control.Object, observed int64, due []control.Write) bool {
	if observed >= obj.GetGeneration() {
		return false
	}
	f.setSummary("its controller has not seen generation %d", obj.GetGeneration())
	if observed > 0 {
		f.Summary += fmt.Sprintf(" (the status is of %d)", observed)
	}
	if len(due) > 0 {
		f.Summary += ", and would " + nextSteps(due)
	}
	a.setCauseAfter(f, UnseenGeneration, lastWritten(obj, false), shortGrace, checkController)
	return true
}

// overdue is for steps that nothing is known to stand in the way of.
func (a *analysis) overdue(f *Finding, c evaluation, due []control.Write) {
	f.Summary += "; its controller has yet to " + nextSteps(due)
	f.escalate(Progressing)
	since := lastWritten(c.subject, true)
	if f.State != Progressing || a.lacksRights(f, componentOf(c.controller), since) {
		return
	}
	if a.now.Sub(since) >= longGrace && !a.isWrittenMeanwhile(c) {
		f.setCause(IdleController, since, checkController)
	}
}

func (a *analysis) deployment(f *Finding, d *appsv1.Deployment) {
	w := workload{
		evaluation: evaluation{
			controller: deployment.Controller, resource: kinds.Deployments.Resource, subject: d,
			children: selectorOf(d.Spec.Selector),
		},
		observedGeneration: d.Status.ObservedGeneration,
		wanted:             *d.Spec.Replicas, existing: d.Status.Replicas, available: d.Status.AvailableReplicas,
		outdated: *d.Spec.Replicas - d.Status.UpdatedReplicas, template: &d.Spec.Template.Spec,
	}
	var overran *appsv1.DeploymentCondition
	for _, c := range d.Status.Conditions {
		switch c.Reason {
		case "ReplicaSetCreateError", "ReplicaSetUpdateError", podcontrol.CreateBackOff: // a ReplicaSet tells the rest itself
			w.failure = failure{c.Reason, c.Message, c.LastTransitionTime.Time}
		case "ProgressDeadlineExceeded":
			overran = &c
		}
	}
	// These come first, because their two lists hold all that the plan will read.
	sets, overlapping := a.childrenOf(w.evaluation, kinds.ReplicaSets.Resource), a.overlapsOf(w.evaluation)
	a.workload(f, w)
	for _, rs := range sets {
		if *rs.(*appsv1.ReplicaSet).Spec.Replicas > 0 { // its status may be stale too
			f.waitFor(a.follow(kinds.ReplicaSets.Resource, rs))
		}
	}
	switch current := d.Status.ObservedGeneration >= d.Generation; {
	case current && d.Spec.Paused && w.outdated > 0 && f.Cause == "":
		f.setSummary("it is paused, with %d of %d Pods up to date", d.Status.UpdatedReplicas, w.wanted)
		f.setCause(Paused, lastWritten(d, false), "Resume it: kubectl rollout resume "+commandLineFor(f))
	case current && overran != nil && f.State != Settled:
		f.Summary += fmt.Sprintf("; it made no progress within its deadline of %ds",
			ptr.Deref(d.Spec.ProgressDeadlineSeconds, 0))
		advice := "Remove what holds it up, and the rollout goes on. Or go back: kubectl rollout undo " + commandLineFor(f)
		if len(sets) < 2 {
			advice = "Remove what holds it up, and the rollout goes on."
		}
		f.setCause(DeadlineExceeded, cmp.Or(f.Since, overran.LastTransitionTime.Time), advice)
		f.State = Failed
	}
	overlapping.addTo(f)
}

// commandLineFor names a workload, whose name needs no quoting.
func commandLineFor(f *Finding) string {
	spelled := reader.Spell(f.Kind, "", f.Name, "")
	if f.Namespace != corev1.NamespaceDefault {
		spelled += " -n " + f.Namespace
	}
	return spelled
}

func (a *analysis) replicaSet(f *Finding, rs *appsv1.ReplicaSet) {
	w := workload{
		evaluation: evaluation{
			controller: replicaset.Controller, resource: kinds.ReplicaSets.Resource, subject: rs,
			children: selectorOf(rs.Spec.Selector),
		},
		observedGeneration: rs.Status.ObservedGeneration,
		wanted:             *rs.Spec.Replicas, existing: rs.Status.Replicas, available: rs.Status.AvailableReplicas,
		template: &rs.Spec.Template.Spec,
	}
	for _, c := range rs.Status.Conditions {
		if c.Type == podcontrol.ReplicaFailure {
			w.failure = failure{c.Reason, c.Message, c.LastTransitionTime.Time}
		}
	}
	a.replicated(f, w)
}

func (a *analysis) replicationController(f *Finding, rc *corev1.ReplicationController) {
	w := workload{
		evaluation: evaluation{
			controller: replicaset.ReplicationController, resource: kinds.ReplicationControllers.Resource, subject: rc,
			children: labels.SelectorFromValidatedSet(rc.Spec.Selector),
		},
		observedGeneration: rc.Status.ObservedGeneration,
		wanted:             *rc.Spec.Replicas, existing: rc.Status.Replicas, available: rc.Status.AvailableReplicas,
		template: &rc.Spec.Template.Spec,
	}
	for _, c := range rc.Status.Conditions {
		if c.Type == podcontrol.ReplicaFailure {
			w.failure = failure{c.Reason, c.Message, c.LastTransitionTime.Time}
		}
	}
	a.replicated(f, w)
}

func (a *analysis) replicated(f *Finding, w workload) {
	a.workload(f, w)
	if w.existing < w.wanted && f.State == Progressing && len(f.WaitingFor) == 0 {
		f.waitFor(a.latestFailure(w.evaluation))
	}
	a.overlapsOf(w.evaluation).addTo(f)
}

func (a *analysis) daemonSet(f *Finding, ds *appsv1.DaemonSet) {
	w := workload{
		evaluation: evaluation{
			controller: daemonset.Controller, resource: kinds.DaemonSets.Resource, subject: ds,
			children: selectorOf(ds.Spec.Selector),
		},
		observedGeneration: ds.Status.ObservedGeneration,
		wanted:             ds.Status.DesiredNumberScheduled, existing: ds.Status.CurrentNumberScheduled,
		available: ds.Status.NumberAvailable,
		template:  &ds.Spec.Template.Spec,
	}
	for _, c := range ds.Status.Conditions {
		if c.Type == podcontrol.ReplicaFailure {
			w.failure = failure{c.Reason, c.Message, c.LastTransitionTime.Time}
		}
	}
	if ds.Spec.UpdateStrategy.Type == appsv1.RollingUpdateDaemonSetStrategyType {
		w.outdated = w.wanted - ds.Status.UpdatedNumberScheduled
	}
	a.workload(f, w)
	a.overlapsOf(w.evaluation).addTo(f)
}

func (a *analysis) statefulSet(f *Finding, set *appsv1.StatefulSet) {
	w := workload{
		evaluation: evaluation{
			controller: statefulset.Controller, resource: kinds.StatefulSets.Resource, subject: set,
			children: selectorOf(set.Spec.Selector),
		},
		observedGeneration: set.Status.ObservedGeneration,
		wanted:             *set.Spec.Replicas, existing: set.Status.Replicas, available: set.Status.AvailableReplicas,
		template: &set.Spec.Template.Spec,
	}
	for _, c := range set.Status.Conditions {
		if c.Type == podcontrol.ReplicaFailure {
			w.failure = failure{c.Reason, c.Message, c.LastTransitionTime.Time}
		}
	}
	strategy := set.Spec.UpdateStrategy
	partition := ptr.Deref(ptr.Deref(strategy.RollingUpdate, appsv1.RollingUpdateStatefulSetStrategy{}).Partition, 0)
	if strategy.Type == appsv1.RollingUpdateStatefulSetStrategyType {
		w.outdated = w.wanted - partition - set.Status.UpdatedReplicas
	}
	if due := a.workload(f, w); f.Cause == "" && len(due) == 0 && w.outdated > 0 {
		a.brokenRevision(f, set, partition+ptr.Deref(set.Spec.Ordinals, appsv1.StatefulSetOrdinals{}).Start)
	}
	a.overlapsOf(w.evaluation).addTo(f)
}

// brokenRevision finds a Pod that is stuck on a template that has been replaced since. Its set would wait for it forever.
func (a *analysis) brokenRevision(f *Finding, set *appsv1.StatefulSet, firstUpdated int32) {
	i := slices.IndexFunc(f.WaitingFor, func(awaited *Finding) bool {
		pod, known := get(a, kinds.Pods, awaited.Namespace, awaited.Name)
		ordinal, _ := strconv.Atoi(strings.TrimPrefix(awaited.Name, set.Name+"-"))
		return awaited.Kind == "Pod" && ordinal >= int(firstUpdated) && awaited.State == Stuck &&
			awaited.Cause != "" && known == present &&
			podstate.Active(pod) && pod.Labels[appsv1.StatefulSetRevisionLabel] != set.Status.UpdateRevision
	})
	if i < 0 {
		return
	}
	held := f.WaitingFor[i]
	held.Advice = "" // it is about the old template
	f.setCause(BrokenRevision, held.Since, fmt.Sprintf(
		"The Pod %s is of an earlier revision, and is not replaced while it is not ready. "+
			"If the template is right now: kubectl delete %s", held.Name, commandLineFor(held)))
}
