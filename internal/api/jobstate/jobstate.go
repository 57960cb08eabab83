// Package jobstate interprets the status of a Job, so that all controllers agree on when one has finished.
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

// FinishedCondition returns the condition Complete or Failed, or nil if the Job has not finished.
func FinishedCondition(job *batchv1.Job) *batchv1.JobCondition {
	return Condition(job, batchv1.JobComplete, batchv1.JobFailed)
}

// Finished reports whether the Job is Complete or Failed.
func Finished(job *batchv1.Job) bool { return FinishedCondition(job) != nil }

// FinishedOrDeleting reports whether the Job has finished or is being deleted. Either way it starts no more Pods.
func FinishedOrDeleting(job *batchv1.Job) bool { return Finished(job) || job.DeletionTimestamp != nil }
