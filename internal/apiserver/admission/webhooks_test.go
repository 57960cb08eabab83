package admission_test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

type answerer func(*admissionv1.AdmissionRequest) admissionv1.AdmissionResponse

func (answer answerer) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	var review admissionv1.AdmissionReview
	if err := json.NewDecoder(req.Body).Decode(&review); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	response := answer(review.Request)
	response.UID = review.Request.UID
	review.Request, review.Response = nil, &response
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(review) // the server may have given up
}

func denying(reason string) answerer {
	return func(*admissionv1.AdmissionRequest) admissionv1.AdmissionResponse {
		return admissionv1.AdmissionResponse{Result: &metav1.Status{Message: reason}}
	}
}

func patched(patch string) admissionv1.AdmissionResponse {
	return admissionv1.AdmissionResponse{Allowed: true, Patch: []byte(patch), PatchType: ptr.To(admissionv1.PatchTypeJSONPatch)}
}

func creates(resource string) string {
	return fmt.Sprintf(`[{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [%s]}]`, resource)
}

func configuration(containerType, name, target string, caBundle []byte, fields string) string {
	return fmt.Sprintf(`{apiVersion: admissionregistration.k8s.io/v1, kind: %sWebhookConfiguration, metadata: {name: %s},
  webhooks: [{name: %[2]s.example.test, admissionReviewVersions: [v1], sideEffects: NoneOnDryRun, clientConfig: {%s, caBundle: %s}, %s}]}`,
		containerType, name, target, base64.StdEncoding.EncodeToString(caBundle), fields)
}

// webhook serves a webhook, and returns the manifest that configures it.
func webhook(c *cluster, containerType, name string, handler http.Handler, fields string) string {
	caBundle, _ := c.Serve(name+".test:443", handler)
	return configuration(containerType, name, fmt.Sprintf(`url: "https://%s.test"`, name), caBundle, fields)
}

func TestAWebhookIsInForceFromItsWriteToItsDeletion(t *testing.T) {
	run(t, func(t *testing.T, c *cluster) {
		manifest, start := webhook(c, "Validating", "guard", denying("not here"), "rules: "+creates("configmaps")), time.Now()
		for range 3 {
			guard := c.Create(manifest)
			wantRefused(t, c, configMap("generateName: a"), `admission webhook "guard.example.test" denied the request: not here`)
			clustertest.Edit(c, "guard", func(w *admissionregistrationv1.ValidatingWebhookConfiguration) {
				w.Webhooks[0].NamespaceSelector.MatchLabels = map[string]string{"guarded": "on"}
			})
			c.Create(configMap("generateName: a"))
			ns := c.Create(`{apiVersion: v1, kind: Namespace, metadata: {generateName: ns, labels: {guarded: "on"}}}`).GetName()
			wantRefused(t, c, configMap("name: a, namespace: "+ns), "not here")
			c.Delete(guard)
			c.Create(configMap("name: a, namespace: " + ns))
		}
		if waited := time.Since(start); waited > 0 {
			t.Errorf("requests waited for %v", waited)
		}
	})
}

func TestReinvocationShowsAnInjectedContainerToEarlierPlugins(t *testing.T) {
	count := answerer(func(r *admissionv1.AdmissionRequest) admissionv1.AdmissionResponse {
		var p corev1.Pod
		if err := json.Unmarshal(r.Object.Raw, &p); err != nil {
			t.Error(err)
		}
		return patched(fmt.Sprintf(`[{"op": "add", "path": "/metadata/labels", "value": {"containers": "%d"}}]`, len(p.Spec.Containers)))
	})
	inject := answerer(func(*admissionv1.AdmissionRequest) admissionv1.AdmissionResponse {
		return patched(`[{"op": "add", "path": "/spec/containers/-", "value": {"name": "sidecar", "image": "two"}}]`)
	})
	run(t, func(t *testing.T, c *cluster) {
		c.Create(webhook(c, "Mutating", "count", count, "reinvocationPolicy: IfNeeded, rules: "+creates("pods")))
		c.Create(webhook(c, "Mutating", "inject", inject, "rules: "+creates("pods")))
		p := createPod(c, "name: p", "", "")
		wantYAML(t, p.Labels, `{containers: "2"}`)
		if sidecar := p.Spec.Containers[1]; len(p.Spec.Volumes) != 1 || len(sidecar.VolumeMounts) != 1 || sidecar.ImagePullPolicy == "" {
			t.Errorf("the sidecar lacks its token or its defaults: %+v", p.Spec)
		}
	})
}

func TestWebhooksWarnAndHearOfDryRuns(t *testing.T) {
	run(t, func(t *testing.T, c *cluster) {
		var dry []bool
		c.Create(webhook(c, "Validating", "warn", answerer(func(r *admissionv1.AdmissionRequest) admissionv1.AdmissionResponse {
			dry = append(dry, *r.DryRun)
			return admissionv1.AdmissionResponse{Allowed: true, Warnings: []string{"mind " + r.Name}}
		}), `matchConditions: [{name: named, expression: "object.metadata.name != 'quiet'"}], rules: `+creates("configmaps")))
		_, err := c.Client.CoreV1().ConfigMaps("default").Create(t.Context(), parse[corev1.ConfigMap](t, configMap("name: a")), dryRun)
		must(t, err)
		wantYAML(t, warningsOf(t, c, "namespaces/default/configmaps", configMap("name: a")), "mind a")
		c.Create(configMap("name: quiet"))
		if !slices.Equal(dry, []bool{true, false}) {
			t.Errorf("the calls had dryRun %v", dry)
		}
	})
}

func TestFailurePolicies(t *testing.T) {
	run(t, func(t *testing.T, c *cluster) {
		caBundle, stop := c.Serve("slow.test:443", http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) {
			_ = json.NewDecoder(req.Body).Decode(&admissionv1.AdmissionReview{}) // only then does a server notice a hang-up
			<-req.Context().Done()
		}))
		c.Create(configuration("Mutating", "slow", `url: "https://slow.test"`,
			caBundle, "timeoutSeconds: 3, rules: "+creates("configmaps")))
		start := time.Now()
		wantRefused(t, c, configMap("name: a"), `failed calling webhook "slow.example.test"`)
		if waited := time.Since(start); waited != 3*time.Second {
			t.Errorf("the call ended after %v", waited)
		}
		stop()
		wantRefused(t, c, configMap("name: a"), "connection refused")
		clustertest.Edit(c, "slow", func(w *admissionregistrationv1.MutatingWebhookConfiguration) {
			w.Webhooks[0].FailurePolicy = ptr.To(admissionregistrationv1.Ignore)
		})
		c.Create(configMap("name: a"))
	})
}

func TestAWebhookBehindAService(t *testing.T) {
	run(t, func(t *testing.T, c *cluster) {
		caBundle, _ := c.Serve("192.0.2.7:9443", denying("reached"), "hook.default.svc")
		c.Create(configuration("Validating", "hook", "service: {namespace: default, name: hook}",
			caBundle, "rules: "+creates("configmaps")))
		c.Create(`{apiVersion: v1, kind: Service, metadata: {name: hook}, spec: {ports: [{port: 443}]}}`)
		wantRefused(t, c, configMap("name: a"), "no endpoints available")
		c.Create(`{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: hook, labels: {kubernetes.io/service-name: hook}},
  addressType: IPv4, ports: [{port: 9443}], endpoints: [{addresses: [192.0.2.7]}]}`)
		wantRefused(t, c, configMap("name: a"), "reached")
	})
}

func TestAWebhookGetsAnEquivalentVersionInItsOwn(t *testing.T) {
	run(t, func(t *testing.T, c *cluster) {
		c.Create(webhook(c, "Mutating", "old", answerer(func(*admissionv1.AdmissionRequest) admissionv1.AdmissionResponse {
			return patched(`[{"op": "replace", "path": "/spec/targetCPUUtilizationPercentage", "value": 42}]`)
		}), "rules: [{apiGroups: [autoscaling], apiVersions: [v1], operations: [CREATE], resources: [horizontalpodautoscalers]}]"))
		c.Create(`{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: a},
  spec: {maxReplicas: 2, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}}}`)
		stored, err := c.Client.AutoscalingV2().HorizontalPodAutoscalers("default").Get(t.Context(), "a", metav1.GetOptions{})
		must(t, err)
		wantYAML(t, stored.Spec.Metrics[0].Resource.Target.AverageUtilization, "42")
	})
}
