package admission

import (
	"context"
	"fmt"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"
)

// findParams gives one request access to a policy's parameters.
func findParams(
	ctx context.Context, env *Env, kind *admissionregistrationv1.ParamKind,
) (informers.GenericInformer, meta.RESTScope, error) {
	resource, namespaced, err := discover(env, kind.APIVersion, kind.Kind)
	if err != nil {
		return nil, nil, fmt.Errorf("failed to find resource referenced by paramKind: %w", err)
	}
	params := liveParams{ctx: ctx, client: env.Dynamic.Resource(resource)}
	if namespaced {
		return params, meta.RESTScopeNamespace, nil
	}
	return params, meta.RESTScopeRoot, nil
}

// liveParams looks like an informer, and asks the server each time. That works for every kind, and is never stale.
type liveParams struct {
	ctx       context.Context
	client    dynamic.NamespaceableResourceInterface
	namespace string
}

func (liveParams) Informer() cache.SharedIndexInformer { return &syncedInformer{} }

func (p liveParams) Lister() cache.GenericLister { return p }

func (p liveParams) ByNamespace(namespace string) cache.GenericNamespaceLister {
	p.namespace = namespace
	return p
}

func (p liveParams) Get(name string) (runtime.Object, error) {
	return p.client.Namespace(p.namespace).Get(p.ctx, name, metav1.GetOptions{})
}

func (p liveParams) List(selector labels.Selector) ([]runtime.Object, error) {
	list, err := p.client.Namespace(p.namespace).List(p.ctx, metav1.ListOptions{LabelSelector: selector.String()})
	if err != nil {
		return nil, err
	}
	return meta.ExtractList(list)
}
