// Package ttlafterfinished implements the controller that deletes a Job once its ttlSecondsAfterFinished have passed.
package ttlafterfinished

import (
	"time"

	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/jobstate"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

// Controller deletes expired Jobs, with their Pods.
var Controller = control.Controller[*batchv1.Job]{
	Identity: control.Identity{Name: "ttl-after-finished"},
	For:      kinds.Jobs,
	Uses:     []control.Access{kinds.Jobs.Read(control.Delete)},
	When: func(job *batchv1.Job) bool {
		return job.Spec.TTLSecondsAfterFinished != nil && jobstate.Finished(job) && job.DeletionTimestamp == nil
	},
	Plan: plan,
}

func plan(v control.View, job *batchv1.Job) (p control.Plan[*batchv1.Job]) {
	finished := jobstate.FinishedCondition(job).LastTransitionTime
	if finished.IsZero() {
		p.Why = "it does not say when it finished, so it never expires"
		return p
	}
	expiry := finished.Add(time.Duration(*job.Spec.TTLSecondsAfterFinished) * time.Second)
	p.Why = "it is kept until " + expiry.UTC().Format(time.RFC3339)
	if v.Reached(expiry) {
		p.Why = "it has expired"
		p.Add(kinds.Jobs.DeleteWith(job, metav1.DeleteOptions{
			PropagationPolicy: new(metav1.DeletePropagationForeground),
			Preconditions:     &metav1.Preconditions{ResourceVersion: &job.ResourceVersion}, // the TTL may just have been raised
		}))
	}
	return p
}
