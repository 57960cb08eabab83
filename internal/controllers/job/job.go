// Package job implements the Job controller. It runs a Job's Pods, counts their results, and decides when the Job is
// Complete or Failed.
//
// Each Pod has the job-tracking finalizer until its result is in the Job's status. So no result is counted twice or
// missed, whoever deletes the Pod and whenever the controller restarts. A reconcile classifies the Pods (pods.go),
// counts the new results (counts.go), checks whether the Job has succeeded or failed (outcome.go), and creates or
// deletes Pods (manage.go).
package job

import (
	"fmt"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/api/jobstate"
	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
	"github.com/setpoint/setpoint/internal/controllers/shared/podcontrol"
)

// maxWritesPerReconcile limits each type of write in one reconcile, so that a change to the spec is noticed soon.
const maxWritesPerReconcile = 500

// New returns the controller, which runs each Job to its end.
func New(set features.Set) control.Controller[*batchv1.Job] {
	return control.Controller[*batchv1.Job]{
		Identity: control.Identity{Name: "job"},
		For:      kinds.Jobs,
		Uses:     []control.Access{kinds.Pods.Read(control.Create, control.Patch, control.Delete)},
		When:     func(job *batchv1.Job) bool { return !jobstate.Finished(job) },
		Plan:     func(v control.View, job *batchv1.Job) jobPlan { return plan(v, job, set) },
	}
}

type jobPlan = control.Plan[*batchv1.Job]

func plan(v control.View, job *batchv1.Job, set features.Set) (p jobPlan) {
	if !managedHere(job) {
		p.Why = "it is managed by " + *job.Spec.ManagedBy
		return p
	}
	pods := classifyPods(job, uncountedPods.Claim(v, job, job.Spec.Selector, batchv1.JobTrackingFinalizer))
	counts := readCounts(job, pods)
	status := newStatusBuilder(job, pods, v.Now())

	switch decided := jobstate.Condition(job, batchv1.JobFailureTarget, batchv1.JobSuccessCriteriaMet); {
	case job.DeletionTimestamp != nil: // the Untracker removes the finalizers of its Pods
		p.Why = "it is being deleted"
	case decided != nil:
		terminate(&p, outcomeOf(decided), pods, counts, status)
	default:
		status.syncSuspension(set)
		planRunning(v, &p, job, pods, counts, status)
	}

	counts.writeTo(&status.JobStatus)
	p.Status, p.Events = &batchv1.Job{Status: status.JobStatus}, status.events
	return p
}

func managedHere(job *batchv1.Job) bool {
	return ptr.Deref(job.Spec.ManagedBy, batchv1.JobControllerName) == batchv1.JobControllerName
}

// planRunning plans for a Job that has no stored outcome yet.
func planRunning(v control.View, p *jobPlan, job *batchv1.Job, pods podSets, counts *podCounts, status *statusBuilder) {
	backOff := recallBackOff(v, job).including(pods)
	p.Memory = control.Remember(backOff)
	counts.recordIndexes()

	if outcome, decided := findOutcome(v, job, pods, counts, status.StartTime, backOff.lastSuccess); decided {
		p.Why = outcome.message
		recordOutcome(outcome, pods, counts, status)
	} else {
		retries := retriesAmong(job, pods, counts)
		counts.recordResults(retries.held())
		manager := podManager{
			job, pods, counts, backOff, retries,
			podcontrol.ReadBackOff(v, pods.active, len(retries), maxWritesPerReconcile),
		}
		manager.plan(v, p)
		status.setReplicaFailure(manager.failure(v))
	}
	p.Add(untrack(counts.releasable)...)
}

// recordOutcome sets FailureTarget or SuccessCriteriaMet. It deletes no Pod yet: if the status write failed, the Pods
// that caused the outcome would be gone, and the next reconcile could decide otherwise.
func recordOutcome(outcome outcome, pods podSets, counts *podCounts, status *statusBuilder) {
	counts.recordResults(nil)
	switch {
	case outcome.failure:
		counts.recordFailures(pods.undecided)
		status.setInterimCondition(outcome)
	case !counts.full: // nothing is recorded after a success, so all results must be in by then
		status.setInterimCondition(outcome)
	}
}

// terminate deletes the active Pods of a Job whose outcome is stored, and finishes the Job once all have stopped.
func terminate(p *jobPlan, outcome outcome, pods podSets, counts *podCounts, status *statusBuilder) {
	releasable := pods.tracked
	if outcome.failure {
		counts.recordIndexes()
		counts.recordResults(nil)
		counts.recordFailures(pods.undecided)
		releasable = counts.releasable
	}
	p.Add(remove(pods.active)...)
	p.Add(untrack(filter(releasable, func(pod *corev1.Pod) bool { return !podstate.Active(pod) }))...)

	running := pods.unfinished()
	p.WaitFor(refs(running)...)
	switch {
	case len(running) > 0:
		p.Why = fmt.Sprintf("%s, and %d Pods have yet to stop", outcome.message, len(running))
	case len(pods.tracked) > 0:
		p.Why = outcome.message + ", and its last Pods are being counted"
	default:
		p.Why = outcome.message
		status.finish(outcome)
	}
}
