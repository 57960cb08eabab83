package faultsim_test

import (
	"fmt"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/api/jobstate"
)

// unsettled describes something that is not yet as the user asked, or returns "".
func (w *model) unsettled() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	for resource, objects := range w.objects {
		for name, obj := range objects {
			switch {
			case obj.GetDeletionTimestamp() != nil:
				return fmt.Sprintf("%s/%s is still being deleted", resource, name)
			case len(obj.GetOwnerReferences()) > 0 && w.ownerOf(obj) == nil:
				return fmt.Sprintf("%s/%s has outlived its owner", resource, name)
			case resource == "nodes" && len(obj.(*corev1.Node).Spec.Taints) > 0:
				return name + " is still tainted"
			}
		}
	}
	for name, wanted := range w.workloads {
		obj := w.objects[wanted.resource][name]
		if (obj == nil) != wanted.deleted {
			return fmt.Sprintf("%s is there or gone against the user's wish", name)
		}
		if obj != nil {
			if why := w.unfinished(obj, wanted); why != "" {
				return wanted.resource + "/" + name + " " + why
			}
		}
	}
	return ""
}

func (w *model) unfinished(obj metav1.Object, wanted workload) string {
	pods := w.pods(func(pod *corev1.Pod) bool { return pod.Labels["app"] == wanted.name && isActive(pod) })
	want, fit := wanted.replicas, 2*len(w.objects["nodes"])
	var reported int32
	var observed int64
	switch obj := obj.(type) {
	case *batchv1.Job:
		return w.unfinishedJob(obj, wanted, len(pods))
	case *appsv1.Deployment:
		reported, observed = obj.Status.AvailableReplicas, obj.Status.ObservedGeneration
	case *appsv1.ReplicaSet:
		reported, observed = obj.Status.AvailableReplicas, obj.Status.ObservedGeneration
	case *appsv1.StatefulSet:
		reported, observed = obj.Status.AvailableReplicas, obj.Status.ObservedGeneration
	case *appsv1.DaemonSet:
		reported, observed, want = obj.Status.NumberAvailable, obj.Status.ObservedGeneration, len(w.objects["nodes"])
	}
	if !wanted.large || fit > want {
		fit = want
	}
	ready := 0
	for _, pod := range pods {
		if isServing(pod) && w.objects["nodes"][pod.Spec.NodeName] != nil &&
			pod.Spec.Containers[0].Image == fmt.Sprint("app:", wanted.version) {
			ready++
		}
	}
	if len(pods) != want || ready != fit || int(reported) != fit || observed != obj.GetGeneration() {
		return fmt.Sprintf("has %d of %d Pods, of which %d of %d are ready and up to date, "+
			"and reports %d at generation %d of %d", len(pods), want, ready, fit, reported, observed, obj.GetGeneration())
	}
	return ""
}

func (w *model) unfinishedJob(job *batchv1.Job, wanted workload, active int) string {
	a, succeeded, failed := w.owners[job.UID], int(job.Status.Succeeded), int(job.Status.Failed)
	finished := jobstate.Condition(job, batchv1.JobComplete) != nil
	counted := succeeded >= wanted.replicas
	switch {
	case !a.disturbed:
		counted = succeeded == wanted.replicas && a.made == succeeded && a.succeeded == succeeded
	// With the default replacement policy, a Pod counts as failed once it is deleted, however it then ends.
	case strings.Contains(wanted.extra, "podReplacementPolicy"):
		counted = a.succeeded == wanted.replicas && succeeded == a.succeeded && failed == a.failed
	}
	if !finished || !counted || active > 0 {
		return fmt.Sprintf("counts %d successes and %d failures (finished: %t), and its Pods are %+v with %d active",
			succeeded, failed, finished, *a, active)
	}
	held := w.pods(func(pod *corev1.Pod) bool { return pod.Labels["app"] == job.Name && len(pod.Finalizers) > 0 })
	if len(held) > 0 {
		return "still holds " + held[0].Name
	}
	return ""
}
