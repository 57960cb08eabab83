// Package fieldowners computes the managedFields of a create or an update on the fast path.
//
// Every result comes from the library's field manager, which is slow. But a result depends only on which fields change
// and on who owned which before, and not on their values. That is called the shape of a write here. Controllers'
// writes come in few shapes, so the library is asked once for each, and its result is cached.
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
	// maxCacheBytes bounds the shapes of one route. Beyond it all are forgotten, and the common ones soon return.
	maxCacheBytes = 2 << 20
	// maxEntries is below the number at which the library merges entries, which goes by their times.
	maxEntries = 8
)

// An Object is a built-in object in its stored form: see objectwalk.Share.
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

// A Tracker computes the managedFields for one Route. It is safe for concurrent use: mu guards results and bytes, and
// a cached result never changes.
type Tracker struct {
	library *managedfields.FieldManager
	route   Route
	version string
	layout  *layout
	empty   Object
	shapes  sync.Pool

	mu      sync.RWMutex
	results map[string][]entry // by shape
	bytes   int
}

// An entry is one of the managedFields that a shape leads to.
type entry struct {
	metav1.ManagedFieldsEntry // without a time, and with placeholders in its fields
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
		shapes: sync.Pool{New: func() any { return &shape{} }}, results: map[string][]entry{},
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
		obj.SetManagedFields(t.compute(objectwalk.ShallowCopy(old), obj, manager))
		return
	}
	t.mu.RLock()
	cached, known := t.results[string(s.text)]
	t.mu.RUnlock()
	if !known {
		cached, known = t.computeAndCache(s, old, obj, manager)
		if !known {
			obj.SetManagedFields(t.compute(objectwalk.ShallowCopy(old), obj, manager))
			return
		}
	}
	obj.SetManagedFields(fillIn(cached, old.GetManagedFields(), &s.placeholders))
}

// describe reports whether the shape holds all that the library's answer depends on.
func (t *Tracker) describe(s *shape, old, obj Object, manager string) bool {
	before, sent := old.GetManagedFields(), obj.GetManagedFields()
	if len(before) > maxEntries || sent != nil && t.route.Subresource == "" &&
		!objectwalk.Identical(reflect.ValueOf(sent), reflect.ValueOf(before)) {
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
		s.text, ok = s.placeholders.appendTemplate(s.text, e.FieldsV1.GetRawBytes())
		if !ok {
			return false
		}
		s.number(end)
	}
	s.number(end)
	s.compare(t.layout, reflect.ValueOf(old).Elem(), reflect.ValueOf(obj).Elem())
	return !s.irregular
}

// compute asks the library. It may change old, because the library writes the kind into both objects.
func (t *Tracker) compute(old, obj Object, manager string) []metav1.ManagedFieldsEntry {
	return t.library.UpdateNoErrors(old, objectwalk.ShallowCopy(obj), manager).(Object).GetManagedFields()
}

// computeAndCache asks the library about an object whose entries have no times, so that those it stamps stand out.
func (t *Tracker) computeAndCache(s *shape, old, obj Object, manager string) (cached []entry, ok bool) {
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
	size, described := len(s.text), s.placeholders
	for _, result := range t.compute(old, obj, manager) {
		e := entry{ManagedFieldsEntry: result, keepsTime: result.Time == nil}
		e.from = slices.IndexFunc(before, func(other metav1.ManagedFieldsEntry) bool {
			return identify(other) == identify(result)
		})
		e.keepsFields = e.from >= 0 && bytes.Equal(before[e.from].FieldsV1.GetRawBytes(), result.FieldsV1.GetRawBytes())
		template, ok := s.placeholders.appendTemplate(nil, result.FieldsV1.GetRawBytes())
		if !ok || s.placeholders != described || e.keepsTime && e.from < 0 {
			return nil, false
		}
		e.Time, e.FieldsV1 = nil, metav1.NewFieldsV1(string(template))
		cached, size = append(cached, e), size+len(template)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.bytes += size
	if t.bytes > maxCacheBytes {
		clear(t.results)
		t.bytes = size
	}
	t.results[string(s.text)] = cached
	return cached, true
}

func fillIn(cached []entry, before []metav1.ManagedFieldsEntry, values *placeholders) []metav1.ManagedFieldsEntry {
	if len(cached) == 0 {
		return nil
	}
	entries := make([]metav1.ManagedFieldsEntry, len(cached))
	for i, e := range cached {
		entries[i] = e.ManagedFieldsEntry
		if e.keepsTime {
			entries[i].Time = before[e.from].Time
		} else {
			entries[i].Time = new(metav1.Unix(time.Now().Unix(), 0))
		}
		if e.keepsFields {
			entries[i].FieldsV1 = before[e.from].FieldsV1
		} else if *values != (placeholders{}) {
			// The constructor would copy it.
			entries[i].FieldsV1 = &metav1.FieldsV1{Raw: values.filledIn(e.FieldsV1.GetRawBytes())}
		}
	}
	slices.SortFunc(entries, func(a, b metav1.ManagedFieldsEntry) int {
		return cmp.Or(cmp.Compare(a.Operation, b.Operation), cmp.Compare(a.Time.Unix(), b.Time.Unix()),
			cmp.Compare(a.Manager, b.Manager), cmp.Compare(a.Subresource, b.Subresource))
	})
	return entries
}
