package apiserver

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"reflect"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apiserver/pkg/admission"
	"sigs.k8s.io/yaml"

	"github.com/setpoint/setpoint/internal/api/quantity"
	"github.com/setpoint/setpoint/internal/api/quantity/quantitycel"
)

// checkedCodecs make decoders that refuse what would be too costly to parse or to handle. The library's handlers decode
// the bodies of creates and updates with them, and the results of JSON patches and merge patches.
type checkedCodecs struct {
	serializer.CodecFactory
	quantities *quantity.Checker
}

func (c checkedCodecs) DecoderToVersion(decoder runtime.Decoder, version runtime.GroupVersioner) runtime.Decoder {
	checked := &checkedDecoder{Decoder: c.CodecFactory.DecoderToVersion(decoder, version), quantities: c.quantities}
	for _, info := range c.SupportedMediaTypes() {
		if decoder == runtime.Decoder(info.Serializer) || decoder == runtime.Decoder(info.StrictSerializer) {
			checked.mediaType = info.MediaType
		}
	}
	return checked
}

type checkedDecoder struct {
	runtime.Decoder
	quantities *quantity.Checker
	mediaType  string
}

func (d *checkedDecoder) Decode(data []byte, defaults *schema.GroupVersionKind, into runtime.Object,
) (runtime.Object, *schema.GroupVersionKind, error) {
	if err := d.checkQuantities(data, kindOf(into)); err != nil {
		return nil, nil, err
	}
	obj, kind, err := d.Decoder.Decode(data, defaults, into)
	if decoded, ok := obj.(metav1.Object); ok { // which a strict decoder returns beside its error
		if err := checkOwners(decoded.GetOwnerReferences()); err != nil {
			return nil, kind, err
		}
	}
	if mayBeTooWide(data) {
		if err := checkWidth(reflect.ValueOf(obj), true); err != nil {
			return nil, kind, err
		}
	}
	return obj, kind, err
}

func (d *checkedDecoder) checkQuantities(data []byte, expectedKind string) error {
	switch d.mediaType {
	case runtime.ContentTypeProtobuf:
		return d.quantities.Protobuf(data, expectedKind)
	case runtime.ContentTypeYAML:
		data, _ = yaml.YAMLToJSON(data) // the decoder reports what is wrong with it
	}
	return d.quantities.JSON(data, expectedKind)
}

// kindOf relies on the scheme, which names each kind after its Go type.
func kindOf(obj runtime.Object) string {
	if obj == nil {
		return ""
	}
	return reflect.TypeOf(obj).Elem().Name()
}

// definitionRuleLimit comes before the validation of a CRD, which runs the CRD's rules on its defaults.
type definitionRuleLimit struct{}

func (definitionRuleLimit) Handles(admission.Operation) bool { return true }

func (definitionRuleLimit) Admit(_ context.Context, request admission.Attributes, _ admission.ObjectInterfaces) error {
	if request.GetResource().Group == apiextensions.GroupName {
		quantitycel.Limit()
	}
	return nil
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
