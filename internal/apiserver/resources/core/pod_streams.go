package core

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/conversion"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/filters"
	"k8s.io/apiserver/pkg/registry/rest"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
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

func (r containerRoute) node(pod *corev1.Pod) (*corev1.Node, error) {
	name := pod.Spec.NodeName
	if name == "" {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("pod %s does not have a host assigned", pod.Name))
	}
	node, found := registry.Get[*corev1.Node](r.pods.Env.Cache, "", name)
	if !found {
		return nil, r.refuse(pod, "its node "+name+" does not exist")
	}
	return node, nil
}

// realNode returns the Pod's node if that has processes and ports, which a simulated one has not.
func (r containerRoute) realNode(pod *corev1.Pod) (*corev1.Node, error) {
	node, err := r.node(pod)
	if err == nil && r.pods.Env.Nodes.Simulates(node) {
		return nil, r.refuse(pod, "its node "+node.Name+" is simulated, and runs no containers")
	}
	return node, err
}

func (r containerRoute) refuse(pod *corev1.Pod, why string) error {
	return apierrors.NewBadRequest(fmt.Sprintf("cannot %s the Pod %s: %s", r.action, pod.Name, why))
}

// A streamRoute joins the client to a process or a port of the Pod.
type streamRoute struct{ containerRoute }

func (streamRoute) ConnectMethods() []string { return []string{http.MethodGet, http.MethodPost} }

func (r streamRoute) NewConnectOptions() (options runtime.Object, subpaths bool, pathField string) {
	return r.New(), false, ""
}

func (r streamRoute) Connect(
	ctx context.Context, name string, options runtime.Object, responder rest.Responder,
) (http.Handler, error) {
	pod, err := r.pod(ctx, name)
	if err != nil {
		return nil, err
	}
	node, err := r.realNode(pod)
	if err != nil {
		return nil, err
	}
	switch o := options.(type) {
	case *corev1.PodExecOptions:
		o.Container, err = chooseContainer(pod, o.Container)
	case *corev1.PodAttachOptions:
		o.Container, err = chooseContainer(pod, o.Container)
	}
	if err := cmp.Or(r.requireCreate(ctx), err); err != nil {
		return nil, err
	}
	return r.pods.Env.Nodes.Stream(ctx, node, pod, options, responder.Error)
}

// requireCreate keeps out those who may read everything. A WebSocket begins with a GET, and was authorized as one.
func (r streamRoute) requireCreate(ctx context.Context) error {
	if !r.pods.Env.Features.Enabled(features.AuthorizePodWebsocketUpgradeCreatePermission) {
		return nil
	}
	asked, err := filters.GetAuthorizerAttributes(ctx)
	if err != nil || asked.GetVerb() == "create" {
		return err
	}
	create := *asked.(*authorizer.AttributesRecord)
	create.Verb = "create"
	if decision, _, _ := r.pods.Env.Authorizer.Authorize(ctx, create); decision != authorizer.DecisionAllow {
		return apierrors.NewForbidden(corev1.Resource("pods"), create.Name,
			fmt.Errorf("User %q cannot create resource \"pods/%s\" in the namespace %q", create.User.GetName(), create.Subresource, create.Namespace)) // upstream's message
	}
	return nil
}

// registerStreamOptions lets the library read the options from a query.
func registerStreamOptions(scheme *runtime.Scheme) error {
	streams := func(query url.Values, stdin, stdout, stderr, tty *bool) error {
		asBool := runtime.Convert_Slice_string_To_bool
		return cmp.Or(parameter(query, "stdin", stdin, asBool), parameter(query, "stdout", stdout, asBool),
			parameter(query, "stderr", stderr, asBool), parameter(query, "tty", tty, asBool))
	}
	return cmp.Or(
		fromQuery(scheme, func(query url.Values, o *corev1.PodExecOptions) error {
			o.Container, o.Command = query.Get("container"), query["command"]
			return streams(query, &o.Stdin, &o.Stdout, &o.Stderr, &o.TTY)
		}),
		fromQuery(scheme, func(query url.Values, o *corev1.PodAttachOptions) error {
			o.Container = query.Get("container")
			return streams(query, &o.Stdin, &o.Stdout, &o.Stderr, &o.TTY)
		}),
		fromQuery(scheme, func(query url.Values, o *corev1.PodPortForwardOptions) error {
			return parameter(query, "ports", &o.Ports, metav1.Convert_Slice_string_To_Slice_int32)
		}))
}

func fromQuery[T runtime.Object](scheme *runtime.Scheme, read func(url.Values, T) error) error {
	var options T
	return scheme.AddConversionFunc((*url.Values)(nil), options, func(in, out any, _ conversion.Scope) error {
		return read(*in.(*url.Values), out.(T))
	})
}

// A podProxyRoute says why it is refused, where a missing route would claim that the Pod is not found.
type podProxyRoute struct {
	refusedProxy
	container containerRoute
}

func (r podProxyRoute) Connect(
	ctx context.Context, name string, options runtime.Object, responder rest.Responder,
) (http.Handler, error) {
	pod, err := r.container.pod(ctx, name)
	if err == nil {
		_, err = r.container.realNode(pod)
	}
	if err != nil {
		return nil, err
	}
	return r.refusedProxy.Connect(ctx, name, options, responder)
}
