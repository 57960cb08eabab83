package limits

import (
	"reflect"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"sigs.k8s.io/yaml"

	"github.com/setpoint/setpoint/internal/api/quantity"
)

// Codecs returns codecs whose decoders check quantities, owner references, and the sizes of maps and lists.
func Codecs(codecs serializer.CodecFactory, quantities *quantity.Checker) runtime.NegotiatedSerializer {
	return checkedCodecs{codecs, quantities}
}

// ProtobufDecoder returns a decoder with the checks of [Codecs] that neither converts nor defaults.
func ProtobufDecoder(scheme *runtime.Scheme, quantities *quantity.Checker) runtime.Decoder {
	return &checkedDecoder{protobuf.NewSerializer(scheme, scheme), quantities, runtime.ContentTypeProtobuf}
}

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
