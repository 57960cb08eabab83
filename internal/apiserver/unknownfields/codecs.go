package unknownfields

import (
	"bytes"
	"io"
	"reflect"
	"regexp"

	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Codecs adds to a group version's codecs the two things that admission is too late or too early for, both in JSON.
// An unknown field may have a value of any type, and one that is a struct is not written while it is empty.
func (p *Pruner) Codecs(inner runtime.NegotiatedSerializer, version schema.GroupVersion) runtime.NegotiatedSerializer {
	if len(p.unknown) == 0 {
		return inner
	}
	return codecs{inner, p, version == storagev1.SchemeGroupVersion && p.unknown.Has("storage.CSINode.status")}
}

type codecs struct {
	runtime.NegotiatedSerializer
	pruner          *Pruner
	hidesNodeStatus bool
}

func (c codecs) DecoderToVersion(format runtime.Decoder, version runtime.GroupVersioner) runtime.Decoder {
	inner := c.NegotiatedSerializer.DecoderToVersion(format, version)
	info, _ := runtime.SerializerInfoForMediaType(c.SupportedMediaTypes(), runtime.ContentTypeJSON)
	if strict := format == runtime.Decoder(info.StrictSerializer); strict || format == runtime.Decoder(info.Serializer) {
		return decoder{inner, c.pruner, strict}
	}
	return inner
}

// A decoder tries a body that has failed once more, without the unknown fields that do not fit their later type.
// The result of a JSON patch can have those.
type decoder struct {
	inner  runtime.Decoder
	pruner *Pruner
	strict bool
}

func (d decoder) Decode(data []byte, defaults *schema.GroupVersionKind, into runtime.Object,
) (runtime.Object, *schema.GroupVersionKind, error) {
	obj, kind, err := d.inner.Decode(data, defaults, into)
	if err == nil || into == nil || runtime.IsStrictDecodingError(err) {
		return obj, kind, err
	}
	body := d.pruner.Read(data, reflect.TypeOf(into).Elem())
	if body == nil || len(body.misfits()) == 0 {
		return obj, kind, err
	}
	data, faults := body.Text, body.misfits()
	reflect.ValueOf(into).Elem().SetZero()
	obj, kind, err = d.inner.Decode(data, defaults, into)
	if more, isStrict := runtime.AsStrictDecodingError(err); isStrict {
		err = runtime.NewStrictDecodingError(append(faults, more.Errors()...))
	} else if err == nil && d.strict {
		err = runtime.NewStrictDecodingError(faults)
	}
	return obj, kind, err
}

func (c codecs) EncoderForVersion(format runtime.Encoder, version runtime.GroupVersioner) runtime.Encoder {
	inner := c.NegotiatedSerializer.EncoderForVersion(format, version)
	if c.hidesNodeStatus {
		return withoutNodeStatus{inner}
	}
	return inner
}

// withoutNodeStatus leaves out a CSINode's empty status. No other unknown field is a struct without a pointer.
type withoutNodeStatus struct{ runtime.Encoder }

// Neither can match within a string, where quotes are escaped.
var (
	nodeKind    = regexp.MustCompile(`^\{\s*"kind":\s*"CSINode(List)?"`)
	emptyStatus = regexp.MustCompile(`,\s*"status":\s*\{\}`)
)

func (e withoutNodeStatus) Encode(obj runtime.Object, w io.Writer) error {
	var encoded bytes.Buffer
	if err := e.Encoder.Encode(obj, &encoded); err != nil {
		return err
	}
	text := encoded.Bytes()
	if nodeKind.Match(text) {
		text = emptyStatus.ReplaceAll(text, nil)
	}
	_, err := w.Write(text)
	return err
}
