package metrics

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
)

// A Source lists the objects that usage is derived from, by namespace and name. The handler changes
// neither them nor the lists.
type Source interface {
	Nodes(ctx context.Context) ([]*corev1.Node, error)
	// Pods lists those of all namespaces for "".
	Pods(ctx context.Context, namespace string) ([]*corev1.Pod, error)
}

// Live returns a Source that lists from the API server for each request.
func Live(client corev1client.CoreV1Interface) Source { return live{client} }

type live struct{ client corev1client.CoreV1Interface }

func (l live) Nodes(ctx context.Context) ([]*corev1.Node, error) {
	list, err := l.client.Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	return pointers(list.Items), nil
}

func (l live) Pods(ctx context.Context, namespace string) ([]*corev1.Pod, error) {
	list, err := l.client.Pods(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	return pointers(list.Items), nil
}

func pointers[T any](items []T) []*T {
	all := make([]*T, len(items))
	for i := range items {
		all[i] = &items[i]
	}
	return all
}
