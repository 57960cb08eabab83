package simulated

import (
	"context"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
	"github.com/setpoint/setpoint/internal/node/registration"
)

// IsReal reports whether an agent or a kubelet has registered the node, however long ago. A Node that a test has
// made by hand is neither real nor simulated.
func IsReal(node *corev1.Node) bool {
	info := node.Status.NodeInfo
	return !IsSimulated(node) &&
		(node.Annotations[registration.EndpointAnnotation] != "" || info.ContainerRuntimeVersion != "" ||
			info.KubeletVersion != "")
}

// IsManaged reports whether the node is one of the numbered ones that Register makes.
func IsManaged(node *corev1.Node) bool { return IsSimulated(node) && isNumbered(node) }

// RemoveWhenRealNodeJoins returns a controller that removes the numbered nodes as soon as the cluster has a real node. Otherwise
// they would be given some of the Pods, and only pretend to run them. It calls announce first.
func RemoveWhenRealNodeJoins(config *rest.Config, announce func() error) (control.Runner, error) {
	r, err := newRegistrar(config, 0)
	if err != nil {
		return nil, err
	}
	run := func(ctx context.Context, h *control.Handle) {
		name := awaitRealNode(ctx, h)
		if name == "" {
			return
		}
		h.Log.Warn("A real node has joined, so the simulated nodes and their Pods are removed. "+
			"To have both sorts, start with --nodes.", "node", name)
		if err := announce(); err != nil {
			h.Log.Error("Cannot remember that the cluster has real nodes", "err", err)
		}
		// The start's registration may still be retrying, and create a node at any later time.
		exists := make(chan struct{}, 1)
		defer kinds.Nodes.Observe(h, func(old, node *corev1.Node) {
			if old == nil && IsManaged(node) {
				select {
				case exists <- struct{}{}:
				default:
				}
			}
		})()
		for {
			select {
			case <-ctx.Done():
				return
			case <-exists:
				r.todo = nil
				r.failure = r.register(ctx, retryTimeout)
				r.retry(ctx, h)
			}
		}
	}
	return control.Loop{Identity: identity("simulated-withdrawal"), Uses: []control.Access{kinds.Nodes.Read()}, Run: run}, nil
}

// awaitRealNode waits for a real node and returns its name, or "" if the context ends first.
func awaitRealNode(ctx context.Context, h *control.Handle) string {
	found := make(chan string, 1)
	var once sync.Once
	defer kinds.Nodes.Observe(h, func(_, node *corev1.Node) {
		if node != nil && IsReal(node) {
			once.Do(func() { found <- node.Name })
		}
	})()
	select {
	case name := <-found:
		return name
	case <-ctx.Done():
		return ""
	}
}
