package clustertest

import (
	"encoding/json"
	"net/http"
	"path"
	"reflect"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/setpoint/setpoint/control"
)

// Objects are named "namespace/name", or just "name" in the client's namespace or outside any.

func (c *API) kindOf(obj control.Object) schema.GroupVersionKind {
	kinds, _, err := scheme.Scheme.ObjectKinds(obj)
	c.must(err)
	return kinds[0]
}

func (c *API) requestFor(method string, obj control.Object) *rest.Request {
	c.t.Helper()
	return c.request(method, c.kindOf(obj), obj.GetNamespace()).Name(obj.GetName())
}

// send makes a request and decodes the answer into a zero object.
func send[T control.Object](c *API, request *rest.Request) (T, error) {
	result := request.Do(c.t.Context())
	answer := newObject[T]()
	if err := result.Error(); err != nil {
		return answer, err
	}
	body, _ := result.Raw()
	return answer, json.Unmarshal(body, answer)
}

func newObject[T control.Object]() T {
	return reflect.New(reflect.TypeFor[T]().Elem()).Interface().(T)
}

// TryCreate creates the object in a YAML manifest, and returns it as stored. Unknown fields are an error.
// In the manifest, $NAMESPACE stands for the client's namespace.
func (c *API) TryCreate(manifest string) (*unstructured.Unstructured, error) {
	c.t.Helper()
	body, err := yaml.YAMLToJSON([]byte(strings.ReplaceAll(manifest, "$NAMESPACE", c.Namespace)))
	c.must(err)
	obj := &unstructured.Unstructured{}
	c.must(obj.UnmarshalJSON(body))
	created, err := send[*unstructured.Unstructured](c,
		c.request(http.MethodPost, obj.GroupVersionKind(), obj.GetNamespace()).Param("fieldValidation", "Strict").Body(body))
	if err == nil && c.shared && created.GetNamespace() == "" {
		c.deleteOnCleanup(created)
	}
	return created, err
}

// Create is TryCreate for a manifest that must be accepted.
func (c *API) Create(manifest string) *unstructured.Unstructured {
	c.t.Helper()
	created, err := c.TryCreate(manifest)
	c.must(err)
	return created
}

// Delete deletes an object, with default options or the given ones.
func (c *API) Delete(obj control.Object, options ...metav1.DeleteOptions) {
	c.t.Helper()
	request := c.requestFor(http.MethodDelete, obj)
	for _, o := range options {
		body, err := json.Marshal(o)
		c.must(err)
		request = request.Body(body)
	}
	c.must(request.Do(c.t.Context()).Error())
}

// Find returns an object if it exists.
func Find[T control.Object](on Target, name string) (obj T, found bool) {
	c := on.api()
	c.t.Helper()
	namespace, name := path.Split(name)
	obj, err := send[T](c, c.request(http.MethodGet, c.kindOf(newObject[T]()), strings.TrimSuffix(namespace, "/")).Name(name))
	if !apierrors.IsNotFound(err) {
		c.must(err)
	}
	return obj, err == nil
}

// Get returns an object that must exist.
func Get[T control.Object](on Target, name string) T {
	c := on.api()
	c.t.Helper()
	obj, found := Find[T](c, name)
	if !found {
		c.t.Fatalf("%T %s does not exist", obj, name)
	}
	return obj
}

// List returns the objects that match a label selector, sorted by name: in all namespaces of a [Cluster],
// or in the one namespace of a [Visit].
func List[T control.Object](on Target, selector string) []T {
	c := on.api()
	c.t.Helper()
	list, err := c.collection(c.kindOf(newObject[T]())).Param("labelSelector", selector).Do(c.t.Context()).Get()
	c.must(err)
	items, err := meta.ExtractList(list)
	c.must(err)
	objects := make([]T, len(items))
	for i, item := range items {
		objects[i] = item.(T)
	}
	return objects
}

// TryEdit changes an object, through a subresource unless that is "", and returns it as stored.
// It starts again if another write comes between.
func TryEdit[T control.Object](on Target, name, subresource string, edit func(T)) (T, error) {
	c := on.api()
	c.t.Helper()
	for {
		obj := Get[T](c, name)
		request := c.requestFor(http.MethodPut, obj).Suffix(subresource)
		read := obj.GetResourceVersion()
		edit(obj)
		body, err := json.Marshal(obj)
		c.must(err)
		stored, err := send[T](c, request.Body(body))
		if !apierrors.IsConflict(err) || Get[T](c, name).GetResourceVersion() == read {
			return stored, err
		}
	}
}

// Edit changes an object.
func Edit[T control.Object](on Target, name string, edit func(T)) T {
	c := on.api()
	c.t.Helper()
	stored, err := TryEdit(c, name, "", edit)
	c.must(err)
	return stored
}

// EditStatus changes an object's status.
func EditStatus[T control.Object](on Target, name string, edit func(T)) T {
	c := on.api()
	c.t.Helper()
	stored, err := TryEdit(c, name, "status", edit)
	c.must(err)
	return stored
}

// Events returns "Reason: message" for each event about objects of a name, oldest first.
func (c *API) Events(name string) []string {
	c.t.Helper()
	var lines []string
	for _, event := range List[*corev1.Event](c, "") {
		if event.InvolvedObject.Name == name {
			lines = append(lines, event.Reason+": "+event.Message)
		}
	}
	return lines
}
