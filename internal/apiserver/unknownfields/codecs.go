package unknownfields

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"reflect"
	"regexp"

	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/setpoint/setpoint/internal/api/quantity"
)

// Codecs adds to a group version's codecs the two things that admission is too late or too early for, both in JSON.
// An unknown field may have a value of any type, and one that is a struct is not written while it is empty.
func (p *Pruner) Codecs(
	inner runtime.NegotiatedSerializer, version schema.GroupVersion, quantities *quantity.Checker,
) runtime.NegotiatedSerializer {
	if len(p.unknown) == 0 {
		return inner
	}
	return codecs{inner, p, quantities, version == storagev1.SchemeGroupVersion && p.unknown.Has("storage.CSINode.status")}
}

type codecs struct {
	runtime.NegotiatedSerializer
	pruner          *Pruner
	quantities      *quantity.Checker
	hidesNodeStatus bool
}

func (c codecs) DecoderToVersion(format runtime.Decoder, version runtime.GroupVersioner) runtime.Decoder {
	inner := c.NegotiatedSerializer.DecoderToVersion(format, version)
	info, _ := runtime.SerializerInfoForMediaType(c.SupportedMediaTypes(), runtime.ContentTypeJSON)
	if strict := format == runtime.Decoder(info.StrictSerializer); strict || format == runtime.Decoder(info.Serializer) {
		return decoder{inner, c, strict}
	}
	return inner
}

// A decoder tries a body that has failed once more, without the unknown fields that do not fit their later type.
type decoder struct {
	inner  runtime.Decoder
	codecs codecs
	strict bool
}

func (d decoder) Decode(data []byte, defaults *schema.GroupVersionKind, into runtime.Object,
) (runtime.Object, *schema.GroupVersionKind, error) {
	obj, kind, err := d.inner.Decode(data, defaults, into)
	if err == nil || into == nil || runtime.IsStrictDecodingError(err) {
		return obj, kind, err
	}
	goType := reflect.TypeOf(into).Elem()
	if !json.Valid(data) || d.codecs.quantities.JSON(data, goType.Name()) != nil { // too costly to try field by field
		return obj, kind, err
	}
	var faults []error
	data = d.codecs.pruner.withoutMisfits(data, goType, nil, &faults)
	if len(faults) == 0 {
		return obj, kind, err
	}
	reflect.ValueOf(into).Elem().SetZero()
	obj, kind, err = d.inner.Decode(data, defaults, into)
	if more, isStrict := runtime.AsStrictDecodingError(err); isStrict {
		err = runtime.NewStrictDecodingError(append(faults, more.Errors()...))
	} else if err == nil && d.strict {
		err = runtime.NewStrictDecodingError(faults)
	}
	return obj, kind, err
}

// withoutMisfits leaves whatever else is wrong with the text to the decoder.
func (p *Pruner) withoutMisfits(text json.RawMessage, t reflect.Type, at *field.Path, faults *[]error) json.RawMessage {
	var items []json.RawMessage
	var entries map[string]json.RawMessage
	switch {
	case t.Kind() == reflect.Pointer:
		return p.withoutMisfits(text, t.Elem(), at, faults)
	case t.Kind() == reflect.Slice && json.Unmarshal(text, &items) == nil:
		for i, item := range items {
			items[i] = p.withoutMisfits(item, t.Elem(), at.Index(i), faults)
		}
		text, _ = json.Marshal(items) // it has just been decoded
	case t.Kind() == reflect.Map && json.Unmarshal(text, &entries) == nil:
		for key, entry := range entries {
			entries[key] = p.withoutMisfits(entry, t.Elem(), at.Child(key), faults)
		}
		text, _ = json.Marshal(entries)
	case t.Kind() == reflect.Struct && json.Unmarshal(text, &entries) == nil:
		p.removeMisfits(entries, t, at, faults)
		text, _ = json.Marshal(entries)
	}
	return text
}

func (p *Pruner) removeMisfits(entries map[string]json.RawMessage, t reflect.Type, at *field.Path, faults *[]error) {
	for _, m := range p.membersOf(t) {
		switch value, goType := entries[m.name], t.Field(m.index).Type; {
		case m.name == "":
			p.removeMisfits(entries, structIn(goType), at, faults)
		case value == nil:
		case m.unknown == "":
			entries[m.name] = p.withoutMisfits(value, goType, at.Child(m.name), faults)
		case json.Unmarshal(value, reflect.New(goType).Interface()) != nil:
			delete(entries, m.name)
			*faults = append(*faults, fmt.Errorf("unknown field %q", at.Child(m.name)))
		}
	}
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
