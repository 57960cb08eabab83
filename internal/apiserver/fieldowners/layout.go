package fieldowners

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/structured-merge-diff/v6/schema"
)

// A layout says of a Go type which of its parts can have an owner of their own.
type layout struct {
	form        form
	within      *layout     // of a pointer's target, a map's values or a list's items
	fields      []field     // of a record
	keys        []field     // that tell the items of a list apart; none for a set
	placeholder placeholder // the one that stands for the key, if any
}

type form uint8

const (
	whole form = iota // owned as one: a scalar, or what the schema calls atomic
	pointer
	record
	mapping
	keyedList
)

type field struct {
	*layout
	name      string
	index     []int
	omitsZero bool
}

func layoutOf(goType reflect.Type, types *schema.Schema, ref schema.TypeRef) *layout {
	atom, _ := types.Resolve(ref)
	switch kind := goType.Kind(); {
	case kind == reflect.Pointer:
		return &layout{form: pointer, within: layoutOf(goType.Elem(), types, ref)}
	case reflect.PointerTo(goType).Implements(reflect.TypeFor[json.Marshaler]()):
	case kind == reflect.Struct && atom.Map != nil && atom.Map.ElementRelationship != schema.Atomic:
		return &layout{form: record, fields: fieldsOf(goType, types, atom.Map)}
	case kind == reflect.Map && atom.Map != nil && atom.Map.ElementRelationship != schema.Atomic:
		return &layout{form: mapping, within: layoutOf(goType.Elem(), types, atom.Map.ElementType)}
	case kind == reflect.Slice && atom.List != nil && atom.List.ElementRelationship == schema.Associative:
		return listLayout(goType.Elem(), types, atom.List)
	}
	return &layout{form: whole}
}

func listLayout(item reflect.Type, types *schema.Schema, list *schema.List) *layout {
	l := &layout{form: keyedList, within: layoutOf(item, types, list.ElementType)}
	if atom, _ := types.Resolve(list.ElementType); len(list.Keys) > 0 {
		l.keys = slices.DeleteFunc(fieldsOf(item, types, atom.Map), func(f field) bool {
			return !slices.Contains(list.Keys, f.name)
		})
	}
	if len(list.Keys) == 1 {
		l.placeholder = placeholderFor(list.Keys[0])
	}
	return l
}

func fieldsOf(goType reflect.Type, types *schema.Schema, of *schema.Map) (fields []field) {
	for goField := range goType.Fields() {
		name, options, _ := strings.Cut(goField.Tag.Get("json"), ",")
		switch {
		case goField.Type == reflect.TypeFor[[]metav1.ManagedFieldsEntry](), goField.Type == reflect.TypeFor[metav1.TypeMeta]():
		case name == "":
			for _, inlined := range fieldsOf(goField.Type, types, of) {
				inlined.index = slices.Concat(goField.Index, inlined.index)
				fields = append(fields, inlined)
			}
		default:
			declared, _ := of.FindField(name)
			fields = append(fields, field{
				layoutOf(goField.Type, types, declared.Type), name, goField.Index, strings.Contains(options, "omitzero"),
			})
		}
	}
	return fields
}
