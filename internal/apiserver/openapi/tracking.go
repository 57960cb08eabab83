package openapi

import (
	"reflect"
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"sigs.k8s.io/structured-merge-diff/v6/typed"
	"sigs.k8s.io/structured-merge-diff/v6/value"

	"github.com/setpoint/setpoint/internal/api/objectwalk"
)

// ForTracking returns a converter for field management alone, which comes to the same managedFields
// as the Models with less work. Every write pays for two conversions.
func (m *Models) ForTracking() managedfields.TypeConverter { return &tracking{Models: m} }

type tracking struct {
	*Models
	// samples holds an empty *typed.TypedValue for each kind, since only a value tells its schema.
	samples sync.Map
}

// ObjectToTyped spares a Go object two things. Its managedFields are left out, which nobody can own and
// which would be parsed as JSON at each visit. And it is not checked against the schema, which is
// generated from its type.
func (t *tracking) ObjectToTyped(obj runtime.Object, opts ...typed.ValidationOptions) (*typed.TypedValue, error) {
	_, untyped := obj.(runtime.Unstructured)
	if untyped && t.published != nil { // an applied configuration, in which a field that the version lacks is an error
		if _, err := t.published.ObjectToTyped(obj, opts...); err != nil {
			return nil, err
		}
	}
	if _, hasMetadata := obj.(metav1.Object); untyped || !hasMetadata || !slices.Contains(opts, typed.AllowDuplicates) {
		return t.Models.ObjectToTyped(obj, opts...)
	}
	sample, err := t.sample(obj)
	if err != nil {
		return nil, err
	}
	bare := reflect.New(reflect.TypeOf(obj).Elem())
	bare.Elem().Set(reflect.ValueOf(obj).Elem())
	bare.Interface().(metav1.Object).SetManagedFields(nil)
	// The library compares an atomic list with reflect.DeepEqual, which sees whether a quantity has been printed.
	objectwalk.PrintQuantities(bare.Interface())
	fields, err := value.NewValueReflect(bare.Interface())
	if err != nil {
		return nil, err
	}
	return typed.AsTypedUnvalidated(fields, sample.Schema(), sample.TypeRef()), nil // the check is half the cost
}

func (t *tracking) sample(obj runtime.Object) (*typed.TypedValue, error) {
	kind := obj.GetObjectKind().GroupVersionKind()
	if known, found := t.samples.Load(kind); found {
		return known.(*typed.TypedValue), nil
	}
	first, err := t.Models.ObjectToTyped(obj, typed.AllowDuplicates)
	if err != nil {
		return nil, err
	}
	sample := first.Empty()
	t.samples.Store(kind, sample)
	return sample, nil
}
