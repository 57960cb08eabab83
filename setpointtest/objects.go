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

// objects finds objects of any kind.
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

// A place is where an object is, or would be.
type place struct {
	dynamic.ResourceInterface
	kind            schema.GroupVersionKind
	namespace, name string
}

func (o *objects) placeOf(kind schema.GroupVersionKind, namespace, name string) (place, error) {
	mapping, err := o.kinds.RESTMapping(kind.GroupKind(), kind.Version)
	if meta.IsNoMatchError(err) { // it may be newer than what is remembered
		o.kinds.Reset()
		mapping, err = o.kinds.RESTMapping(kind.GroupKind(), kind.Version)
	}
	if err != nil {
		return place{}, err
	}
	if namespace = cmp.Or(namespace, metav1.NamespaceDefault); mapping.Scope.Name() == meta.RESTScopeNameRoot {
		namespace = ""
	}
	return place{o.client.Resource(mapping.Resource).Namespace(namespace), kind, namespace, name}, nil
}

// named takes "KIND/NAME" or "NAMESPACE/KIND/NAME".
func (o *objects) named(name string) (place, error) {
	parts := strings.Split(name, "/")
	if len(parts) == 2 {
		parts = append([]string{""}, parts...)
	}
	if len(parts) != 3 || parts[1] == "" || parts[2] == "" {
		return place{}, fmt.Errorf("%q names no object: write KIND/NAME or NAMESPACE/KIND/NAME", name)
	}
	resource, err := o.resourceNamed(parts[1])
	if err != nil {
		return place{}, err
	}
	kind, err := o.kinds.KindFor(resource)
	if err != nil {
		return place{}, err
	}
	return o.placeOf(kind, parts[0], parts[2])
}

// resourceNamed takes a plural, a singular or a short name, with or without its group.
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

func (c *Cluster) named(name string) place {
	c.t.Helper()
	found, err := c.objects.named(name)
	c.must(err)
	return found
}

// Get returns an object that must exist. For typed objects, make a client from [Cluster.Config].
func (c *Cluster) Get(name string) *unstructured.Unstructured {
	c.t.Helper()
	at := c.named(name)
	obj, err := at.Get(context.Background(), at.name, metav1.GetOptions{})
	c.must(err)
	return obj
}

// Patch changes an object by a merge patch in YAML or JSON, such as "spec: {replicas: 3}".
func (c *Cluster) Patch(name, patch string) {
	c.t.Helper()
	at := c.named(name)
	body, err := yaml.YAMLToJSON([]byte(patch))
	c.must(err)
	_, err = at.Patch(context.Background(), at.name, types.MergePatchType, body, metav1.PatchOptions{FieldValidation: metav1.FieldValidationStrict})
	c.must(err)
}

// Delete asks for an object to be deleted with its dependents, as kubectl does. It does not wait.
func (c *Cluster) Delete(name string) {
	c.t.Helper()
	at := c.named(name)
	c.must(at.Delete(context.Background(), at.name, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)}))
}
