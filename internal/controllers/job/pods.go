package job

import (
	"maps"
	"slices"
	"strconv"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

// uncountedPods indexes Pods by their Job until they have finished and been counted. The cost of a reconcile then
// depends on the Job's parallelism, and not on how many Pods have run before.
var uncountedPods = kinds.Pods.Only(mattersToJob).Index(func(pod *corev1.Pod) []string {
	owner := jobOf(pod)
	if owner == nil {
		return nil
	}
	selected := pod.Labels[batchv1.ControllerUidLabel] == string(owner.UID) // if not, it may have to be released
	if podstate.Finished(pod) && !tracked(pod) && selected {
		return nil
	}
	return []string{string(owner.UID)}
})

func mattersToJob(old, cur *corev1.Pod) bool {
	return podstate.Finished(cur) || podstate.Active(old) != podstate.Active(cur) ||
		podstate.Ready(old) != podstate.Ready(cur) ||
		podstate.Started(old) != podstate.Started(cur) || tracked(old) != tracked(cur) || restarts(old) != restarts(cur) ||
		!maps.Equal(old.Labels, cur.Labels) || !maps.Equal(old.Annotations, cur.Annotations)
}

// jobOf returns the Pod's controller if that is a Job.
func jobOf(pod *corev1.Pod) *metav1.OwnerReference {
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil || owner.Kind != kinds.Jobs.Kind || owner.APIVersion != batchv1.SchemeGroupVersion.String() {
		return nil
	}
	return owner
}

func tracked(pod *corev1.Pod) bool {
	return slices.Contains(pod.Finalizers, batchv1.JobTrackingFinalizer)
}

// podSets are the Pods of a Job that are running or not yet counted, by state.
type podSets struct {
	active, terminating []*corev1.Pod
	// tracked Pods have the finalizer. Each is also in one of the other three sets.
	tracked, succeeded, failed, undecided []*corev1.Pod
}

func classifyPods(job *batchv1.Job, pods []*corev1.Pod) podSets {
	sets := podSets{
		active: filter(pods, podstate.Active), terminating: filter(pods, podstate.Terminating),
		tracked: filter(pods, tracked),
	}
	for _, pod := range sets.tracked {
		switch {
		case pod.Status.Phase == corev1.PodSucceeded:
			sets.succeeded = append(sets.succeeded, pod)
		case pod.Status.Phase == corev1.PodFailed, podstate.Terminating(pod) && !awaitsTermination(job):
			sets.failed = append(sets.failed, pod)
		default:
			sets.undecided = append(sets.undecided, pod)
		}
	}
	return sets
}

func (s podSets) unfinished() []*corev1.Pod { return slices.Concat(s.active, s.terminating) }

// awaitsTermination reports whether a terminating Pod is replaced only once it has stopped. If not, it counts as failed
// as soon as it is deleted.
func awaitsTermination(job *batchv1.Job) bool {
	return ptr.Deref(job.Spec.PodReplacementPolicy, "") == batchv1.Failed || job.Spec.PodFailurePolicy != nil
}

func indexed(job *batchv1.Job) bool {
	return ptr.Deref(job.Spec.CompletionMode, "") == batchv1.IndexedCompletion
}

// indexOf returns the Pod's completion index, if it has one that the Job asks for.
func indexOf(job *batchv1.Job, pod *corev1.Pod) (index int, valid bool) {
	index, err := strconv.Atoi(pod.Annotations[batchv1.JobCompletionIndexAnnotation])
	return index, err == nil && indexed(job) && index >= 0 && index < int(*job.Spec.Completions)
}

func containerStatuses(pod *corev1.Pod) []corev1.ContainerStatus {
	return slices.Concat(pod.Status.ContainerStatuses, pod.Status.InitContainerStatuses)
}

func restarts(pod *corev1.Pod) (n int) {
	for _, status := range containerStatuses(pod) {
		n += int(status.RestartCount)
	}
	return n
}

func filter(pods []*corev1.Pod, keep func(*corev1.Pod) bool) (kept []*corev1.Pod) {
	for _, pod := range pods {
		if keep(pod) {
			kept = append(kept, pod)
		}
	}
	return kept
}

func refs(pods []*corev1.Pod) []control.Ref {
	all := make([]control.Ref, len(pods))
	for i, pod := range pods {
		all[i] = kinds.Pods.Ref(pod)
	}
	return all
}
