package job

import (
	"fmt"
	"slices"
	"strconv"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
	"github.com/setpoint/setpoint/internal/controllers/shared/podcontrol"
)

const (
	indexVariable = "JOB_COMPLETION_INDEX"
	// maxGenerateNameLength is how much of a generateName ends up in the name.
	maxGenerateNameLength = 58
)

func newPod(job *batchv1.Job) *corev1.Pod {
	pod := podstate.FromTemplate(&job.Spec.Template, job, kinds.Jobs.ControlledBy(job))
	if !tracked(pod) {
		pod.Finalizers = append(pod.Finalizers, batchv1.JobTrackingFinalizer)
	}
	return pod
}

func newIndexedPod(job *batchv1.Job, index int, earlier attempts) *corev1.Pod {
	pod, suffix := newPod(job), fmt.Sprintf("-%d-", index)
	pod.GenerateName = job.Name[:min(len(job.Name), maxGenerateNameLength-len(suffix))] + suffix
	pod.Spec.Hostname = fmt.Sprintf("%s-%d", job.Name, index)
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, batchv1.JobCompletionIndexAnnotation, strconv.Itoa(index))
	metav1.SetMetaDataLabel(&pod.ObjectMeta, batchv1.JobCompletionIndexAnnotation, strconv.Itoa(index))
	exposeIndex(pod.Spec.InitContainers)
	exposeIndex(pod.Spec.Containers)
	if job.Spec.BackoffLimitPerIndex != nil {
		earlier.writeTo(pod)
	}
	return pod
}

func exposeIndex(containers []corev1.Container) {
	for i, container := range containers {
		if !slices.ContainsFunc(container.Env, func(variable corev1.EnvVar) bool { return variable.Name == indexVariable }) {
			containers[i].Env = append(containers[i].Env, corev1.EnvVar{Name: indexVariable, ValueFrom: &corev1.EnvVarSource{
				FieldRef: &corev1.ObjectFieldSelector{
					FieldPath: "metadata.labels['" + batchv1.JobCompletionIndexAnnotation + "']",
				},
			}})
		}
	}
}

// create returns the write that creates a Pod, with package control's create back-off. The Job's own back-off is
// longer, but sees only the Pods that it counts.
func create(job *batchv1.Job, pod *corev1.Pod) control.Write {
	var slot string
	if indexed(job) {
		slot = pod.Annotations[batchv1.JobCompletionIndexAnnotation]
	}
	return podcontrol.WithCreateEvents(kinds.Pods.CreateReplica(pod, slot, func(pod *corev1.Pod) control.ReplicaState {
		switch pod.Status.Phase {
		case corev1.PodSucceeded:
			return control.ReplicaDone
		case corev1.PodFailed:
			return control.ReplicaFailed
		default:
			return control.ReplicaRunning
		}
	}))
}

func remove(pods []*corev1.Pod) []control.Write { return writeEach(pods, podcontrol.Delete) }

func track(pods []*corev1.Pod) []control.Write {
	return writeEach(pods, func(pod *corev1.Pod) control.Write {
		return kinds.Pods.AddFinalizer(pod, batchv1.JobTrackingFinalizer)
	})
}

func untrack(pods []*corev1.Pod) []control.Write {
	return writeEach(pods, func(pod *corev1.Pod) control.Write {
		return kinds.Pods.RemoveFinalizer(pod, batchv1.JobTrackingFinalizer)
	})
}

func writeEach(pods []*corev1.Pod, write func(*corev1.Pod) control.Write) (writes []control.Write) {
	for _, pod := range pods[:min(len(pods), maxWritesPerReconcile)] {
		writes = append(writes, write(pod))
	}
	return writes
}
