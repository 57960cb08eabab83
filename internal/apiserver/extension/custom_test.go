package extension_test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	crdv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/kube-openapi/pkg/handler3"

	"github.com/setpoint/setpoint/internal/app/cluster"
)

const richV1 = `{name: v1, served: true, storage: true,
  subresources: {status: {}, scale: {specReplicasPath: .spec.replicas, statusReplicasPath: .status.replicas}},
  additionalPrinterColumns: [{name: Colour, type: string, jsonPath: .spec.colour}],
  selectableFields: [{jsonPath: .spec.colour}],
  schema: {openAPIV3Schema: {type: object, properties: {
    status: {type: object, properties: {replicas: {type: integer}}},
    spec: {type: object, x-kubernetes-validations: [{rule: "self.replicas <= 10", message: too many}], properties: {
      replicas: {type: integer, default: 1},
      colour: {type: string, enum: [red, blue], x-kubernetes-validations: [{rule: self == oldSelf, message: no repainting}]},
      ports: {type: array, x-kubernetes-list-type: map, x-kubernetes-list-map-keys: [name],
        items: {type: object, required: [name], properties: {name: {type: string}}}}}}}}}}`

func TestAllIsServedTheMomentADefinitionIsEstablished(t *testing.T) {
	serve(t, func(t *testing.T, w world) {
		start := time.Now()
		events, err := w.resource("apiextensions.k8s.io", "v1", "customresourcedefinitions").Watch(t.Context(), metav1.ListOptions{})
		must(t, err)
		defer events.Stop()
		w.Create(widgetDefinition(richV1))
		for event := range events.ResultChan() {
			if strings.Contains(fmt.Sprint(event.Object), "InitialNamesAccepted") {
				break
			}
		}
		w.Create(widget("name: a", ""))
		want(t, "discovery", w.discovered("example.com"), "v1 widgets v1.Widget, v1 widgets/status v1.Widget, v1 widgets/scale v1.Scale")
		for _, path := range []string{documentURL(w, "apis/example.com/v1"), "/openapi/v2"} {
			want(t, path+" has the kind", strings.Contains(w.text(path), `"com.example.v1.Widget"`), true)
		}
		want(t, "the time taken", time.Since(start), 0)
		w.Settle()
		want(t, "the local APIService", w.conditions(apiServices+"v1.example.com"), "Available=True/Local")
	})
}

func documentURL(w world, path string) string {
	return read[handler3.OpenAPIV3Discovery](w, "/openapi/v3").Paths[path].ServerRelativeURL
}

func TestSchemaDefaultsPrunesAndValidates(t *testing.T) {
	serve(t, func(t *testing.T, w world) {
		w.define(richV1)
		w.Create(widget("name: a", "colour: red"))
		w.patch(widgetsV1+"a", types.MergePatchType, `{"spec":{"unknown":1}}`)
		want(t, "the spec", w.field(widgetsV1+"a", "spec"), "map[colour:red replicas:1]")
		for spec, cause := range map[string]string{
			"replicas: 11": "too many", "colour: green": "Unsupported value", "unknown: 1": "unknown field",
		} {
			if _, err := w.TryCreate(widget("name: b", spec)); err == nil || !strings.Contains(err.Error(), cause) {
				t.Errorf("%s: got %v, want %q", spec, err, cause)
			}
		}
		_, err := w.resource("example.com", "v1", "widgets").Namespace("default").
			Patch(t.Context(), "a", types.MergePatchType, []byte(`{"spec":{"colour":"blue"}}`), metav1.PatchOptions{})
		if !apierrors.IsInvalid(err) || !strings.Contains(err.Error(), "no repainting") {
			t.Errorf("breaking a transition rule: got %v", err)
		}
	})
}

func TestSubresourcesColumnsSelectorsAndApply(t *testing.T) {
	serve(t, func(t *testing.T, w world) {
		w.define(richV1)
		w.Create(widget("name: a", "colour: red"))
		w.Create(widget("name: b", "colour: blue"))
		w.patch(widgetsV1+"a/status", types.MergePatchType, `{"spec":{"replicas":9},"status":{"replicas":2}}`)
		want(t, "the scale's status", w.field(widgetsV1+"a/scale", "status"), "map[replicas:2]")
		w.patch(widgetsV1+"a/scale", types.MergePatchType, `{"spec":{"replicas":3}}`)
		for _, manager := range []string{"x", "y"} {
			w.patch(widgetsV1+"a?fieldManager="+manager, types.ApplyYAMLPatchType, widget("name: a", `ports: [{name: "`+manager+`"}]`))
		}
		want(t, "the spec", w.field(widgetsV1+"a", "spec"), "map[colour:red ports:[map[name:x] map[name:y]] replicas:3]")

		body, err := w.request("GET", widgetsV1+"?fieldSelector=spec.colour=blue").
			SetHeader("Accept", "application/json;as=Table;v=v1;g=meta.k8s.io").DoRaw(t.Context())
		must(t, err)
		var table struct{ Rows []struct{ Cells []string } }
		must(t, json.Unmarshal(body, &table))
		want(t, "the table", fmt.Sprint(table.Rows), "[{[b blue]}]")
	})
}

func TestChangedSchemaAppliesAtOnceAndEndsWatches(t *testing.T) {
	serve(t, func(t *testing.T, w world) {
		w.define(richV1)
		w.Create(widget("name: a", ""))
		before := documentURL(w, "apis/example.com/v1")
		w.text(before)
		events, err := w.resource("example.com", "v1", "widgets").Watch(t.Context(), metav1.ListOptions{})
		must(t, err)
		defer events.Stop()
		w.patch(widgetCRD, types.JSONPatchType,
			`[{"op":"add","path":"/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/shape",
    "value":{"type":"string","default":"round"}}]`)
		want(t, "the spec", w.field(widgetsV1+"a", "spec"), "map[replicas:1 shape:round]")
		if after := documentURL(w, "apis/example.com/v1"); after == before || !strings.Contains(w.text(after), `"shape"`) {
			t.Errorf("the document at %s is the old one", after)
		}
		changed := time.Now()
		for range events.ResultChan() { // only its end matters
		}
		want(t, "the watch ends soon", time.Since(changed) <= time.Second, true)
	})
}

func TestConflictingNamesWaitTheirTurn(t *testing.T) {
	serve(t, func(t *testing.T, w world) {
		first := w.define(plainV1)
		w.Create(strings.NewReplacer("widgets", "gadgets", "Widget", "Gadget").Replace(widgetDefinition(plainV1)))
		w.Settle()
		want(t, "while wg is taken", w.conditions(crds+"gadgets.example.com"),
			"NamesAccepted=False/ShortNamesConflict Established=False/NotAccepted")
		want(t, "gadgets are served", w.exists("/apis/example.com/v1/gadgets"), false)
		w.Delete(first)
		w.Settle()
		want(t, "once it is free", w.conditions(crds+"gadgets.example.com"),
			"NamesAccepted=True/NoConflicts Established=True/InitialNamesAccepted")
		want(t, "discovery", w.discovered("example.com"), "v1 gadgets v1.Gadget")
	})
}

func TestDeletedDefinitionTakesItsObjectsAlong(t *testing.T) {
	serve(t, func(t *testing.T, w world) {
		crd := w.define(plainV1)
		w.Create(widget("name: free, namespace: kube-public", ""))
		w.Create(widget("name: held, finalizers: [example.com/hold]", ""))
		events, err := w.resource("example.com", "v1", "widgets").Watch(t.Context(), metav1.ListOptions{})
		must(t, err)
		defer events.Stop()
		w.Delete(crd)
		w.Advance(time.Minute)
		want(t, "the definition waits", strings.HasSuffix(w.conditions(widgetCRD), "Terminating=True/InstanceDeletionInProgress"), true)
		if _, err := w.TryCreate(widget("name: late", "")); err == nil || !strings.Contains(err.Error(), "terminating") {
			t.Errorf("creating under a deleted definition: got %v", err)
		}
		w.patch(widgetsV1+"held", types.MergePatchType, `{"metadata":{"finalizers":null}}`)
		deleted := 0
		for event := range events.ResultChan() {
			if event.Type == watch.Deleted {
				deleted++
			}
		}
		want(t, "deletions seen", deleted, 2)
		for _, path := range []string{
			widgetCRD, widgetsV1, "/apis/example.com", "/openapi/v3/apis/example.com/v1", apiServices + "v1.example.com",
		} {
			want(t, path+" exists", w.exists(path), false)
		}
		w.define(plainV1)
		want(t, "objects under a new definition", w.field(widgetsV1, "items"), "[]")
	})
}

// convert moves spec.size of v1 to spec.length of v2, and back.
func convert(w http.ResponseWriter, req *http.Request) {
	var review crdv1.ConversionReview
	if err := json.NewDecoder(req.Body).Decode(&review); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	review.Response = &crdv1.ConversionResponse{UID: review.Request.UID, Result: metav1.Status{Status: metav1.StatusSuccess}}
	from, to := `"size"`, `"length"`
	if review.Request.DesiredAPIVersion == "example.com/v1" {
		from, to = to, from
	}
	for _, raw := range review.Request.Objects {
		obj := &unstructured.Unstructured{}
		_ = obj.UnmarshalJSON([]byte(strings.ReplaceAll(string(raw.Raw), from, to)))
		obj.SetAPIVersion(review.Request.DesiredAPIVersion)
		review.Response.ConvertedObjects = append(review.Response.ConvertedObjects, runtime.RawExtension{Object: obj})
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(review)
}

func TestConversionWebhook(t *testing.T) {
	serve(t, func(t *testing.T, w world) {
		ca, stop := w.Serve("convert.test:443", http.HandlerFunc(convert))
		w.define(plainV1+","+plainV2, `conversion: {strategy: Webhook, webhook: {conversionReviewVersions: [v1],
    clientConfig: {url: "https://convert.test", caBundle: `+base64.StdEncoding.EncodeToString(ca)+`}}}`)
		const inV2 = "/apis/example.com/v2/namespaces/default/widgets/a"
		w.Create(widget("name: a", "size: 3"))
		want(t, "read as v2", w.field(inV2, "spec"), "map[length:3]")
		w.patch(inV2, types.MergePatchType, `{"spec":{"length":4}}`)
		stop()
		want(t, "read as v1, which needs no webhook", w.field(widgetsV1+"a", "spec"), "map[size:4]")
		if err := w.request("GET", inV2).Do(t.Context()).Error(); err == nil || !strings.Contains(err.Error(), "conversion webhook") {
			t.Errorf("reading as v2 without the webhook: got %v", err)
		}
	})
}

func TestCustomResourcesAreServedRightAfterARestart(t *testing.T) {
	dir := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		run := func(use func(kubernetes.Interface)) {
			c, err := cluster.Start(t.Context(), cluster.Options{DataDir: dir})
			must(t, err)
			use(kubernetes.NewForConfigOrDie(c.Config()))
			must(t, c.Close())
		}
		run(func(client kubernetes.Interface) {
			for _, create := range [][2]string{{crds, widgetDefinition(plainV1)}, {widgetsV1, widget("name: a", "")}} {
				must(t, client.CoreV1().RESTClient().Post().AbsPath(create[0]).SetHeader("Content-Type", runtime.ContentTypeYAML).
					Body([]byte(create[1])).Do(t.Context()).Error())
				synctest.Wait()
			}
		})
		run(func(kubernetes.Interface) {})
		run(func(client kubernetes.Interface) {
			for _, path := range []string{widgetsV1 + "a", "/apis/example.com/v1", "/openapi/v3/apis/example.com/v1"} {
				must(t, client.CoreV1().RESTClient().Get().AbsPath(path).SetHeader("Accept",
					runtime.ContentTypeJSON).Do(t.Context()).Error())
			}
		})
	})
}

func ownedBy(owner *unstructured.Unstructured) string {
	return fmt.Sprintf(`ownerReferences: [{apiVersion: %s, kind: %s, name: %s, uid: %q}]`,
		owner.GetAPIVersion(), owner.GetKind(), owner.GetName(), owner.GetUID())
}

const configMaps = "/api/v1/namespaces/default/configmaps/"

func TestCustomResourcesOwnAndAreOwned(t *testing.T) {
	control(t, func(t *testing.T, w world) {
		crd := w.define(plainV1)
		root := w.Create(`{apiVersion: v1, kind: ConfigMap, metadata: {name: root}}`)
		middle := w.Create(widget("name: middle, "+ownedBy(root), ""))
		w.Create(`{apiVersion: v1, kind: ConfigMap, metadata: {name: leaf, ` + ownedBy(middle) + `}}`)
		w.Create(`{apiVersion: v1, kind: ConfigMap, metadata: {name: of-the-definition, ` + ownedBy(crd) + `}}`)
		w.Settle()
		want(t, "the leaf exists under its owners", w.exists(configMaps+"leaf"), true)
		w.Delete(root)
		w.Settle()
		want(t, "the Widget exists", w.exists(widgetsV1+"middle"), false)
		want(t, "the leaf exists", w.exists(configMaps+"leaf"), false)
		w.Delete(crd)
		w.Settle()
		want(t, "the definition's dependent exists", w.exists(configMaps+"of-the-definition"), false)
	})
}

func TestCustomResourcesGoWithTheirNamespace(t *testing.T) {
	control(t, func(t *testing.T, w world) {
		w.define(plainV1)
		namespace := w.Create(`{apiVersion: v1, kind: Namespace, metadata: {name: demo}}`)
		w.Create(widget("name: a, namespace: demo", ""))
		w.Delete(namespace)
		w.Advance(10 * time.Second)
		want(t, "the namespace exists", w.exists("/api/v1/namespaces/demo"), false)
		want(t, "Widgets", w.field("/apis/example.com/v1/widgets", "items"), "[]")
	})
}

func TestOwnershipSurvivesANewPreferredVersion(t *testing.T) {
	control(t, func(t *testing.T, w world) {
		w.define(plainV1 + "," + strings.Replace(plainV2, "served: true", "served: false", 1))
		owner := w.Create(widget("name: a", ""))
		w.Create(`{apiVersion: v1, kind: ConfigMap, metadata: {name: leaf, ` + ownedBy(owner) + `}}`)
		w.patch(widgetCRD, types.JSONPatchType, `[{"op":"replace","path":"/spec/versions/1/served","value":true}]`)
		want(t, "discovery", w.discovered("example.com"), "v2 widgets v2.Widget, v1 widgets v1.Widget")
		w.patch(widgetCRD, types.JSONPatchType, `[{"op":"replace","path":"/spec/versions/0/served","value":false}]`)
		w.Advance(time.Minute)
		want(t, "the APIService of v1 exists", w.exists(apiServices+"v1.example.com"), false)
		want(t, "the leaf exists under its owner", w.exists(configMaps+"leaf"), true)
		owner.SetAPIVersion("example.com/v2")
		w.Delete(owner)
		w.Settle()
		want(t, "the leaf exists", w.exists(configMaps+"leaf"), false)
	})
}
