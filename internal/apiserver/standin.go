package apiserver

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/util/webhook"
)

// stoodIn is the address of an admission webhook for which simulated Pods stand in. Nothing ever dials it.
const stoodIn = "simulated.invalid"

// IsStoodIn reports whether simulated Pods stand in for the webhook that a call is for.
func IsStoodIn(call *http.Request) bool { return call.URL.Host == stoodIn }

// admissionServices resolves the Services of admission webhooks. Those of conversion webhooks are never stood in for,
// because an object that is passed through unchanged would lose the fields that its new version lacks.
func (s *Server) admissionServices() webhook.ServiceResolver {
	return s.resolveLate(standInResolver{serviceResolver{s.storage, s.config.Nodes}})
}

type standInResolver struct{ serviceResolver }

func (r standInResolver) ResolveEndpoint(namespace, name string, port int32) (*url.URL, error) {
	endpoint, err := r.serviceResolver.ResolveEndpoint(namespace, name, port)
	if isStoodIn(err) {
		return &url.URL{Scheme: "https", Host: stoodIn}, nil
	}
	return endpoint, err
}

// standInWebhooks admits, with a warning, whatever is sent to a webhook that is stood in for. It is a transport so that
// the library still decides which requests a webhook matches.
type standInWebhooks struct{ network http.RoundTripper }

func (t standInWebhooks) WrappedRoundTripper() http.RoundTripper { return t.network }

func (t standInWebhooks) RoundTrip(call *http.Request) (*http.Response, error) {
	if !IsStoodIn(call) {
		return t.network.RoundTrip(call)
	}
	defer call.Body.Close()
	var review struct { // what all versions of AdmissionReview have in common
		metav1.TypeMeta
		Request struct{ UID types.UID }
	}
	if err := json.NewDecoder(call.Body).Decode(&review); err != nil {
		return nil, err
	}
	warning := fmt.Sprintf("not checked by the admission webhook at %s%s, which only simulated Pods serve",
		call.Host, call.URL.Path)
	answer, err := json.Marshal(admissionv1.AdmissionReview{TypeMeta: review.TypeMeta, Response: &admissionv1.AdmissionResponse{
		UID: review.Request.UID, Allowed: true, Warnings: []string{warning},
		AuditAnnotations: map[string]string{"simulated": "true"},
	}})
	if err != nil {
		return nil, err
	}
	return &http.Response{
		StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"application/json"}},
		Body: io.NopCloser(bytes.NewReader(answer)), Request: call,
	}, nil
}
