// Package job decides which Pods a Job runs, what their results add up to, and when the Job is done.
//
// Each Pod carries a finalizer until its result is in the Job's status, so that none is counted twice or
// missed, whoever deletes it and whenever a controller stops. A pass sorts the Pods (pods.go), counts the
// new results (ledger.go), judges the Job (verdict.go), and starts or stops Pods (staffing.go).
package job

import (
	"fmt"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/jobstate"
	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
	"github.com/setpoint/setpoint/internal/controllers/shared/podcontrol"
)

// burst bounds each sort of write in one pass, so that a change of mind is soon noticed.
const burst = 500

// Controller runs each Job to its end.
var Controller = control.Controller[*batchv1.Job]{
	Identity: control.Identity{Name: "job"},
	For:      kinds.Jobs,
	Uses:     []control.Access{kinds.Pods.Read(control.Create, control.Patch, control.Delete)},
	When:     func(job *batchv1.Job) bool { return !jobstate.Finished(job) },
	Plan:     plan,
}

type jobPlan = control.Plan[*batchv1.Job]

func plan(v control.View, job *batchv1.Job) (p jobPlan) {
	if !managedHere(job) {
		p.Why = "it is managed by " + *job.Spec.ManagedBy
		return p
	}
	pods := sortPods(job, openPods.Claim(v, job, job.Spec.Selector, batchv1.JobTrackingFinalizer))
	books := openLedger(job, pods)
	status := newReport(job, pods, v.Now())

	switch decided := jobstate.Condition(job, batchv1.JobFailureTarget, batchv1.JobSuccessCriteriaMet); {
	case job.DeletionTimestamp != nil: // the Untracker lets its Pods go
		p.Why = "it is being deleted"
	case decided != nil:
		windDown(&p, verdictOf(decided), pods, books, status)
	default:
		advance(v, &p, job, pods, books, status)
	}

	books.writeTo(&status.JobStatus)
	p.Status, p.Events = &batchv1.Job{Status: status.JobStatus}, status.events
	return p
}

func managedHere(job *batchv1.Job) bool {
	return ptr.Deref(job.Spec.ManagedBy, batchv1.JobControllerName) == batchv1.JobControllerName
}

// advance plans for a Job whose outcome is open, or becomes clear in this pass.
func advance(v control.View, p *jobPlan, job *batchv1.Job, pods podSets, books *ledger, status *report) {
	status.followSuspension()
	streak := recallStreak(v, job).including(pods)
	p.Memory = control.Remember(streak)
	books.enterIndexes()

	if verdict, decided := judge(v, job, pods, books, status.StartTime, streak.lastSuccess); decided {
		p.Why = verdict.message
		pronounce(verdict, pods, books, status)
	} else {
		retries := retriesAmong(job, pods, books)
		books.enterResults(retries.held())
		s := staffing{job, pods, books, streak, retries, podcontrol.ReadBackOff(v, pods.active, len(retries), burst)}
		s.plan(v, p)
		status.tell(s.failure(v))
	}
	p.Add(untrack(books.settled)...)
}

// pronounce stops no Pod yet: with the Pods would go the grounds for a verdict that is not stored.
func pronounce(verdict verdict, pods podSets, books *ledger, status *report) {
	books.enterResults(nil)
	switch {
	case verdict.failure:
		books.enterFailures(pods.undecided)
		status.announce(verdict)
	case !books.full: // nothing is entered after a success, so all must be in by then
		status.announce(verdict)
	}
}

// windDown stops the Pods of a Job whose verdict is stored, and ends the Job once they have stopped.
func windDown(p *jobPlan, verdict verdict, pods podSets, books *ledger, status *report) {
	settled := pods.tracked
	if verdict.failure {
		books.enterIndexes()
		books.enterResults(nil)
		books.enterFailures(pods.undecided)
		settled = books.settled
	}
	p.Add(remove(pods.active)...)
	p.Add(untrack(filter(settled, func(pod *corev1.Pod) bool { return !podstate.Active(pod) }))...)

	running := pods.unfinished()
	p.WaitFor(refs(running)...)
	switch {
	case len(running) > 0:
		p.Why = fmt.Sprintf("%s, and %d Pods have yet to stop", verdict.message, len(running))
	case len(pods.tracked) > 0:
		p.Why = verdict.message + ", and its last Pods are being counted"
	default:
		p.Why = verdict.message
		status.finish(verdict)
	}
}
