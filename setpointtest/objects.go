package setpointtest

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/restmapper"
	"sigs.k8s.io/yaml"
)

// objects reads and writes objects of any kind, by the names that kubectl accepts.
type objects struct {
	client *dynamic.DynamicClient
	kinds  meta.ResettableRESTMapper
}

func newObjects(config *rest.Config) (*objects, error) {
	config.UserAgent, config.WarningHandler = testUser, rest.NoWarnings{}
	discoverer, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return nil, err
	}
	cached := memory.NewMemCacheClient(discoverer)
	kinds := restmapper.NewShortcutExpander(restmapper.NewDeferredDiscoveryRESTMapper(cached), cached, nil)
	client, err := dynamic.NewForConfig(config)
	return &objects{client, kinds.(meta.ResettableRESTMapper)}, err
}

// An objectRef names an object, which need not exist, and holds the client for its resource.
type objectRef struct {
	dynamic.ResourceInterface
	kind            schema.GroupVersionKind
	namespace, name string
}

func (o *objects) refTo(kind schema.GroupVersionKind, namespace, name string) (objectRef, error) {
	mapping, err := o.kinds.RESTMapping(kind.GroupKind(), kind.Version)
	if meta.IsNoMatchError(err) { // The kind may be newer than the cached discovery.
		o.kinds.Reset()
		mapping, err = o.kinds.RESTMapping(kind.GroupKind(), kind.Version)
	}
	if err != nil {
		return objectRef{}, err
	}
	namespace = cmp.Or(namespace, metav1.NamespaceDefault)
	if mapping.Scope.Name() == meta.RESTScopeNameRoot {
		namespace = ""
	}
	return objectRef{o.client.Resource(mapping.Resource).Namespace(namespace), kind, namespace, name}, nil
}

// named resolves "KIND/NAME" or "NAMESPACE/KIND/NAME".
func (o *objects) named(name string) (objectRef, error) {
	parts := strings.Split(name, "/")
	if len(parts) == 2 {
		parts = append([]string{""}, parts...)
	}
	if len(parts) != 3 || parts[1] == "" || parts[2] == "" {
		return objectRef{}, fmt.Errorf("%q names no object: write KIND/NAME or NAMESPACE/KIND/NAME", name)
	}
	resource, err := o.resourceNamed(parts[1])
	if err != nil {
		return objectRef{}, err
	}
	kind, err := o.kinds.KindFor(resource)
	if err != nil {
		return objectRef{}, err
	}
	return o.refTo(kind, parts[0], parts[2])
}

// resourceNamed resolves a plural, a singular or a short name, with or without its API group.
func (o *objects) resourceNamed(name string) (schema.GroupVersionResource, error) {
	partial := schema.ParseGroupResource(strings.ToLower(name)).WithVersion("")
	resource, err := o.kinds.ResourceFor(partial)
	if meta.IsNoMatchError(err) {
		o.kinds.Reset()
		resource, err = o.kinds.ResourceFor(partial)
	}
	if meta.IsNoMatchError(err) {
		err = fmt.Errorf("the cluster has no kind %q", name)
	}
	return resource, err
}

func (c *Cluster) named(name string) objectRef {
	c.t.Helper()
	found, err := c.objects.named(name)
	c.must(err)
	return found
}

// Get returns the named object, and fails the test if it does not exist. To get typed objects, make a client from
// [Cluster.Config].
func (c *Cluster) Get(name string) *unstructured.Unstructured {
	c.t.Helper()
	at := c.named(name)
	obj, err := at.Get(context.Background(), at.name, metav1.GetOptions{})
	c.must(err)
	return obj
}

// Patch changes the named object by a JSON merge patch, written in YAML or JSON, such as "spec: {replicas: 3}". An
// unknown field fails the test.
func (c *Cluster) Patch(name, patch string) {
	c.t.Helper()
	at := c.named(name)
	body, err := yaml.YAMLToJSON([]byte(patch))
	c.must(err)
	_, err = at.Patch(context.Background(), at.name, types.MergePatchType, body,
		metav1.PatchOptions{FieldValidation: metav1.FieldValidationStrict})
	c.must(err)
}

// Delete requests the deletion of the named object with background propagation, as kubectl does. It does not wait for
// the object or its dependents to go. It fails the test if the object does not exist.
func (c *Cluster) Delete(name string) {
	c.t.Helper()
	at := c.named(name)
	c.must(at.Delete(context.Background(), at.name, metav1.DeleteOptions{
		PropagationPolicy: new(metav1.DeletePropagationBackground),
	}))
}
