// Package simulated plays nodes that run nothing. It decides which of them exist, and what a kubelet
// would report of their Pods if their containers did as package behaviour says.
//
// All that a node knows is in the API, so a restart changes nothing.
package simulated

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/workqueue"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/node/behaviour"
	"github.com/setpoint/setpoint/internal/node/registration"
)

const (
	// Label is "true" on the nodes that this package plays.
	Label = registration.SimulatedLabel

	// Silent is the annotation that cuts a node off while it is "true".
	Silent = behaviour.Prefix + "silent"

	component = registration.Component

	// concurrentRequests lets registrations share a commit.
	concurrentRequests = 64
)

// IsSimulated reports whether the node has the Label.
func IsSimulated(node *corev1.Node) bool { return node.Labels[Label] == "true" }

// IsPlayed reports whether the node is simulated and not silent.
func IsPlayed(node *corev1.Node) bool {
	return IsSimulated(node) && node.Annotations[Silent] != "true"
}

func isNotReady(taint corev1.Taint) bool { return taint.Key == corev1.TaintNodeNotReady }

func identity(name string) control.Identity {
	return control.Identity{Name: name, Component: component, FieldManager: component}
}

// Register makes the cluster have exactly count numbered nodes, and returns the controllers that play
// them and every other node with the Label. They are named node-1, node-2 and so on, passing over any
// name that another node has. Those that exist already stay as they are.
func Register(ctx context.Context, config *rest.Config, count int) ([]control.Runner, error) {
	config = rest.CopyConfig(config)
	config.UserAgent, config.ContentType = component, runtime.ContentTypeProtobuf
	client, err := corev1client.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	nodes := client.Nodes()
	existing, err := nodes.List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("listing the nodes: %w", err)
	}
	r, err := takeRoll(existing.Items, count)
	if err != nil {
		return nil, err
	}
	err = errors.Join(
		concurrently(ctx, r.surplus, func(node *corev1.Node) error {
			return unlessDone(nodes.Delete(ctx, node.Name, *metav1.NewPreconditionDeleteOptions(string(node.UID))))
		}),
		concurrently(ctx, r.missing, func(n number) error {
			node, err := nodes.Create(ctx, n.node(metav1.Now()), metav1.CreateOptions{})
			if err != nil {
				return unlessDone(err)
			}
			return untaint(ctx, nodes, node)
		}))
	if err != nil {
		return nil, fmt.Errorf("registering the simulated nodes: %w", err)
	}
	return runners(), nil
}

// unlessDone drops the error of a write that another replica has just made.
func unlessDone(err error) error {
	if apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

func runners() []control.Runner { return []control.Runner{kubelet, reporter, heartbeat} }

// untaint removes the taint that admission gives every new node. These are ready at once, whichever controllers run.
func untaint(ctx context.Context, nodes corev1client.NodeInterface, node *corev1.Node) (err error) {
	for err == nil && slices.ContainsFunc(node.Spec.Taints, isNotReady) {
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, isNotReady)
		if _, err = nodes.Update(ctx, node, metav1.UpdateOptions{}); apierrors.IsConflict(err) {
			node, err = nodes.Get(ctx, node.Name, metav1.GetOptions{})
		}
	}
	return err
}

// A roll compares the numbered nodes that exist with those that should.
type roll struct {
	missing []number
	surplus []*corev1.Node
}

func takeRoll(existing []corev1.Node, count int) (roll, error) {
	var r roll
	unclaimed, foreign := map[string]*corev1.Node{}, map[string]bool{}
	for i := range existing {
		if node := &existing[i]; IsSimulated(node) && isNumbered(node) {
			unclaimed[node.Name] = node
		} else {
			foreign[node.Name] = true
		}
	}
	for n, found := number(1), 0; found < count; n++ {
		if n > lastNumber {
			return roll{}, fmt.Errorf("there are addresses for %d simulated nodes, not for %d", found, count)
		}
		name := n.name()
		if foreign[name] {
			continue
		}
		if unclaimed[name] == nil {
			r.missing = append(r.missing, n)
		}
		delete(unclaimed, name)
		found++
	}
	r.surplus = slices.Collect(maps.Values(unclaimed))
	return r, nil
}

// concurrently calls do for all items, and stops at the first error.
func concurrently[T any](ctx context.Context, items []T, do func(T) error) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	workqueue.ParallelizeUntil(ctx, concurrentRequests, len(items), func(i int) {
		if err := do(items[i]); err != nil {
			fail(err)
		}
	})
	return context.Cause(ctx)
}
