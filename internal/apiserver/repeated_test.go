package apiserver_test

import (
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/diff"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/setpoint/setpoint/internal/app/cluster"
	"github.com/setpoint/setpoint/internal/testkit/manifest"
)

// A writeTarget is an object or one of its subresources, and what a user would send there.
type writeTarget struct {
	resource     servedResource
	object, path string
	wanted       *unstructured.Unstructured
}

// A wayToWrite makes a request. It reports whether the server has accepted it.
type wayToWrite struct {
	name, verb string
	// echo says that it sends back what it has read, so that not even its first write may change anything.
	echo bool
	send func(c *restartable, to writeTarget) bool
}

func patchWith(kind types.PatchType, query string, body func(*unstructured.Unstructured) any) func(*restartable, writeTarget) bool {
	return func(c *restartable, to writeTarget) bool {
		_, ok := c.send(http.MethodPatch, to.path+query, string(kind), c.asJSON(body(to.wanted)))
		return ok
	}
}

func wholeManifest(obj *unstructured.Unstructured) any { return obj.Object }

func oneAnnotation(obj *unstructured.Unstructured) any {
	return map[string]any{"apiVersion": obj.GetAPIVersion(), "kind": obj.GetKind(), "metadata": map[string]any{
		"name": obj.GetName(), "annotations": map[string]string{"example.com/another": "applier"},
	}}
}

func addEachField(obj *unstructured.Unstructured) any {
	operations := []map[string]any{}
	for _, name := range slices.Sorted(maps.Keys(obj.Object)) {
		if name != "metadata" {
			operations = append(operations, map[string]any{"op": "add", "path": "/" + name, "value": obj.Object[name]})
		}
	}
	return operations
}

// putWith sends no options, so that protobuf takes the fast path where a kind has one.
func putWith(contentType string, echo bool) func(*restartable, writeTarget) bool {
	return func(c *restartable, to writeTarget) bool {
		from := to.path
		if !slices.Contains(to.resource.Verbs, "get") {
			from = to.object
		}
		sent := c.get(from)
		if !echo {
			current := sent
			sent = to.wanted.DeepCopy()
			sent.SetUID(current.GetUID())
			sent.SetResourceVersion(current.GetResourceVersion())
		}
		body := c.asJSON(sent.Object)
		if contentType == runtime.ContentTypeProtobuf {
			typed, _, err := scheme.Codecs.UniversalDeserializer().Decode(body, nil, nil)
			if runtime.IsNotRegisteredError(err) {
				return false
			}
			must(c.t, err)
			body, err = runtime.Encode(protobuf.NewSerializer(scheme.Scheme, scheme.Scheme), typed)
			must(c.t, err)
		}
		_, ok := c.send(http.MethodPut, to.path, contentType, body)
		return ok
	}
}

// waysToWrite come in groups, whose members take turns. Two appliers do, since renewing the time of the
// first would move its entry of managedFields behind the other's.
var waysToWrite = [][]wayToWrite{
	{
		{"apply", "patch", false, patchWith(types.ApplyYAMLPatchType, "?fieldManager=b&force=true", wholeManifest)},
		{"apply by another", "patch", false, patchWith(types.ApplyYAMLPatchType, "?fieldManager=a", oneAnnotation)},
	},
	{{"merge patch", "patch", false, patchWith(types.MergePatchType, "", wholeManifest)}},
	{{"strategic patch", "patch", false, patchWith(types.StrategicMergePatchType, "", wholeManifest)}},
	{{"JSON patch", "patch", false, patchWith(types.JSONPatchType, "", addEachField)}},
	{{"update in JSON", "update", false, putWith(runtime.ContentTypeJSON, false)}},
	{{"update in protobuf", "update", false, putWith(runtime.ContentTypeProtobuf, false)}},
	{
		{"echo in JSON", "update", true, putWith(runtime.ContentTypeJSON, true)},
		{"echo in protobuf", "update", true, putWith(runtime.ContentTypeProtobuf, true)},
	},
}

// createSamples returns the objects, and apart from them their subresources.
func createSamples(c *restartable) (objects, subresources []writeTarget) {
	for _, namespace := range []string{"apidiff", "apidiff-limits", "apidiff-more"} {
		c.create(`{apiVersion: v1, kind: Namespace, metadata: {name: ` + namespace + `}}`)
		c.create(`{apiVersion: v1, kind: ServiceAccount, metadata: {name: default, namespace: ` + namespace + `}}`)
	}
	covered := sets.New[schema.GroupVersionKind]()
	for i, source := range []string{"testdata/repeated.yaml", "../../conformance/cases/common", "../../conformance/cases/more"} {
		samples, err := manifest.Read(source)
		must(c.t, err)
		for _, sample := range samples {
			if i > 0 && covered.Has(sample.GroupVersionKind()) && !*thorough || sample.GetName() == "" {
				continue
			}
			if kind, _, _ := unstructured.NestedString(sample.Object, "spec", "type"); kind == "ExternalName" {
				// Answers hide this field, so sending one back removes it, as on upstream.
				unstructured.RemoveNestedField(sample.Object, "spec", "internalTrafficPolicy")
			}
			if sample.GetNamespace() == "" && c.resourceOf(sample).Namespaced {
				sample.SetNamespace("apidiff")
			}
			answer, ok := c.send(http.MethodPost, c.collectionOf(sample), runtime.ContentTypeJSON, c.asJSON(sample.Object))
			if !ok {
				if i == 0 {
					c.t.Fatalf("%s", answer)
				}
				continue // some of the cases are there to be refused
			}
			covered.Insert(sample.GroupVersionKind())
			if sample.GetKind() == "CustomResourceDefinition" {
				c.advance(time.Second)
				c.discover()
			}
			resource, object := c.resourceOf(sample), c.pathOf(sample)
			objects = append(objects, writeTarget{resource, object, object, sample})
			for _, r := range c.served {
				parent, name := path.Split(r.Name)
				if r.version != resource.version || parent != resource.Name+"/" || r.Kind != sample.GetKind() && r.Kind != "Scale" {
					continue
				}
				wanted := sample
				if r.Kind == "Scale" {
					wanted = &unstructured.Unstructured{Object: map[string]any{
						"apiVersion": "autoscaling/v1", "kind": "Scale",
						"metadata": map[string]any{"name": sample.GetName()}, "spec": map[string]any{"replicas": int64(7)},
					}}
				}
				subresources = append(subresources, writeTarget{r, object, object + "/" + name, wanted})
			}
		}
	}
	return objects, subresources
}

func TestAWriteThatChangesNothingIsNoWrite(t *testing.T) {
	onFolder(t, cluster.Options{Controllers: []string{"none"}, NoTrace: true}, func(t *testing.T, c *restartable) {
		objects, subresources := createSamples(c)
		accepted := sets.New[string]()
		round := func(ways []wayToWrite, targets []writeTarget, repeated string) {
			for _, way := range ways {
				c.advance(1500 * time.Millisecond)
				for _, to := range targets {
					if !slices.Contains(to.resource.Verbs, way.verb) {
						continue
					}
					before, revision := c.mustSend(http.MethodGet, to.object, "", nil), c.Revision()
					if way.send(c, to) {
						accepted.Insert(to.resource.path("") + " " + way.name)
					}
					if c.Revision() != revision && (repeated != "" || way.echo) {
						t.Errorf("%s, %s %s, was a write:\n%s", to.path, way.name, repeated, diff.Diff(
							strings.Split(string(before), ","), strings.Split(string(c.mustSend(http.MethodGet, to.object, "", nil)), ",")))
					}
				}
			}
		}
		for i, ways := range waysToWrite {
			round(ways, objects, "")
			round(ways, objects, "again")
			if i == 0 || *thorough {
				c.restart()
				round(ways, objects, "after a restart")
			}
			// One at a time, since two subresources of an object can undo each other's changes.
			bySubresource := map[string][]writeTarget{}
			for _, to := range subresources {
				bySubresource[path.Base(to.path)] = append(bySubresource[path.Base(to.path)], to)
			}
			for _, name := range slices.Sorted(maps.Keys(bySubresource)) {
				round(ways, bySubresource[name], "")
				round(ways, bySubresource[name], "again")
				if i == 0 && name == "status" || *thorough {
					c.restart()
					round(ways, bySubresource[name], "after a restart")
				}
			}
		}

		// A kind or a subresource that is added to the server needs a sample.
		for _, r := range c.served {
			for verb, ways := range map[string][]string{"patch": {"apply", "merge patch"}, "update": {"echo in JSON"}} {
				for _, way := range ways {
					// Upstream's handler refuses every apply to the scale of a custom resource.
					impossible := strings.HasSuffix(r.Name, "/proxy") || r.Name == "gadgets/scale" && way == "apply"
					if slices.Contains(r.Verbs, verb) && !impossible && !accepted.Has(r.path("")+" "+way) {
						t.Errorf("no %s to %s was accepted", way, r.path(""))
					}
				}
			}
		}
		t.Logf("%d objects, %d subresources, and %d pairs of a route and a way", len(objects), len(subresources), len(accepted))
	})
}
