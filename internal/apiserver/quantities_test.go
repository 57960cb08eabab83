package apiserver_test

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

// huge is beyond the limit, and yet quick to parse: if a check misses it, a test fails and does not hang.
const huge = "1e-999"

func wantRefused(t *testing.T, name string, got rawAnswer, cause string) {
	t.Helper()
	if got.code < http.StatusBadRequest || !strings.Contains(got.body, cause) {
		t.Errorf("%s: got %d, want a refusal with %q: %.300s", name, got.code, cause, got.body)
	}
}

func sendText(t *testing.T, c *clustertest.Cluster, method, path, contentType, body string) rawAnswer {
	return sendRaw(t, c, method, path, contentType, strings.NewReader(body), len(body))
}

func TestAHugeQuantityIsRefusedHoweverItIsSent(t *testing.T) {
	const (
		deployments = "/apis/apps/v1/namespaces/default/deployments"
		patched     = deployments + "/web?fieldManager=test"
		overhead    = `"spec":{"template":{"spec":{"overhead":{"cpu":VALUE}}}}`
		whole       = `{"apiVersion":"apps/v1","kind":"Deployment","metadata":{"name":"web"},` + overhead + `}`
		inYAML      = "apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: web, annotations: {a: &a VALUE}}\n" +
			"spec: {template: {spec: {overhead: {cpu: *a}}}}"
		added = `[{"op":"add","path":"/spec/template/spec/overhead","value":{}},{"op":"add","path":"/x","value":VALUE},`
		to    = `"from":"/x","path":"/spec/template/spec/overhead/cpu"}]`
	)
	ways := map[string]struct{ method, path, contentType, body string }{
		"create":                {"POST", deployments, "application/json", whole},
		"update":                {"PUT", deployments + "/web", "application/json", whole},
		"status":                {"PUT", deployments + "/web/status", "application/json", whole},
		"no content type":       {"POST", deployments, "", whole},
		"a misleading type":     {"POST", deployments, "application/json; a=protobuf", whole},
		"as another kind":       {"POST", inDefault + "/configmaps", "application/json", whole},
		"without its kind":      {"POST", deployments, "application/json", "{" + overhead + "}"},
		"under a repeated key":  {"POST", deployments, "application/json", "{" + overhead + `,"spec":{}}`},
		"YAML":                  {"POST", deployments, "application/yaml", inYAML},
		"apply":                 {"PATCH", patched, "application/apply-patch+yaml", whole},
		"apply in YAML":         {"PATCH", patched, "application/apply-patch+yaml;protobuf", inYAML},
		"merge patch":           {"PATCH", patched, "application/merge-patch+json", "{" + overhead + "}"},
		"strategic merge patch": {"PATCH", patched, "application/strategic-merge-patch+json", "{" + overhead + "}"},
		"after another error": {"PATCH", patched, "application/strategic-merge-patch+json",
			`{"status":{"conditions":[{"lastUpdateTime":"never"}]},` + overhead + "}"},
		"JSON patch, copy": {"PATCH", patched, "application/json-patch+json", added + `{"op":"copy",` + to},
		"JSON patch, move": {"PATCH", patched, "application/json-patch+json", added + `{"op":"move",` + to},
	}
	spellings := []string{
		`"` + huge + `"`, `"-1.5E+999"`, `"e999"`, `" 1e-999 "`, "\"\u00a01e-999\"", `"1e-0000000999"`, `"1\u0065-9\u00399"`,
		`"\u00201e-999"`, `"` + strings.Repeat("7", 401) + `"`, `"0.` + strings.Repeat("0", 400) + `1"`,
	}
	serve(t, func(t *testing.T, c *clustertest.Cluster) {
		c.Create(web)
		revision := c.Revision()
		for name, way := range ways {
			for _, spelling := range spellings {
				got := sendText(t, c, way.method, way.path, way.contentType, strings.Replace(way.body, "VALUE", spelling, 1))
				wantRefused(t, name+" of "+spelling, got, "out of range")
			}
		}

		sent := clustertest.Get[*appsv1.Deployment](c, "web")
		sent.APIVersion, sent.Kind = "apps/v1", "Deployment"
		sent.Spec.Template.Spec.Overhead = corev1.ResourceList{"cpu": resource.MustParse("123457")}
		encoded, err := runtime.Encode(protobuf.NewSerializer(scheme.Scheme, scheme.Scheme), sent)
		must(t, err)
		body := string(bytes.Replace(encoded, []byte("123457"), []byte(huge), 1))
		for _, path := range []string{deployments + "/web", deployments + "/web?dryRun=All", inDefault + "/configmaps/web"} {
			wantRefused(t, "protobuf to "+path, sendText(t, c, "PUT", path, runtime.ContentTypeProtobuf, body), "out of range")
		}
		if c.Revision() != revision {
			t.Error("something was stored")
		}
	})
}

func TestAHugeQuantityIsRefusedInText(t *testing.T) {
	const (
		// %s is the rest of the container.
		pod      = `{"metadata":{"name":"p","annotations":{"size":%q}},"spec":{"containers":[{"name":"c","image":"i"%s}]}}`
		policies = "apiVersion: admissionregistration.k8s.io/v1, metadata: {name: a}"
		rules    = "[{apiGroups: [''], apiVersions: [v1], operations: [CREATE], resources: [pods]}]"
		hook     = "name: a.example.com, admissionReviewVersions: [v1], sideEffects: None, rules: " + rules +
			", clientConfig: {url: 'https://webhook.test:443', caBundle: CA}"
		policy = "matchConstraints: {resourceRules: " + rules + "}"
		size   = "object.metadata.annotations.size"
	)
	mutation := func(how string) []string {
		return []string{
			"{" + policies + ", kind: MutatingAdmissionPolicy, spec: {" + policy +
				", reinvocationPolicy: Never, mutations: [" + how + "]}}",
			"{" + policies + ", kind: MutatingAdmissionPolicyBinding, spec: {policyName: a}}",
		}
	}
	// Each of these takes a Pod's annotation for a quantity.
	for name, manifests := range map[string][]string{
		"a webhook's patch": {"{" + policies + ", kind: MutatingWebhookConfiguration, webhooks: [{" + hook + "}]}"},
		"a webhook's condition": {"{" + policies + ", kind: ValidatingWebhookConfiguration, webhooks: [{" + hook +
			", matchConditions: [{name: a, expression: 'sign(quantity(" + size + ")) < 0'}]}]}"},
		"a policy's rule": {
			"{" + policies + ", kind: ValidatingAdmissionPolicy, spec: {" + policy +
				", validations: [{expression: 'sign(quantity(" + size + ")) > 0'}]}}",
			"{" + policies + ", kind: ValidatingAdmissionPolicyBinding, spec: {policyName: a, validationActions: [Deny]}}",
		},
		"a policy's JSON patch": mutation(`{patchType: JSONPatch, jsonPatch: {expression:
			'[JSONPatch{op: "add", path: "/spec/containers/0/resources", value: {"limits": {"memory": ` + size + `}}}]'}}`),
		"a policy's apply": mutation(`{patchType: ApplyConfiguration, applyConfiguration: {expression: 'Object{spec: Object.spec{containers:
			[Object.spec.containers{name: "c", resources: Object.spec.containers.resources{limits: {"memory": ` + size + `}}}]}}'}}`),
	} {
		t.Run(name, func(t *testing.T) {
			serve(t, func(t *testing.T, c *clustertest.Cluster) {
				c.Create(`{apiVersion: v1, kind: ServiceAccount, metadata: {name: default}}`)
				authority, _ := c.Serve("webhook.test:443", http.HandlerFunc(copySizeToLimit))
				for _, manifest := range manifests {
					c.Create(strings.Replace(manifest, "CA}", base64.StdEncoding.EncodeToString(authority)+"}", 1))
				}
				wantRefused(t, huge, sendText(t, c, "POST", inDefault+"/pods", "", fmt.Sprintf(pod, huge, "")), "out of range")
				if got := sendText(t, c, "POST", inDefault+"/pods", "", fmt.Sprintf(pod, "1Gi", "")); got.code != http.StatusCreated {
					t.Fatalf("1Gi: got %d: %s", got.code, got.body)
				}
				limits := clustertest.Get[*corev1.Pod](c, "p").Spec.Containers[0].Resources.Limits
				if patches := strings.HasSuffix(name, "patch") ||
					strings.HasSuffix(name, "apply"); patches && limits.Memory().String() != "1Gi" {
					t.Errorf("the limits are %v", limits)
				}
			})
		})
	}

	serve(t, func(t *testing.T, c *clustertest.Cluster) {
		c.Create(`{apiVersion: v1, kind: ServiceAccount, metadata: {name: default}}`)
		pages := `,"resources":{"limits":{"memory":"1Gi","hugepages-` + huge + `":"1"}}`
		wantRefused(t, "the name of a resource",
			sendText(t, c, "POST", inDefault+"/pods", "", fmt.Sprintf(pod, "", pages)), "whole number of pages")

		const crd = `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: things.example.com},
		  spec: {group: example.com, scope: Cluster, names: {plural: things, kind: Thing}, versions: [{name: v1, served: true, storage: true,
		    schema: {openAPIV3Schema: {type: object, properties: {size: {type: string, maxLength: 20, default: %q,
		      x-kubernetes-validations: [{rule: isQuantity(self), message: no quantity}]}}}}}]}}`
		if _, err := c.TryCreate(fmt.Sprintf(crd, huge)); err == nil || !strings.Contains(err.Error(), "no quantity") {
			t.Errorf("a CRD's default: got %v", err)
		}
		c.Create(fmt.Sprintf(crd, "1Gi"))
		c.Settle()
		thing := `{"apiVersion":"example.com/v1","kind":"Thing","metadata":{"name":"a"},"size":"` + huge + `"}`
		wantRefused(t, "a CRD's rule", sendText(t, c, "POST", "/apis/example.com/v1/things", "", thing), "no quantity")

		metrics := strconv.Quote(`[{"type":"Pods","pods":{"metricName":"a","TargetAverageValue":"` + huge + `"}}]`)
		c.Create(`{apiVersion: autoscaling/v1, kind: HorizontalPodAutoscaler, spec: {maxReplicas: 1, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: a}},
		  metadata: {name: a, annotations: {autoscaling.alpha.kubernetes.io/metrics: ` + metrics + `}}}`)
		if got := clustertest.Get[*autoscalingv2.HorizontalPodAutoscaler](c, "a").Spec.Metrics; len(got) > 0 && got[0].Pods != nil {
			t.Errorf("an autoscaler's annotation was parsed: %v", got)
		}
	})
}

func copySizeToLimit(w http.ResponseWriter, req *http.Request) {
	var review admissionv1.AdmissionReview
	if err := json.NewDecoder(req.Body).Decode(&review); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	review.Response = &admissionv1.AdmissionResponse{
		UID: review.Request.UID, Allowed: true, PatchType: new(admissionv1.PatchTypeJSONPatch),
		Patch: []byte(`[{"op":"add","path":"/spec/containers/0/resources","value":{"limits":{}}},
			{"op":"copy","from":"/metadata/annotations/size","path":"/spec/containers/0/resources/limits/memory"}]`),
	}
	review.Request = nil
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(review)
}
