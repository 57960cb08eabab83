package unknownfields

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"reflect"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/setpoint/setpoint/internal/api/quantity"
)

// A mention is an unknown field in JSON.
type mention struct {
	field string
	path  *field.Path
	// zero says that the decoded object does not show it, and misfit that its value does not suit its later type.
	zero, misfit bool
}

func unknownField(at *field.Path) error { return fmt.Errorf("unknown field %q", at) }

// A Body is an object or a merge patch in JSON, with the unknown fields that it names.
type Body struct {
	// Text lacks the misfits, so that it can be decoded.
	Text     []byte
	mentions []mention
}

// Covers reports whether an object of this type can have unknown fields.
func (p *Pruner) Covers(t reflect.Type) bool { return len(p.unknown) > 0 && len(p.membersOf(t)) > 0 }

// Read returns nil if the text names no unknown field. It leaves whatever else is wrong with it to the decoder.
func (p *Pruner) Read(text []byte, t reflect.Type) *Body {
	var tree any
	parser := json.NewDecoder(bytes.NewReader(text))
	parser.UseNumber()
	if parser.Decode(&tree) != nil || len(bytes.TrimSpace(text[parser.InputOffset():])) > 0 ||
		quantity.CheckJSON(text, t) != nil { // too costly to try field by field
		return nil
	}
	body := &Body{Text: text}
	p.search(tree, t, nil, body)
	if len(body.mentions) == 0 {
		return nil
	}
	if len(body.misfits()) > 0 {
		body.Text, _ = json.Marshal(tree) // it has just been decoded
	}
	return body
}

// search adds the mentions below a node to the body, and removes the misfits from the node.
func (p *Pruner) search(node any, t reflect.Type, at *field.Path, body *Body) {
	items, _ := node.([]any)
	entries, _ := node.(map[string]any)
	switch t.Kind() {
	case reflect.Pointer:
		p.search(node, t.Elem(), at, body)
	case reflect.Slice:
		for i, item := range items {
			p.search(item, t.Elem(), at.Index(i), body)
		}
	case reflect.Map:
		for key, entry := range entries {
			p.search(entry, t.Elem(), at.Child(key), body)
		}
	case reflect.Struct:
		for _, m := range p.membersOf(t) {
			switch value, goType := entries[m.name], t.Field(m.index).Type; {
			case m.name == "":
				p.search(node, goType, at, body)
			case value == nil:
			case m.unknown == "":
				p.search(value, goType, at.Child(m.name), body)
			default:
				text, _ := json.Marshal(value) // it has just been decoded
				decoded := reflect.New(goType)
				misfit := json.Unmarshal(text, decoded.Interface()) != nil
				if misfit {
					delete(entries, m.name)
				}
				body.mentions = append(body.mentions, mention{m.unknown, at.Child(m.name), decoded.Elem().IsZero(), misfit})
			}
		}
	}
}

func (b *Body) misfits() (faults []error) {
	for _, m := range b.mentions {
		if m.misfit {
			faults = append(faults, unknownField(m.path))
		}
	}
	return faults
}

// Report warns of all the fields or refuses them, for a request that will not reach admission.
func (b *Body) Report(ctx context.Context, kind schema.GroupVersionKind, fieldValidation string) error {
	var faults []error
	for _, m := range b.mentions {
		faults = append(faults, unknownField(m.path))
	}
	return report(ctx, kind, fieldValidation, faults)
}

type bodyKey struct{}

// WithBody tells admission of the fields that the decoded object will not show.
func WithBody(ctx context.Context, body *Body) context.Context {
	return context.WithValue(ctx, bodyKey{}, body)
}

func mentionsIn(ctx context.Context) []mention {
	if body, ok := ctx.Value(bodyKey{}).(*Body); ok {
		return body.mentions
	}
	return nil
}
