package unknownfields

import (
	"path"
	"reflect"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/setpoint/setpoint/internal/api/features"
)

// A Pruner finds the unknown fields in the Go types of k8s.io/api. It is safe for concurrent use.
type Pruner struct {
	unknown sets.Set[string]
	// members has a []member for each struct type.
	members sync.Map
}

// New returns the Pruner of a version.
func New(set features.Set) *Pruner { return &Pruner{unknown: sets.New(set.UnknownFields()...)} }

// A member is a field of a struct that is unknown, or can hold one that is.
type member struct {
	index int
	name  string // in JSON, or "" for a struct that is inline
	// unknown is the field's name in the table of features, or "" if the version knows it.
	unknown string
}

// structIn looks through pointers, lists and maps.
func structIn(t reflect.Type) reflect.Type {
	for t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice || t.Kind() == reflect.Map {
		t = t.Elem()
	}
	return t
}

// membersOf relies on there being no recursive type in k8s.io/api.
func (p *Pruner) membersOf(t reflect.Type) (members []member) {
	groupVersion, builtIn := strings.CutPrefix(t.PkgPath(), "k8s.io/api/")
	if !builtIn || t.Kind() != reflect.Struct {
		return nil
	}
	if known, found := p.members.Load(t); found {
		return known.([]member)
	}
	for i := range t.NumField() {
		name, _, _ := strings.Cut(t.Field(i).Tag.Get("json"), ",")
		if full := path.Dir(groupVersion) + "." + t.Name() + "." + name; p.unknown.Has(full) {
			members = append(members, member{i, name, full})
		} else if len(p.membersOf(structIn(t.Field(i).Type))) > 0 {
			members = append(members, member{i, name, ""})
		}
	}
	p.members.Store(t, members)
	return members
}

// A place is an unknown field that has a value.
type place struct {
	field string
	path  *field.Path
	clear func()
}

func (p *Pruner) find(obj runtime.Object) (found []place) {
	if obj != nil {
		p.walk(reflect.ValueOf(obj), nil, func(at place) { found = append(found, at) })
	}
	return found
}

func (p *Pruner) walk(v reflect.Value, at *field.Path, visit func(place)) {
	switch v.Kind() {
	case reflect.Pointer:
		p.walk(v.Elem(), at, visit)
	case reflect.Slice:
		for i := range v.Len() {
			p.walk(v.Index(i), at.Index(i), visit)
		}
	case reflect.Map:
		for key, value := range v.Seq2() {
			entry := reflect.New(value.Type()).Elem() // the map's own cannot be changed in place
			entry.Set(value)
			p.walk(entry, at.Child(key.String()), func(inner place) {
				visit(place{inner.field, inner.path, func() { inner.clear(); v.SetMapIndex(key, entry) }})
			})
		}
	case reflect.Struct:
		for _, m := range p.membersOf(v.Type()) {
			switch value := v.Field(m.index); {
			case value.IsZero():
			case m.unknown != "":
				visit(place{m.unknown, at.Child(m.name), value.SetZero})
			case m.name == "":
				p.walk(value, at, visit)
			default:
				p.walk(value, at.Child(m.name), visit)
			}
		}
	}
}
