//go:build linux

package main

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
)

// runKubelets registers nodes and acts as their kubelets until the context ends. It returns once they take Pods.
func (p *controlPlane) runKubelets(ctx context.Context, count int) error {
	err := inParallel(ctx, count, func(ctx context.Context, i int) error {
		_, err := p.CoreV1().Nodes().Create(ctx, readyNode(fmt.Sprint("outside-", i)), metav1.CreateOptions{})
		return err
	})
	if err != nil {
		return err
	}
	for i := range count {
		k := &kubelet{controlPlane: p, name: fmt.Sprint("outside-", i), number: i}
		go wait.UntilWithContext(ctx, k.renewLease, 10*time.Second)
		go wait.UntilWithContext(ctx, k.runPods, 10*time.Millisecond)
	}
	return wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, timeout, true, func(ctx context.Context) (bool, error) {
		nodes, err := p.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
		return err == nil &&
			!slices.ContainsFunc(nodes.Items, func(node corev1.Node) bool { return len(node.Spec.Taints) > 0 }), err
	})
}

func readyNode(name string) *corev1.Node {
	room := corev1.ResourceList{
		corev1.ResourceCPU:    resource.MustParse("32"),
		corev1.ResourceMemory: resource.MustParse("128Gi"),
		corev1.ResourcePods:   resource.MustParse("110"),
	}
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelHostname: name}},
		Status: corev1.NodeStatus{Capacity: room, Allocatable: room, Conditions: []corev1.NodeCondition{
			{
				Type:               corev1.NodeReady,
				Status:             corev1.ConditionTrue,
				LastHeartbeatTime:  metav1.Now(),
				LastTransitionTime: metav1.Now(),
			},
		}},
	}
}

// A kubelet is a minimal stand-in that reports its Pods as started, and deletes them, without delay.
type kubelet struct {
	*controlPlane
	name    string
	number  int
	started int
	lease   *coordinationv1.Lease
}

func (k *kubelet) renewLease(ctx context.Context) {
	leases := k.CoordinationV1().Leases(corev1.NamespaceNodeLease)
	var renewed *coordinationv1.Lease
	var err error
	if k.lease == nil {
		renewed, err = leases.Create(ctx, &coordinationv1.Lease{
			ObjectMeta: metav1.ObjectMeta{Name: k.name},
			Spec: coordinationv1.LeaseSpec{
				HolderIdentity:       &k.name,
				LeaseDurationSeconds: new(int32(40)),
				RenewTime:            new(metav1.NowMicro()),
			},
		}, metav1.CreateOptions{})
	} else {
		k.lease.Spec.RenewTime = new(metav1.NowMicro())
		renewed, err = leases.Update(ctx, k.lease, metav1.UpdateOptions{})
	}
	k.logError(ctx, err)
	if err == nil {
		k.lease = renewed
	}
}

// runPods handles the node's Pods for the length of one watch. A conflict needs no retry, because the newer version
// arrives as an event.
func (k *kubelet) runPods(ctx context.Context) {
	pods, err := k.CoreV1().Pods("").Watch(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + k.name})
	k.logError(ctx, err)
	if err != nil {
		return
	}
	defer pods.Stop()
	for event := range pods.ResultChan() {
		switch pod, isPod := event.Object.(*corev1.Pod); {
		case !isPod || event.Type == watch.Deleted:
		case pod.DeletionTimestamp != nil && *pod.DeletionGracePeriodSeconds > 0:
			go func() {
				now := metav1.DeleteOptions{
					GracePeriodSeconds: new(int64(0)),
					Preconditions:      &metav1.Preconditions{UID: &pod.UID},
				}
				k.logError(ctx, k.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, now))
			}()
		case pod.DeletionTimestamp == nil && pod.Status.Phase != corev1.PodRunning:
			k.started++
			markRunning(pod, fmt.Sprintf("10.%d.%d.%d", 128+k.number/256, k.number%256, 2+k.started%250))
			go func() {
				_, err := k.CoreV1().Pods(pod.Namespace).UpdateStatus(ctx, pod, metav1.UpdateOptions{})
				k.logError(ctx, err)
			}()
		}
	}
}

func (k *kubelet) logError(ctx context.Context, err error) {
	if err != nil && ctx.Err() == nil && !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
		slog.Warn("A kubelet's request failed", "node", k.name, "err", err)
	}
}

func markRunning(pod *corev1.Pod, address string) {
	now, status := metav1.Now(), &pod.Status
	status.Phase, status.StartTime, status.PodIP, status.PodIPs = corev1.PodRunning, &now, address,
		[]corev1.PodIP{{IP: address}}
	for _, met := range []corev1.PodConditionType{
		corev1.PodReadyToStartContainers, corev1.PodInitialized, corev1.PodReady, corev1.ContainersReady,
	} {
		status.Conditions = append(status.Conditions, corev1.PodCondition{
			Type: met, Status: corev1.ConditionTrue, LastTransitionTime: now,
		})
	}
	for _, c := range pod.Spec.Containers {
		status.ContainerStatuses = append(status.ContainerStatuses, corev1.ContainerStatus{
			Name: c.Name, Image: c.Image, Ready: true, Started: new(true), ContainerID: "bench://" + string(pod.UID),
			State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: now}},
		})
	}
}
