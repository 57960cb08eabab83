package ledger

import (
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"
)

// Unsettled returns the signs that an object is not as its spec asks. It goes by the API's conventions,
// so it reads custom resources too.
func (e Entry) Unsettled() (signs []string) {
	meta := e.Object.(metav1.Object)
	if meta.GetDeletionTimestamp() != nil {
		signs = append(signs, fmt.Sprintf("is being deleted, with the finalizers %q", meta.GetFinalizers()))
	}
	switch obj := e.Object.(type) {
	case *corev1.Pod:
		if obj.Status.Phase == corev1.PodSucceeded {
			return signs
		}
		for _, c := range slices.Concat(obj.Status.InitContainerStatuses, obj.Status.ContainerStatuses) {
			if waiting := c.State.Waiting; waiting != nil {
				signs = append(signs, fmt.Sprintf("has the container %s in %s", c.Name, waiting.Reason))
			}
		}
	case *corev1.PersistentVolumeClaim:
		if obj.Status.Phase != corev1.ClaimBound {
			signs = append(signs, "is "+string(obj.Status.Phase))
		}
	case *appsv1.Deployment:
		signs = append(signs, shortOf(obj.Status.ReadyReplicas, ptr.Deref(obj.Spec.Replicas, 1))...)
	case *appsv1.StatefulSet:
		signs = append(signs, shortOf(obj.Status.ReadyReplicas, ptr.Deref(obj.Spec.Replicas, 1))...)
	case *appsv1.DaemonSet:
		signs = append(signs, shortOf(obj.Status.NumberReady, obj.Status.DesiredNumberScheduled)...)
	case *unstructured.Unstructured:
		if obj.Object["spec"] != nil && obj.Object["status"] == nil {
			signs = append(signs, "has no status")
		}
	}
	content, _ := runtime.DefaultUnstructuredConverter.ToUnstructured(e.Object) // without it there are just no more signs
	if seen, found, _ := unstructured.NestedInt64(content, "status", "observedGeneration"); found && seen < meta.GetGeneration() {
		signs = append(signs, fmt.Sprintf("has generation %d, and its status is of %d", meta.GetGeneration(), seen))
	}
	for _, c := range ConditionsOf(content) {
		if slices.Contains(healthy, c.Type) && c.Status != metav1.ConditionTrue || slices.Contains(unhealthy, c.Type) && c.Status == metav1.ConditionTrue {
			signs = append(signs, "has "+Describe(c))
		}
	}
	return signs
}

// These types of condition should be true, and false.
var (
	healthy   = []string{"Ready", "Available", "Synced", "PodScheduled", "Established"}
	unhealthy = []string{"Degraded", "Stalled", "Failed", "ReplicaFailure"}
)

func shortOf(ready, wanted int32) []string {
	if ready >= wanted {
		return nil
	}
	return []string{fmt.Sprintf("has %d of %d Pods ready", ready, wanted)}
}

// ConditionsOf reads the conditions of any kind.
func ConditionsOf(content map[string]any) (conditions []metav1.Condition) {
	list, _, _ := unstructured.NestedSlice(content, "status", "conditions")
	for _, item := range list {
		var c metav1.Condition
		if fields, isObject := item.(map[string]any); isObject && runtime.DefaultUnstructuredConverter.FromUnstructured(fields, &c) == nil {
			conditions = append(conditions, c)
		}
	}
	return conditions
}

// Describe puts a condition on one line.
func Describe(c metav1.Condition) string {
	text := strings.TrimSpace(fmt.Sprintf("%s=%s %s", c.Type, c.Status, c.Reason))
	if c.Message != "" {
		text += fmt.Sprintf(" %q", c.Message)
	}
	return text
}
