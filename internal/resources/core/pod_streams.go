package core

import (
	"context"
	"fmt"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/registry/rest"

	"github.com/setpoint/setpoint/internal/registry"
)

// A containerRoute is a subresource that only the Pod's node can answer.
type containerRoute struct {
	pods *registry.Storage[*corev1.Pod]
	// kind is the type that discovery lists for it.
	kind runtime.Object
	// action completes "cannot … the Pod".
	action string
}

func (r containerRoute) New() runtime.Object { return r.kind.DeepCopyObject() }

func (containerRoute) Destroy() {}

func (r containerRoute) pod(ctx context.Context, name string) (*corev1.Pod, error) {
	obj, err := r.pods.Get(ctx, name, &metav1.GetOptions{})
	pod, _ := obj.(*corev1.Pod)
	return pod, err
}

// simulatedNode returns the Pod's node, if that is one that this server can answer for.
func (r containerRoute) simulatedNode(pod *corev1.Pod) (*corev1.Node, error) {
	env, name := r.pods.Env, pod.Spec.NodeName
	if name == "" {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("pod %s does not have a host assigned", pod.Name))
	}
	node, found := registry.Get[*corev1.Node](env.Cache, "", name)
	if !found || env.Nodes == nil || !env.Nodes.Simulates(node) {
		return nil, r.refuse(pod, name+" is not a simulated node, and this server connects to no kubelet")
	}
	return node, nil
}

func (r containerRoute) refuse(pod *corev1.Pod, why string) error {
	return apierrors.NewBadRequest(fmt.Sprintf("cannot %s the Pod %s: %s", r.action, pod.Name, why))
}

// A streamRoute needs a process, which a simulated node does not have. It tells the client so, where a
// missing route would claim that the Pod is not found.
type streamRoute struct{ containerRoute }

func (streamRoute) ConnectMethods() []string { return []string{http.MethodGet, http.MethodPost} }

func (streamRoute) NewConnectOptions() (options runtime.Object, subpaths bool, pathField string) {
	return nil, false, ""
}

func (r streamRoute) Connect(ctx context.Context, name string, _ runtime.Object, _ rest.Responder) (http.Handler, error) {
	pod, err := r.pod(ctx, name)
	if err != nil {
		return nil, err
	}
	node, err := r.simulatedNode(pod)
	if err != nil {
		return nil, err
	}
	return nil, r.refuse(pod, "its node "+node.Name+" is simulated, and runs no containers")
}

type podProxyRoute struct{ streamRoute }

func (podProxyRoute) ConnectMethods() []string {
	return []string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete, http.MethodHead, http.MethodOptions}
}

func (podProxyRoute) NewConnectOptions() (options runtime.Object, subpaths bool, pathField string) {
	return nil, true, ""
}
