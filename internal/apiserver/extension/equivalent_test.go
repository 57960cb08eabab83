package extension_test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// refuse denies everything, and says in which version it was shown the object.
func refuse(w http.ResponseWriter, req *http.Request) {
	var review admissionv1.AdmissionReview
	var shown metav1.TypeMeta
	if json.NewDecoder(req.Body).Decode(&review) != nil || json.Unmarshal(review.Request.Object.Raw, &shown) != nil {
		http.Error(w, "no review", http.StatusBadRequest)
		return
	}
	review.Response = &admissionv1.AdmissionResponse{
		UID: review.Request.UID, Result: &metav1.Status{Message: "shown as " + shown.APIVersion},
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(review)
}

func TestWebhookSeesEquivalentResourcesInItsOwnVersion(t *testing.T) {
	for _, tc := range []struct{ group, version, resource, sent string }{
		{"autoscaling", "v2", "horizontalpodautoscalers", `{apiVersion: autoscaling/v1, kind: HorizontalPodAutoscaler, metadata: {name: a},
  spec: {maxReplicas: 2, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: a}}}`},
		{"events.k8s.io", "v1", "events",
			`{apiVersion: v1, kind: Event, metadata: {name: a}, involvedObject: {kind: Pod, namespace: default, name: a}}`},
		{"example.com", "v2", "widgets", widget("name: a", "")},
	} {
		t.Run(tc.resource, func(t *testing.T) {
			serve(t, func(t *testing.T, w world) {
				w.define(plainV1 + "," + plainV2)
				ca, _ := w.Serve("hook.test:443", http.HandlerFunc(refuse))
				w.Create(fmt.Sprintf(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: a},
  webhooks: [{name: a.example.com, sideEffects: None, admissionReviewVersions: [v1], clientConfig: {url: "https://hook.test", caBundle: %s},
  rules: [{operations: [CREATE], apiGroups: [%s], apiVersions: [%s], resources: [%s]}]}]}`,
					base64.StdEncoding.EncodeToString(ca), tc.group, tc.version, tc.resource))
				w.Settle()
				if _, err := w.TryCreate(tc.sent); err == nil || !strings.Contains(err.Error(), "shown as "+tc.group+"/"+tc.version) {
					t.Errorf("got %v", err)
				}
			})
		})
	}
}
