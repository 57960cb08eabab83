package extension_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	crdv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

const (
	crds        = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/"
	apiServices = "/apis/apiregistration.k8s.io/v1/apiservices/"
	widgetCRD   = crds + "widgets.example.com"
	widgetsV1   = "/apis/example.com/v1/namespaces/default/widgets/"

	anything = `schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}`
	plainV1  = `{name: v1, served: true, storage: true, ` + anything + `}`
	plainV2  = `{name: v2, served: true, storage: false, ` + anything + `}`
)

// widgetDefinition is a manifest with the given versions and any more of the spec.
func widgetDefinition(versions string, more ...string) string {
	return `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: widgets.example.com},
  spec: {group: example.com, scope: Namespaced, names: {plural: widgets, kind: Widget, shortNames: [wg]},
  versions: [` + versions + `], ` + strings.Join(more, ", ") + `}}`
}

func widget(metadata, spec string) string {
	return `{apiVersion: example.com/v1, kind: Widget, metadata: {` + metadata + `}, spec: {` + spec + `}}`
}

// A world is a cluster with short ways to ask for raw paths.
type world struct {
	*clustertest.Cluster
	t *testing.T
}

// serve runs a test against the API server alone.
func serve(t *testing.T, test func(*testing.T, world)) {
	t.Helper()
	clustertest.RunWith(t, clustertest.Embedded, clustertest.Options{Controllers: []string{"none"}},
		func(t *testing.T, c *clustertest.Cluster) { test(t, world{c, t}) })
}

// control runs a test with all controllers, once for each feed.
func control(t *testing.T, test func(*testing.T, world)) {
	t.Helper()
	clustertest.Run(t, clustertest.Options{}, func(t *testing.T, c *clustertest.Cluster) { test(t, world{c, t}) })
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func want[T comparable](t *testing.T, what string, got, wanted T) {
	t.Helper()
	if got != wanted {
		t.Errorf("%s: got %v, want %v", what, got, wanted)
	}
}

func (w world) define(versions string, more ...string) *unstructured.Unstructured {
	w.t.Helper()
	defer w.Settle()
	return w.Create(widgetDefinition(versions, more...))
}

func (w world) request(method, path string) *rest.Request {
	return w.Client.CoreV1().RESTClient().Verb(method).RequestURI(path).SetHeader("Accept", "application/json").MaxRetries(0)
}

func (w world) text(path string) string {
	w.t.Helper()
	body, err := w.request("GET", path).DoRaw(w.t.Context())
	must(w.t, err)
	return string(body)
}

func read[T any](w world, path string) (value T) {
	w.t.Helper()
	must(w.t, json.Unmarshal([]byte(w.text(path)), &value))
	return value
}

// field prints a top-level field of an object.
func (w world) field(path, name string) string {
	w.t.Helper()
	return fmt.Sprint(read[map[string]any](w, path)[name])
}

func (w world) code(path string) (code int) {
	w.request("GET", path).Do(w.t.Context()).StatusCode(&code)
	return code
}

func (w world) exists(path string) bool {
	w.t.Helper()
	err := w.request("GET", path).Do(w.t.Context()).Error()
	if !apierrors.IsNotFound(err) {
		must(w.t, err)
	}
	return err == nil
}

func (w world) patch(path string, how types.PatchType, patch string) {
	w.t.Helper()
	must(w.t, w.request("PATCH", path).SetHeader("Content-Type", string(how)).Body([]byte(patch)).Do(w.t.Context()).Error())
	w.Settle()
}

// conditions prints those of a definition or an APIService, which have the same form.
func (w world) conditions(path string) string {
	w.t.Helper()
	var all []string
	for _, c := range read[struct {
		Status crdv1.CustomResourceDefinitionStatus
	}](w, path).Status.Conditions {
		all = append(all, fmt.Sprint(c.Type, "=", c.Status, "/", c.Reason))
	}
	return strings.Join(all, " ")
}

func (w world) resource(group, version, name string) dynamic.NamespaceableResourceInterface {
	return dynamic.NewForConfigOrDie(w.Config()).Resource(schema.GroupVersionResource{Group: group, Version: version, Resource: name})
}

// discovered prints what both forms of discovery say of a group, the preferred version first.
func (w world) discovered(group string) string {
	w.t.Helper()
	ask := func(legacy bool) string {
		client := discovery.NewDiscoveryClientForConfigOrDie(w.Config())
		client.UseLegacyDiscovery = legacy
		groups, lists, err := client.ServerGroupsAndResources()
		failed, partial := discovery.GroupDiscoveryFailedErrorGroups(err)
		if !partial {
			must(w.t, err)
		}
		var found []string
		for gv := range failed {
			if gv.Group == group {
				found = append(found, gv.Version+" is down")
			}
		}
		for _, g := range groups {
			for _, v := range g.Versions {
				if i := slices.IndexFunc(lists,
					func(l *metav1.APIResourceList) bool { return l.GroupVersion == v.GroupVersion }); g.Name == group && i >= 0 {
					for _, r := range lists[i].APIResources {
						found = append(found, fmt.Sprint(v.Version, " ", r.Name, " ", cmp.Or(r.Version, v.Version), ".", r.Kind))
					}
				}
			}
		}
		return strings.Join(found, ", ")
	}
	aggregated := ask(false)
	want(w.t, "plain discovery", ask(true), aggregated)
	return aggregated
}
