// Package reader is the read-only client of `setpoint why`, `trace` and `ui`. It reads objects of any kind, and
// resolves names such as "deploy/web".
package reader

import (
	"context"
	"fmt"
	"net/http"
	"path"
	"strings"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

const pageSize = 2000

// A Client reads from one cluster. It is safe for concurrent use.
type Client struct {
	typed     *rest.RESTClient
	custom    dynamic.Interface
	metadata  metadata.Interface
	discovery *discovery.DiscoveryClient
	skew      atomic.Int64 // how far the server's clock is ahead, as a Duration
}

// New returns a client for the cluster. It makes no request.
func New(config *rest.Config) (*Client, error) {
	config = rest.CopyConfig(config)
	config.QPS, config.WarningHandler = -1, rest.NoWarnings{}
	c := &Client{}
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return clockReader{next, &c.skew} })
	connection, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	if c.custom, err = dynamic.NewForConfigAndClient(config, connection); err != nil {
		return nil, err
	}
	if c.metadata, err = metadata.NewForConfigAndClient(config, connection); err != nil {
		return nil, err
	}
	if c.discovery, err = discovery.NewDiscoveryClientForConfigAndClient(config, connection); err != nil {
		return nil, err
	}
	config.GroupVersion, config.NegotiatedSerializer = &metav1.Unversioned, scheme.Codecs.WithoutConversion()
	config.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	c.typed, err = rest.RESTClientForConfigAndClient(config, connection)
	return c, err
}

// Path returns a GET request for a non-resource path, such as /metrics.
func (c *Client) Path(segments ...string) *rest.Request {
	return c.discovery.RESTClient().Get().AbsPath(segments...)
}

// A Collection is the objects of one resource, in one namespace or in all. Objects of a built-in kind are returned in
// their Go type, and others as unstructured.
type Collection struct {
	control.Resource
	// Namespace is empty for all namespaces.
	Namespace    string
	MetadataOnly bool
}

// IsTrimmed reports whether only the objects' metadata is fetched. That always holds for Secrets and ConfigMaps,
// whose data no caller needs.
func (in Collection) IsTrimmed() bool {
	return in.MetadataOnly || in.Resource == kinds.Secrets.Resource || in.Resource == kinds.ConfigMaps.Resource
}

// IsBuiltIn reports whether Kubernetes itself has a Go type for the resource.
func IsBuiltIn(r control.Resource) bool {
	// Programs add their own types to this scheme, so the type's package is checked too.
	goType := scheme.Scheme.AllKnownTypes()[r.GroupVersionKind()]
	return goType != nil && strings.HasPrefix(goType.PkgPath(), "k8s.io/api/")
}

func (c *Client) request(in Collection, options metav1.ListOptions) *rest.Request {
	root := "/apis"
	if in.Group == "" {
		root = "/api"
	}
	return c.typed.Verb(http.MethodGet).AbsPath(path.Join(root, in.Group, in.Version)).
		NamespaceIfScoped(in.Namespace, in.Namespace != "").Resource(in.Resource.Resource).
		SpecificallyVersionedParams(&options, metav1.ParameterCodec, metav1.SchemeGroupVersion)
}

// Get returns one object.
func (c *Client) Get(ctx context.Context, in Collection, name string) (control.Object, error) {
	// The name may come from a spec, which can hold any text.
	if name == "" || len(rest.IsValidPathSegmentName(name)) > 0 {
		return nil, apierrors.NewNotFound(in.GroupResource(), name)
	}
	var obj runtime.Object
	var err error
	switch {
	case in.IsTrimmed():
		obj, err = c.metadata.Resource(in.GroupVersionResource).Namespace(in.Namespace).Get(ctx, name, metav1.GetOptions{})
	case IsBuiltIn(in.Resource):
		obj, err = c.request(in, metav1.ListOptions{}).Name(name).Do(ctx).Get()
	default:
		obj, err = c.custom.Resource(in.GroupVersionResource).Namespace(in.Namespace).Get(ctx, name, metav1.GetOptions{})
	}
	if err != nil {
		return nil, err
	}
	return asObject(obj)
}

func asObject(obj runtime.Object) (control.Object, error) {
	if whole, ok := obj.(control.Object); ok {
		return whole, nil
	}
	return nil, fmt.Errorf("the server answered with a %T", obj)
}

// Page returns one page of a list.
func (c *Client) Page(ctx context.Context, in Collection, options metav1.ListOptions) (runtime.Object, error) {
	switch {
	case in.IsTrimmed():
		return c.metadata.Resource(in.GroupVersionResource).Namespace(in.Namespace).List(ctx, options)
	case IsBuiltIn(in.Resource):
		return c.request(in, options).Do(ctx).Get()
	}
	return c.custom.Resource(in.GroupVersionResource).Namespace(in.Namespace).List(ctx, options)
}

// List returns the objects of all pages of a list.
func (c *Client) List(ctx context.Context, in Collection, options metav1.ListOptions) (objects []control.Object, err error) {
	for options.Limit = pageSize; ; {
		page, err := c.Page(ctx, in, options)
		if err != nil {
			return nil, err
		}
		err = meta.EachListItem(page, func(item runtime.Object) error {
			obj, err := asObject(item)
			objects = append(objects, obj)
			return err
		})
		if err != nil {
			return nil, err
		}
		options.Continue = page.(metav1.ListInterface).GetContinue()
		if options.Continue == "" {
			return objects, nil
		}
	}
}

// Watch opens a watch. The collection must be of a built-in kind.
func (c *Client) Watch(ctx context.Context, in Collection, options metav1.ListOptions) (watch.Interface, error) {
	options.Watch = true
	return c.request(in, options).Watch(ctx)
}
