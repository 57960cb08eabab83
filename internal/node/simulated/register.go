package simulated

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	storagev1client "k8s.io/client-go/kubernetes/typed/storage/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/workqueue"

	"github.com/setpoint/setpoint/control"
)

const (
	// concurrentRequests is high, so that many registrations share one sync of the disk.
	concurrentRequests = 64

	// startTimeout is how long one node's registration may hold up the start. A webhook can hang for far longer.
	startTimeout = 3 * time.Second
	// retryTimeout is longer than the API server's own timeout for a request.
	retryTimeout = 2 * time.Minute
	retryPeriod  = 5 * time.Second
)

// Register makes the cluster have exactly count numbered nodes, and returns the controllers that simulate them and
// every other node with the Label. The nodes are named node-1, node-2 and so on, skipping any name that another node
// has. Those that exist stay as they are, and surplus ones are deleted with their Pods.
//
// A refusal by a webhook, a policy or RBAC is not an error, because its cause can only be removed while the server
// runs. One of the controllers then logs it and keeps trying, as a kubelet would.
func Register(ctx context.Context, config *rest.Config, count int, settings Settings) ([]control.Runner, error) {
	if count > int(maxNodeIndex) {
		return nil, fmt.Errorf("there are addresses for %d simulated nodes, not for %d", maxNodeIndex, count)
	}
	r, err := newRegistrar(config, count)
	if err != nil {
		return nil, err
	}
	r.settings = settings
	r.failure = r.register(ctx, startTimeout)
	if r.failure == nil {
		return settings.runners(), nil
	}
	if ctx.Err() != nil {
		return nil, fmt.Errorf("registering the simulated nodes: %w", r.failure)
	}
	return append(settings.runners(), control.Loop{Identity: identity("simulated-registrar"), Run: r.retry}), nil
}

// A registrar creates and deletes numbered nodes. One goroutine at a time uses it.
type registrar struct {
	nodes       corev1client.NodeInterface
	pods        corev1client.PodsGetter
	attachments storagev1client.VolumeAttachmentInterface
	count       int
	settings    Settings
	// todo is nil until the nodes have been listed. They are listed only once: a node whose label a
	// webhook has removed would count as missing at each attempt, and be made again under a new name.
	todo    *nodeDiff
	failure error // of the last attempt
}

func newRegistrar(config *rest.Config, count int) (*registrar, error) {
	config = rest.CopyConfig(config)
	config.UserAgent, config.ContentType = component, runtime.ContentTypeProtobuf
	client, err := corev1client.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	storage, err := storagev1client.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	return &registrar{nodes: client.Nodes(), pods: client, attachments: storage.VolumeAttachments(), count: count}, nil
}

func (r *registrar) retry(ctx context.Context, h *control.Handle) {
	if r.failure != nil {
		h.Log.Warn("Cannot register the simulated nodes yet", "err", r.failure)
	}
	for r.failure != nil {
		select {
		case <-ctx.Done():
			return
		case <-time.After(retryPeriod):
			r.failure = r.register(ctx, retryTimeout)
		}
	}
}

// register creates and deletes the nodes that earlier attempts have left to do. The timeout is for each node.
func (r *registrar) register(ctx context.Context, timeout time.Duration) error {
	if r.todo == nil {
		existing, err := r.nodes.List(ctx, metav1.ListOptions{})
		if err != nil {
			return fmt.Errorf("listing the nodes: %w", err)
		}
		if r.todo, err = diffNodes(existing.Items, r.count); err != nil {
			return err
		}
	}
	var deleteErr, createErr error
	surplus := r.todo.surplus
	r.todo.surplus, deleteErr = concurrently(ctx, timeout, surplus, r.delete)
	if len(r.todo.surplus) < len(surplus) {
		r.deletePods(ctx, timeout, surplus)
	}
	r.todo.missing, createErr = concurrently(ctx, timeout, r.todo.missing, r.create)
	return errors.Join(deleteErr, createErr)
}

func (r *registrar) delete(ctx context.Context, node *corev1.Node) error {
	err := r.nodes.Delete(ctx, node.Name, *metav1.NewPreconditionDeleteOptions(string(node.UID)))
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) { // it is gone, and a new node may have its name
		return nil
	}
	return err
}

// deletePods deletes the Pods of deleted nodes, which would otherwise still show as running. It ignores errors, because
// the Pod garbage collector deletes the rest after 40 s.
func (r *registrar) deletePods(ctx context.Context, timeout time.Duration, nodes []*corev1.Node) {
	gone := sets.New[string]()
	for _, node := range nodes {
		gone.Insert(node.Name)
	}
	for _, node := range r.todo.surplus {
		gone.Delete(node.Name)
	}
	defer deleteAttachments(ctx, timeout, r.attachments, gone)
	pods, err := r.pods.Pods(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
	if err != nil {
		return
	}
	orphans := slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool { return !gone.Has(pod.Spec.NodeName) })
	_, _ = concurrently(ctx, timeout, orphans, func(ctx context.Context, pod corev1.Pod) error {
		options := metav1.DeleteOptions{
			GracePeriodSeconds: new(int64(0)), Preconditions: metav1.NewUIDPreconditions(string(pod.UID)),
		}
		if err := r.pods.Pods(pod.Namespace).Delete(ctx, pod.Name, options); !apierrors.IsNotFound(err) {
			return err
		}
		return nil
	})
}

func (r *registrar) create(ctx context.Context, n nodeIndex) error {
	node, err := r.nodes.Create(ctx, n.node(r.settings, metav1.Now()), metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) { // by another replica, or by an earlier attempt
		return nil
	}
	if err != nil {
		return err
	}
	return untaint(ctx, r.nodes, node)
}

func isNotReady(taint corev1.Taint) bool { return taint.Key == corev1.TaintNodeNotReady }

// untaint removes the not-ready taint that admission gives every new node, so that the node takes Pods even if the node
// lifecycle controller is off.
func untaint(ctx context.Context, nodes corev1client.NodeInterface, node *corev1.Node) (err error) {
	for err == nil && slices.ContainsFunc(node.Spec.Taints, isNotReady) {
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, isNotReady)
		_, err = nodes.Update(ctx, node, metav1.UpdateOptions{})
		if apierrors.IsConflict(err) {
			node, err = nodes.Get(ctx, node.Name, metav1.GetOptions{})
		}
	}
	return err
}

// A nodeDiff is the difference between the numbered nodes that exist and those that should.
type nodeDiff struct {
	missing []nodeIndex
	surplus []*corev1.Node
}

func diffNodes(existing []corev1.Node, count int) (*nodeDiff, error) {
	r := &nodeDiff{}
	surplus, taken := map[string]*corev1.Node{}, map[string]bool{}
	for i := range existing {
		if node := &existing[i]; IsManaged(node) {
			surplus[node.Name] = node
		} else {
			taken[node.Name] = true
		}
	}
	for n, found := nodeIndex(1), 0; found < count; n++ {
		if n > maxNodeIndex {
			return nil, fmt.Errorf("there are addresses for %d simulated nodes, not for %d", found, count)
		}
		name := n.name()
		if taken[name] {
			continue
		}
		if surplus[name] == nil {
			r.missing = append(r.missing, n)
		}
		delete(surplus, name)
		found++
	}
	r.surplus = slices.Collect(maps.Values(surplus))
	return r, nil
}

// concurrently calls do for the items, and returns those that are not done, with the first error.
// After an error it begins no further item, but lets those finish that have begun.
func concurrently[T any](
	ctx context.Context, timeout time.Duration, items []T, do func(context.Context, T) error,
) ([]T, error) {
	feeding, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	done := make([]bool, len(items))
	workqueue.ParallelizeUntil(feeding, concurrentRequests, len(items), func(i int) {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		if err := do(ctx, items[i]); err != nil {
			fail(err)
		} else {
			done[i] = true
		}
	})
	var left []T
	for i, item := range items {
		if !done[i] {
			left = append(left, item)
		}
	}
	return left, context.Cause(feeding)
}
