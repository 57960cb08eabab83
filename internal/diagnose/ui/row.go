package ui

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/jobstate"
	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/api/trace"
	"github.com/setpoint/setpoint/internal/diagnose/explain"
)

type identity struct {
	UID types.UID `json:"uid"`
	trace.Ref
}

// A row is what the web UI shows of an object, judged by that object alone. Only the explainer can tell whether a
// workload is stuck.
type row struct {
	identity
	Owner   identity      `json:"owner,omitzero"`
	Created int64         `json:"created"` // in Unix seconds
	State   explain.State `json:"state"`
	Status  string        `json:"status"`
	Count   count         `json:"count,omitzero"`
	Node    string        `json:"node,omitempty"`
	// Finished is set for a Pod that has ended, and so takes no room on its node.
	Finished bool `json:"finished,omitempty"`
}

// A count is an actual and a desired number, as in 2 of 3 "available".
type count struct {
	Actual  int32  `json:"actual"`
	Desired int32  `json:"desired"`
	Of      string `json:"of"`
}

func rowOf(resource control.Resource, obj control.Object) row {
	r := row{
		identity: identity{
			obj.GetUID(), trace.Ref{
				Group:     resource.Group,
				Kind:      resource.Kind,
				Namespace: obj.GetNamespace(),
				Name:      obj.GetName(),
			},
		},
		Created: obj.GetCreationTimestamp().Unix(), State: explain.Settled,
	}
	if owner := metav1.GetControllerOfNoCopy(obj); owner != nil {
		group := schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).Group
		r.Owner = identity{
			owner.UID, trace.Ref{Group: group, Kind: owner.Kind, Namespace: obj.GetNamespace(), Name: owner.Name},
		}
	}
	switch o := obj.(type) {
	case *appsv1.DaemonSet:
		counts := replicas{
			desired: o.Status.DesiredNumberScheduled, existing: o.Status.CurrentNumberScheduled,
			available: o.Status.NumberAvailable, updated: o.Status.UpdatedNumberScheduled,
			isBehind: o.Status.ObservedGeneration < o.Generation,
		}
		if o.Spec.UpdateStrategy.Type == appsv1.OnDeleteDaemonSetStrategyType {
			counts.spared = counts.desired
		}
		r.workload(counts, o.Spec.Template)
	case *appsv1.Deployment:
		r.workload(replicas{
			desired: *o.Spec.Replicas, existing: o.Status.Replicas, available: o.Status.AvailableReplicas,
			updated: o.Status.UpdatedReplicas, isBehind: o.Status.ObservedGeneration < o.Generation,
		}, o.Spec.Template)
	case *appsv1.ReplicaSet:
		r.workload(replicas{
			desired: *o.Spec.Replicas, existing: o.Status.Replicas, available: o.Status.AvailableReplicas,
			updated: *o.Spec.Replicas, isBehind: o.Status.ObservedGeneration < o.Generation,
		}, o.Spec.Template)
		if revision := o.Annotations["deployment.kubernetes.io/revision"]; revision != "" {
			r.Status = "revision " + revision + ": " + r.Status
		}
	case *appsv1.StatefulSet:
		counts := replicas{
			desired: *o.Spec.Replicas, existing: o.Status.Replicas, available: o.Status.AvailableReplicas,
			updated: o.Status.UpdatedReplicas, isBehind: o.Status.ObservedGeneration < o.Generation,
		}
		if strategy := o.Spec.UpdateStrategy; strategy.Type == appsv1.OnDeleteStatefulSetStrategyType {
			counts.spared = counts.desired
		} else if strategy.RollingUpdate != nil {
			counts.spared = ptr.Deref(strategy.RollingUpdate.Partition, 0)
		}
		r.workload(counts, o.Spec.Template)
	case *corev1.ReplicationController:
		r.workload(replicas{
			desired: *o.Spec.Replicas, existing: o.Status.Replicas, available: o.Status.AvailableReplicas,
			updated: *o.Spec.Replicas, isBehind: o.Status.ObservedGeneration < o.Generation,
		}, ptr.Deref(o.Spec.Template, corev1.PodTemplateSpec{}))
	case *batchv1.CronJob:
		r.Status = o.Spec.Schedule
		if ptr.Deref(o.Spec.Suspend, false) {
			r.Status += ", suspended"
		}
	case *batchv1.Job:
		r.job(o)
	case *corev1.Node:
		r.node(o)
	case *corev1.Pod:
		r.pod(o)
	}
	if obj.GetDeletionTimestamp() != nil {
		r.State, r.Status = explain.Progressing, "Terminating"
	}
	return r
}

// replicas are a workload's counts of Pods.
type replicas struct {
	desired, existing, available, updated int32
	// spared are those that the update strategy does not replace.
	spared int32
	// isBehind is set if the counts are about an earlier spec.
	isBehind bool
}

func (r *row) workload(n replicas, template corev1.PodTemplateSpec) {
	var images []string
	for _, c := range template.Spec.Containers {
		images = append(images, c.Image[strings.LastIndexByte(c.Image, '/')+1:])
	}
	r.Count, r.Status = count{n.available, n.desired, "available"}, strings.Join(images, ", ")
	if n.updated < n.desired {
		r.Status = fmt.Sprintf("%d of %d updated: %s", n.updated, n.desired, r.Status)
	}
	if n.isBehind || n.existing != n.desired || n.available != n.desired || n.updated < n.desired-n.spared {
		r.State = explain.Progressing
	}
}

func (r *row) job(j *batchv1.Job) {
	r.Count = count{j.Status.Succeeded, ptr.Deref(j.Spec.Completions, 1), "succeeded"}
	switch end := jobstate.FinishedCondition(j); {
	case end == nil:
		r.State, r.Status = explain.Progressing, fmt.Sprintf("%d active, %d failed", j.Status.Active, j.Status.Failed)
	case end.Type == batchv1.JobComplete:
		r.Status = "Complete"
	default:
		r.State, r.Status = explain.Failed, end.Reason
	}
}

func (r *row) node(node *corev1.Node) {
	// The browser counts the node's Pods itself.
	r.Count = count{Desired: int32(node.Status.Allocatable.Pods().Value()), Of: "Pods"}
	r.State, r.Status = explain.Stuck, "NotReady"
	if slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	}) {
		r.State, r.Status = explain.Settled, "Ready"
	}
	if node.Spec.Unschedulable {
		r.Status += ", cordoned"
	}
}

func (r *row) pod(pod *corev1.Pod) {
	r.Node, r.Status = pod.Spec.NodeName, cmp.Or(pod.Status.Reason, string(pod.Status.Phase))
	if pod.Status.Phase == corev1.PodFailed {
		r.State = explain.Failed
	}
	r.Finished = podstate.Finished(pod)
	if r.Finished || podstate.Ready(pod) {
		return
	}
	r.State = explain.Progressing
	if pod.Status.Phase == corev1.PodRunning {
		r.Status = "Running, not ready"
	}
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse {
			r.State, r.Status = explain.Stuck, c.Reason
		}
	}
	for _, c := range slices.Concat(pod.Status.ContainerStatuses, pod.Status.InitContainerStatuses) {
		waiting := c.State.Waiting
		if waiting != nil && !slices.Contains([]string{"", "ContainerCreating", "PodInitializing"}, waiting.Reason) {
			r.State, r.Status = explain.Stuck, waiting.Reason
		}
	}
}
