package explain

import (
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/api/jobstate"
	"github.com/setpoint/setpoint/internal/controllers/cronjob"
	"github.com/setpoint/setpoint/internal/controllers/job"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
	"github.com/setpoint/setpoint/internal/controllers/shared/podcontrol"
)

// No feature changes what the Job controller waits for.
var jobController = job.New(features.Set{})

func (a *analysis) job(f *Finding, j *batchv1.Job) {
	c := evaluation{
		controller: jobController, resource: kinds.Jobs.Resource, subject: j, children: selectorOf(j.Spec.Selector),
	}
	switch end := jobstate.FinishedCondition(j); {
	case end == nil && ptr.Deref(j.Spec.Suspend, false):
		f.setSummary("it is suspended")
		f.setCause(Paused, lastWritten(j, false), "Set its spec.suspend to false, unless a queue such as Kueue is to do that.")
	case end == nil:
		a.openJob(f, j, c)
	case end.Type == batchv1.JobComplete:
		f.setSummary("it is complete")
	case end.Reason == batchv1.JobReasonDeadlineExceeded:
		f.setSummary("it did not finish within its deadline of %ds", ptr.Deref(j.Spec.ActiveDeadlineSeconds, 0))
		f.setCause(DeadlineExceeded, end.LastTransitionTime.Time,
			"A Job that has failed is not tried again: create a new one. "+
				"The events of its Pods tell whether they could not start, or needed longer.")
		f.State = Failed
	default:
		f.setSummary("%s (%s)", end.Message, end.Reason)
		f.setCause(JobFailed, end.LastTransitionTime.Time,
			"A Job that has failed is not tried again: create a new one once the cause is gone.")
		f.waitFor(a.latestFailure(c))
		f.State = Failed
	}
}

func (a *analysis) openJob(f *Finding, j *batchv1.Job, c evaluation) {
	f.escalate(Progressing)
	planned, informed := a.evaluate(c)
	if a.isOutdated(f, c, planned) {
		return
	}
	f.Summary = planned.Why
	if !informed {
		f.setSummary("its status counts %s active, %d succeeded and %d failed", count(j.Status.Active, "Pod"),
			j.Status.Succeeded, j.Status.Failed)
	}
	a.followAll(f, planned.Waiting)
	if len(planned.Waiting) == 0 && j.Status.Failed > 0 {
		f.waitFor(a.latestFailure(c))
	}
	var reported failure
	if condition := jobstate.Condition(j, podcontrol.ReplicaFailure); condition != nil {
		reported = failure{condition.Reason, condition.Message, condition.LastTransitionTime.Time}
	}
	switch due := filter(planned.Steps, createsPod); {
	case (len(due) > 0 || !informed) && a.refused(f, c, reported.refusal()):
	case a.backsOff(f, c, reported, &j.Spec.Template.Spec):
	case len(due) > 0 && j.Status.Failed == 0: // or else a short back-off may be in its controller's memory
		a.overdue(f, c, due)
	}
}

func newest(a, b control.Object) int {
	return a.GetCreationTimestamp().Compare(b.GetCreationTimestamp().Time)
}

// latestFailure returns nil if none of the subject's Pods has failed.
func (a *analysis) latestFailure(c evaluation) *Finding {
	failed := filter(a.childrenOf(c, kinds.Pods.Resource), func(pod control.Object) bool {
		return pod.(*corev1.Pod).Status.Phase == corev1.PodFailed
	})
	if len(failed) == 0 {
		return nil
	}
	return a.follow(kinds.Pods.Resource, slices.MaxFunc(failed, newest))
}

// cronJob is settled between its Jobs, and while they run well.
func (a *analysis) cronJob(f *Finding, cj *batchv1.CronJob) {
	c := evaluation{controller: cronjob.Controller, resource: kinds.CronJobs.Resource, subject: cj}
	planned, informed := a.evaluate(c)
	f.Summary = planned.Why
	if !informed {
		f.setSummary("its schedule is %s", cj.Spec.Schedule)
	}
	jobs := a.childrenOf(c, kinds.Jobs.Resource)
	for _, j := range jobs {
		if !jobstate.Finished(j.(*batchv1.Job)) || j == slices.MaxFunc(jobs, newest) {
			if found := a.follow(kinds.Jobs.Resource, j); found != nil && found.State != Progressing {
				f.waitFor(found)
			}
		}
	}
	creates := slices.ContainsFunc(planned.Steps, func(w control.Write) bool { return w.Verb == control.Create })
	if creates && !a.refused(f, c, refusal{}) {
		f.escalate(Progressing)
	}
}
