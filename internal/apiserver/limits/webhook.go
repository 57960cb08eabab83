package limits

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/api/quantity"
)

// WrapWebhook returns a transport for calling webhooks that checks the quantities in their patches.
func WrapWebhook(next http.RoundTripper, quantities *quantity.Checker) http.RoundTripper {
	return checkedWebhook{next, quantities}
}

// A checkedWebhook fails the call of a webhook whose patch would leave a huge quantity in the object. That may well be
// a user's text, such as an annotation that sizes a sidecar. The library decodes the result with a decoder of its own.
type checkedWebhook struct {
	next       http.RoundTripper
	quantities *quantity.Checker
}

func (t checkedWebhook) WrappedRoundTripper() http.RoundTripper { return t.next }

func (t checkedWebhook) RoundTrip(req *http.Request) (*http.Response, error) {
	response, err := t.next.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err != nil {
		return nil, err
	}
	if err := t.checkPatch(req, answer); err != nil {
		return nil, fmt.Errorf("the webhook's patch: %w", err)
	}
	response.Body = io.NopCloser(bytes.NewReader(answer))
	return response, nil
}

// checkPatch leaves an answer that makes no sense to the library.
func (t checkedWebhook) checkPatch(req *http.Request, answer []byte) error {
	var review struct { // what all versions of AdmissionReview have in common
		Request struct {
			Kind   metav1.GroupVersionKind
			Object json.RawMessage
		}
		Response struct{ Patch []byte }
	}
	if !bytes.Contains(answer, []byte("patch")) || json.Unmarshal(answer, &review) != nil || len(review.Response.Patch) == 0 {
		return nil
	}
	patch := review.Response.Patch
	body, err := req.GetBody()
	if err != nil {
		return err
	}
	sent, err := io.ReadAll(body)
	if err != nil || !quantity.MayBeIn(patch) && !quantity.MayBeIn(sent) {
		return err
	}
	if err := json.Unmarshal(sent, &review); err != nil {
		return err
	}
	operations, _ := jsonpatch.DecodePatch(patch)
	patched, _ := operations.Apply(review.Request.Object)
	return t.quantities.JSON(patched, review.Request.Kind.Kind)
}
