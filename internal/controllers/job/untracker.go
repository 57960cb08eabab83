package job

import (
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/jobstate"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

// Untracker takes the finalizer off the Pods that no Job is going to count.
var Untracker = control.Controller[*corev1.Pod]{
	Identity: control.Identity{Name: "job-tracking", Component: "job-controller"},
	For: kinds.Pods.Only(func(old, cur *corev1.Pod) bool {
		return !equality.Semantic.DeepEqual(metav1.GetControllerOfNoCopy(old), metav1.GetControllerOfNoCopy(cur))
	}),
	Uses: []control.Access{kinds.Pods.Read(control.Patch), kinds.Jobs.Read()},
	When: tracked,
	Plan: planUntracking,
}

var endingJobs = kinds.Jobs.Only(func(old, cur *batchv1.Job) bool {
	return jobstate.FinishedOrDeleting(old) != jobstate.FinishedOrDeleting(cur)
})

func planUntracking(v control.View, pod *corev1.Pod) (p control.Plan[*corev1.Pod]) {
	removeFinalizer := kinds.Pods.RemoveFinalizer(pod, batchv1.JobTrackingFinalizer)
	owner := jobOf(pod)
	if owner == nil {
		if metav1.GetControllerOfNoCopy(pod) == nil { // another kind of controller may count its Pods by the same finalizer
			p.Why = "nothing controls it"
			p.Add(removeFinalizer)
		}
		return p
	}
	ref := control.Ref{Resource: kinds.Jobs.Resource, Namespace: pod.Namespace, Name: owner.Name, UID: owner.UID}
	switch job, found := endingJobs.Get(v, pod.Namespace, owner.Name); {
	case !found || job.UID != owner.UID:
		p.Why = "its Job is gone"
		p.Add(removeFinalizer.Provided(control.Gone(ref))) // the cache may not show a new Job yet
	case managedHere(job) && jobstate.FinishedOrDeleting(job):
		p.Why = "its Job is over"
		p.Add(removeFinalizer)
	default:
		p.Why = "it is kept until its Job has counted it"
		if pod.DeletionTimestamp != nil {
			p.WaitFor(ref)
		}
	}
	return p
}
