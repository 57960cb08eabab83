package unknownfields

import (
	"encoding/json"
	"reflect"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

// A fieldSet is a node of a FieldsV1. Its keys are "f:NAME" for fields and the entries of maps, "k:KEY" for the items
// of lists, and "." for the node itself.
type fieldSet map[string]fieldSet

// disown takes the dropped fields from their managers, who got them before admission. It changes no entry in place.
func (p *Pruner) disown(
	entries []metav1.ManagedFieldsEntry, t reflect.Type, dropped sets.Set[string],
) (left []metav1.ManagedFieldsEntry) {
	for _, entry := range entries {
		var owned fieldSet
		if entry.FieldsV1 != nil && json.Unmarshal(entry.FieldsV1.GetRawBytes(), &owned) == nil && p.remove(owned, t, dropped) {
			if len(owned) == 0 {
				continue
			}
			text, _ := json.Marshal(owned) // maps with strings as keys always encode
			entry.FieldsV1 = metav1.NewFieldsV1(string(text))
		}
		left = append(left, entry)
	}
	return left
}

// remove reports whether it has changed the set, which describes a value of type t.
func (p *Pruner) remove(owned fieldSet, t reflect.Type, dropped sets.Set[string]) (changed bool) {
	descend := func(key string, into reflect.Type) {
		if !p.remove(owned[key], into, dropped) {
			return
		}
		changed = true
		if _, itself := owned[key]["."]; len(owned[key]) == 0 {
			delete(owned, key)
		} else if itself && len(owned[key]) == 1 {
			owned[key] = fieldSet{}
		}
	}
	switch t.Kind() {
	case reflect.Pointer:
		return p.remove(owned, t.Elem(), dropped)
	case reflect.Slice, reflect.Map:
		for key := range owned {
			descend(key, t.Elem())
		}
	case reflect.Struct:
		for _, m := range p.membersOf(t) {
			switch _, isOwned := owned["f:"+m.name]; {
			case m.name == "":
				changed = p.remove(owned, t.Field(m.index).Type, dropped) || changed
			case isOwned && dropped.Has(m.unknown):
				delete(owned, "f:"+m.name)
				changed = true
			case isOwned:
				descend("f:"+m.name, t.Field(m.index).Type)
			}
		}
	}
	return changed
}
