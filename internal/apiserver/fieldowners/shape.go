package fieldowners

import (
	"encoding/binary"
	"reflect"
	"slices"
	"strings"

	"github.com/setpoint/setpoint/internal/api/objectwalk"
)

// A shape encodes which parts a write adds, changes and removes, without their values. Two writes with the same effect
// on managedFields may have different shapes, but two with different effects never have the same.
type shape struct {
	text         []byte
	placeholders placeholders
	// irregular is set for a write that a shape cannot describe, such as one with a key twice in a list.
	irregular bool
}

// end closes a sequence. Each member of one begins with another number.
const end = 0

func (s *shape) number(n int) { s.text = binary.AppendUvarint(s.text, uint64(n)) }

func (s *shape) word(w string) {
	s.number(1 + len(w))
	s.text = append(s.text, w...)
}

func (s *shape) flag(set bool) {
	if set {
		s.text = append(s.text, 2)
	} else {
		s.text = append(s.text, 1)
	}
}

func isEmpty(v reflect.Value) bool {
	if kind := v.Kind(); kind == reflect.Slice || kind == reflect.Map {
		return v.Len() == 0
	}
	return v.IsZero()
}

// compare appends how two values differ, and reports whether they do. If not, it appends nothing.
func (s *shape) compare(l *layout, old, cur reflect.Value) (differ bool) {
	switch {
	case l.form == record:
		return s.compareFields(l, old, cur)
	case l.form == pointer && !old.IsNil() && !cur.IsNil() && old.UnsafePointer() != cur.UnsafePointer():
		mark := len(s.text)
		s.flag(true)
		return s.keepIf(s.compare(l.within, old.Elem(), cur.Elem()), mark)
	case objectwalk.Identical(old, cur):
		return false
	}
	s.flag(false)
	if l.form == whole || isEmpty(old) || isEmpty(cur) {
		s.flag(true)
		s.outline(l, old)
		s.outline(l, cur)
	} else {
		s.flag(false)
		s.compareMembers(l, s.members(l, old), s.members(l, cur))
	}
	return true
}

func (s *shape) keepIf(wanted bool, mark int) bool {
	if !wanted {
		s.text = s.text[:mark]
	}
	return wanted
}

func (s *shape) compareFields(l *layout, old, cur reflect.Value) (differ bool) {
	for i := range l.fields {
		f, mark := &l.fields[i], len(s.text)
		was, is := old.FieldByIndex(f.index), cur.FieldByIndex(f.index)
		s.number(1 + i)
		if s.keepIf(s.compare(f.layout, was, is), mark) {
			differ = true
			if f.omitsZero {
				s.flag(was.IsZero())
				s.flag(is.IsZero())
			}
		}
	}
	if differ {
		s.number(end)
	}
	return differ
}

// A member is an entry of a map, or an item of a list.
type member struct {
	key   string
	value reflect.Value
}

func byKey(a, b member) int { return strings.Compare(a.key, b.key) }

// members are sorted by key.
func (s *shape) members(l *layout, v reflect.Value) []member {
	members := make([]member, 0, v.Len())
	if l.form == mapping {
		for entry := v.MapRange(); entry.Next(); {
			members = append(members, member{entry.Key().String(), entry.Value()})
		}
	} else {
		for i := range v.Len() {
			members = append(members, member{s.keyOf(l, v.Index(i)), v.Index(i)})
		}
	}
	slices.SortFunc(members, byKey)
	for i := 1; i < len(members); i++ {
		s.irregular = s.irregular || members[i-1].key == members[i].key
	}
	return members
}

func (s *shape) keyOf(l *layout, item reflect.Value) string {
	switch len(l.keys) {
	case 0:
		return s.keyText(item)
	case 1:
		key := s.keyText(item.FieldByIndex(l.keys[0].index))
		if l.placeholder == noPlaceholder {
			return key
		}
		s.irregular = s.irregular || !s.placeholders.fill(l.placeholder, key)
		return "_"
	}
	var key shape
	for _, f := range l.keys {
		key.word(s.keyText(item.FieldByIndex(f.index)))
	}
	return string(key.text)
}

// keyText gives up on a key that is not set, for which the schema may have a default.
func (s *shape) keyText(key reflect.Value) string {
	key = reflect.Indirect(key)
	switch {
	case !key.IsValid() || key.IsZero():
	case key.Kind() == reflect.String:
		return key.String()
	case key.CanInt():
		return string(binary.AppendVarint(nil, key.Int()))
	}
	s.irregular = true
	return ""
}

func (s *shape) compareMembers(l *layout, old, cur []member) {
	const removed, added, changed = 1, 2, 3
	for _, m := range old {
		if _, kept := slices.BinarySearchFunc(cur, m, byKey); !kept {
			s.number(removed)
			s.word(m.key)
			s.outline(l.within, m.value)
		}
	}
	for _, m := range cur {
		mark := len(s.text)
		if i, existed := slices.BinarySearchFunc(old, m, byKey); existed {
			s.number(changed)
			s.word(m.key)
			s.keepIf(s.compare(l.within, old[i].value, m.value), mark)
		} else {
			s.number(added)
			s.word(m.key)
			s.outline(l.within, m.value)
		}
	}
	s.number(end)
}

// outline appends which parts a value has.
func (s *shape) outline(l *layout, v reflect.Value) {
	empty := isEmpty(v)
	s.flag(empty)
	switch {
	case empty || l.form == whole:
	case l.form == pointer:
		s.outline(l.within, v.Elem())
	case l.form == record:
		for i := range l.fields {
			s.outline(l.fields[i].layout, v.FieldByIndex(l.fields[i].index))
		}
	default:
		s.compareMembers(l, nil, s.members(l, v))
	}
}
