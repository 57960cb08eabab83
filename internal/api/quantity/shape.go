package quantity

import (
	"cmp"
	"reflect"
	"strconv"
	"strings"
	"sync"

	"google.golang.org/protobuf/encoding/protowire"
	"k8s.io/apimachinery/pkg/api/resource"
)

// A shape says where the quantities of a Go type are. It is nil for a type that has none.
// A pointer or a slice has the shape of its element.
type shape struct {
	isQuantity bool
	fields     []field // of a struct
	values     *shape  // of a map
}

type field struct {
	name   string // in JSON; empty if the field is inlined
	number protowire.Number
	*shape
}

var shapes sync.Map // from reflect.Type to *shape

func shapeOf(t reflect.Type) *shape {
	known, found := shapes.Load(t)
	if !found {
		known, _ = shapes.LoadOrStore(t, newShape(t, map[reflect.Type]*shape{}))
	}
	return known.(*shape)
}

// newShape notes each shape in made before it descends, since a type can contain itself.
func newShape(t reflect.Type, made map[reflect.Type]*shape) *shape {
	if s, found := made[t]; found || !hasQuantity(t, map[reflect.Type]bool{}) {
		return s
	}
	if t.Kind() != reflect.Struct && t.Kind() != reflect.Map {
		return newShape(t.Elem(), made)
	}
	s := &shape{isQuantity: t == reflect.TypeFor[resource.Quantity]()}
	made[t] = s
	if t.Kind() == reflect.Map {
		s.values = newShape(t.Elem(), made)
		return s
	}
	for f := range t.Fields() {
		if inner := newShape(f.Type, made); inner != nil {
			s.fields = append(s.fields, field{jsonName(f), protobufNumber(f), inner})
		}
	}
	return s
}

func hasQuantity(t reflect.Type, seen map[reflect.Type]bool) bool {
	if t == reflect.TypeFor[resource.Quantity]() {
		return true
	}
	if seen[t] {
		return false
	}
	seen[t] = true
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		return hasQuantity(t.Elem(), seen)
	case reflect.Struct:
		for f := range t.Fields() {
			if hasQuantity(f.Type, seen) {
				return true
			}
		}
	}
	return false
}

func jsonName(f reflect.StructField) string {
	name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
	if f.Anonymous {
		return name
	}
	return cmp.Or(name, f.Name)
}

// protobufNumber reads a tag such as "bytes,2,opt,name=spec". It is 0 for a field without one.
func protobufNumber(f reflect.StructField) protowire.Number {
	_, rest, _ := strings.Cut(f.Tag.Get("protobuf"), ",")
	text, _, _ := strings.Cut(rest, ",")
	number, _ := strconv.Atoi(text)
	return protowire.Number(number)
}

// child returns the shape under a key of a JSON object. It ignores case, as some decoders do.
func (s *shape) child(key string) *shape {
	for _, f := range s.fields {
		if f.name == "" {
			if inlined := f.child(key); inlined != nil {
				return inlined
			}
		} else if strings.EqualFold(f.name, key) {
			return f.shape
		}
	}
	return s.values
}
