// Package fieldowners decides who owns which fields after a write that is no server-side apply.
//
// The library's field manager gives every answer. But an answer depends only on which fields change and
// on who owned which before, and the writes of controllers come in few such shapes. So each is asked once.
package fieldowners

import (
	"bytes"
	"cmp"
	"reflect"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
	"sigs.k8s.io/structured-merge-diff/v6/typed"

	"github.com/setpoint/setpoint/internal/api/objectwalk"
)

const (
	// rememberedBytes bounds the shapes of one route. Beyond it all are forgotten, and the common ones soon return.
	rememberedBytes = 2 << 20
	// mostEntries is below the number at which the library merges entries, which goes by their times.
	mostEntries = 8
)

// An Object is a built-in object in its settled form: see structure.Settle.
type Object interface {
	metav1.Object
	runtime.Object
}

// A Route is where writes arrive.
type Route struct {
	Kind        schema.GroupVersionKind
	Subresource string
	// Ignored are the fields that a write there cannot change.
	Ignored map[fieldpath.APIVersion]*fieldpath.Set
}

// A Tracker keeps the managedFields for one Route.
type Tracker struct {
	library *managedfields.FieldManager
	route   Route
	version string
	layout  *layout
	empty   Object
	shapes  sync.Pool

	mu      sync.RWMutex
	answers map[string][]entry // by shape
	bytes   int
}

// An entry is one of the managedFields that a shape leads to.
type entry struct {
	metav1.ManagedFieldsEntry // without a time, and with blanks in its fields
	// from is the position of the same manager's entry before the write, or -1.
	from                   int
	keepsTime, keepsFields bool
}

// NewTracker takes a scheme in which the kind is its own hub version.
func NewTracker(scheme *runtime.Scheme, models managedfields.TypeConverter, route Route) (*Tracker, error) {
	hub := schema.GroupVersion{Group: route.Kind.Group, Version: runtime.APIVersionInternal}
	library, err := managedfields.NewDefaultFieldManager(models, runtime.UnsafeObjectConvertor(scheme), scheme, scheme,
		route.Kind, hub, route.Subresource, fieldpath.NewExcludeFilterSetMap(route.Ignored))
	if err != nil {
		return nil, err
	}
	empty, err := scheme.New(route.Kind)
	if err != nil {
		return nil, err
	}
	stamped := empty.DeepCopyObject()
	stamped.GetObjectKind().SetGroupVersionKind(route.Kind)
	sample, err := models.ObjectToTyped(stamped, typed.AllowDuplicates)
	if err != nil {
		return nil, err
	}
	return &Tracker{
		library: library, route: route, version: route.Kind.GroupVersion().String(), empty: empty.(Object),
		layout: layoutOf(reflect.TypeOf(empty).Elem(), sample.Schema(), sample.TypeRef()),
		shapes: sync.Pool{New: func() any { return &shape{} }}, answers: map[string][]entry{},
	}, nil
}

// Track sets obj's managedFields as the manager's write of it over old, which is nil for a create.
// They may share memory with other objects'.
func (t *Tracker) Track(old, obj Object, manager string) {
	if old == nil {
		old = t.empty
	}
	s := t.shapes.Get().(*shape)
	defer t.shapes.Put(s)
	*s = shape{text: s.text[:0]}
	if !t.describe(s, old, obj, manager) {
		obj.SetManagedFields(t.ask(objectwalk.ShallowCopy(old), obj, manager))
		return
	}
	t.mu.RLock()
	answer, known := t.answers[string(s.text)]
	t.mu.RUnlock()
	if !known {
		if answer, known = t.learn(s, old, obj, manager); !known {
			obj.SetManagedFields(t.ask(objectwalk.ShallowCopy(old), obj, manager))
			return
		}
	}
	obj.SetManagedFields(fillIn(answer, old.GetManagedFields(), &s.blanks))
}

// describe reports whether the shape holds all that the library's answer depends on.
func (t *Tracker) describe(s *shape, old, obj Object, manager string) bool {
	before, sent := old.GetManagedFields(), obj.GetManagedFields()
	if len(before) > mostEntries || sent != nil && t.route.Subresource == "" && !objectwalk.Identical(reflect.ValueOf(sent), reflect.ValueOf(before)) {
		return false
	}
	s.word(manager)
	s.flag(old.GetUID() == "")
	for _, e := range before {
		if e.APIVersion != t.version || e.FieldsV1 == nil || e.Time == nil { // another version would have the objects converted
			return false
		}
		for _, word := range [...]string{e.Manager, string(e.Operation), e.Subresource, e.FieldsType} {
			s.word(word)
		}
		var ok bool
		if s.text, ok = s.blanks.appendBlanked(s.text, e.FieldsV1.GetRawBytes()); !ok {
			return false
		}
		s.number(end)
	}
	s.number(end)
	s.compare(t.layout, reflect.ValueOf(old).Elem(), reflect.ValueOf(obj).Elem())
	return !s.irregular
}

// ask may change old. The library writes the kind into both objects.
func (t *Tracker) ask(old, obj Object, manager string) []metav1.ManagedFieldsEntry {
	return t.library.UpdateNoErrors(old, objectwalk.ShallowCopy(obj), manager).(Object).GetManagedFields()
}

// learn asks the library about an object whose entries have no times, so that those it stamps stand out.
func (t *Tracker) learn(s *shape, old, obj Object, manager string) (answer []entry, ok bool) {
	before := slices.Clone(old.GetManagedFields())
	managers := sets.New[[3]string]()
	identify := func(e metav1.ManagedFieldsEntry) [3]string {
		return [3]string{e.Manager, string(e.Operation), e.Subresource}
	}
	for i := range before {
		before[i].Time = nil
		managers.Insert(identify(before[i]))
	}
	if len(managers) < len(before) {
		return nil, false
	}
	old, obj = objectwalk.ShallowCopy(old), objectwalk.ShallowCopy(obj)
	old.SetManagedFields(before)
	obj.SetManagedFields(nil)
	size, described := len(s.text), s.blanks
	for _, result := range t.ask(old, obj, manager) {
		e := entry{ManagedFieldsEntry: result, keepsTime: result.Time == nil}
		e.from = slices.IndexFunc(before, func(other metav1.ManagedFieldsEntry) bool { return identify(other) == identify(result) })
		e.keepsFields = e.from >= 0 && bytes.Equal(before[e.from].FieldsV1.GetRawBytes(), result.FieldsV1.GetRawBytes())
		blanked, ok := s.blanks.appendBlanked(nil, result.FieldsV1.GetRawBytes())
		if !ok || s.blanks != described || e.keepsTime && e.from < 0 {
			return nil, false
		}
		e.Time, e.FieldsV1 = nil, metav1.NewFieldsV1(string(blanked))
		answer, size = append(answer, e), size+len(blanked)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.bytes += size; t.bytes > rememberedBytes {
		clear(t.answers)
		t.bytes = size
	}
	t.answers[string(s.text)] = answer
	return answer, true
}

func fillIn(answer []entry, before []metav1.ManagedFieldsEntry, values *blanks) []metav1.ManagedFieldsEntry {
	if len(answer) == 0 {
		return nil
	}
	entries := make([]metav1.ManagedFieldsEntry, len(answer))
	for i, e := range answer {
		entries[i] = e.ManagedFieldsEntry
		if e.keepsTime {
			entries[i].Time = before[e.from].Time
		} else {
			entries[i].Time = new(metav1.Unix(time.Now().Unix(), 0))
		}
		if e.keepsFields {
			entries[i].FieldsV1 = before[e.from].FieldsV1
		} else if *values != (blanks{}) {
			entries[i].FieldsV1 = &metav1.FieldsV1{Raw: values.filledIn(e.FieldsV1.GetRawBytes())} // the constructor would copy it
		}
	}
	slices.SortFunc(entries, func(a, b metav1.ManagedFieldsEntry) int {
		return cmp.Or(cmp.Compare(a.Operation, b.Operation), cmp.Compare(a.Time.Unix(), b.Time.Unix()),
			cmp.Compare(a.Manager, b.Manager), cmp.Compare(a.Subresource, b.Subresource))
	})
	return entries
}
