// Package jobstate answers the questions about Jobs that several controllers must answer alike.
package jobstate

import (
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
)

// Condition returns the Job's first true condition that has one of the types, or nil.
func Condition(job *batchv1.Job, types ...batchv1.JobConditionType) *batchv1.JobCondition {
	for i, condition := range job.Status.Conditions {
		if condition.Status == corev1.ConditionTrue && slices.Contains(types, condition.Type) {
			return &job.Status.Conditions[i]
		}
	}
	return nil
}

// End returns the condition Complete or Failed, or nil if the Job has not finished.
func End(job *batchv1.Job) *batchv1.JobCondition {
	return Condition(job, batchv1.JobComplete, batchv1.JobFailed)
}

// Finished reports whether the Job has ended for good.
func Finished(job *batchv1.Job) bool { return End(job) != nil }

// Over reports whether the Job has finished or is being deleted. Either way it starts no more Pods.
func Over(job *batchv1.Job) bool { return Finished(job) || job.DeletionTimestamp != nil }
