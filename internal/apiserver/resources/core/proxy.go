package core

import (
	"context"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/registry/rest"
)

// A refusedProxy stands where upstream forwards requests to a node, a Service or a Pod, and says that this server does
// not.
type refusedProxy struct{ options runtime.Object }

func (p refusedProxy) New() runtime.Object { return p.options.DeepCopyObject() }

func (refusedProxy) Destroy() {}

func (refusedProxy) ConnectMethods() []string {
	return []string{
		http.MethodGet, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete, http.MethodHead, http.MethodOptions,
	}
}

// NewConnectOptions takes any path below the subresource, and reads no options.
func (refusedProxy) NewConnectOptions() (options runtime.Object, subpath bool, subpathField string) {
	return nil, true, ""
}

func (refusedProxy) Connect(context.Context, string, runtime.Object, rest.Responder) (http.Handler, error) {
	return nil, apierrors.NewBadRequest(
		"the proxy subresource is not supported: this server forwards no requests to nodes, Services or Pods")
}
