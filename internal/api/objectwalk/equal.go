// Package objectwalk walks API objects by reflection. It decides when two are equal, and what one can
// share with another.
package objectwalk

import (
	"bytes"
	"maps"
	"reflect"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// These types cannot be compared field by field, or are so common that avoiding reflection pays.
var (
	timeType        = reflect.TypeFor[metav1.Time]()
	microTimeType   = reflect.TypeFor[metav1.MicroTime]()
	quantityType    = reflect.TypeFor[resource.Quantity]()
	intOrStringType = reflect.TypeFor[intstr.IntOrString]()
	fieldsType      = reflect.TypeFor[metav1.FieldsV1]()
	labelsType      = reflect.TypeFor[map[string]string]()
	amountsType     = reflect.TypeFor[corev1.ResourceList]()
)

// Equal is equality.Semantic.DeepEqual at a fraction of the cost, and at none for what the two share.
func Equal[T any](a, b *T) bool { return EqualValues(reflect.ValueOf(a), reflect.ValueOf(b)) }

// EqualValues is Equal for two values of one type.
func EqualValues(a, b reflect.Value) bool { return byAmount.equal(a, b) }

// Identical is EqualValues, but tells apart quantities that are spelled differently, such as 1Ki and 1024.
func Identical(a, b reflect.Value) bool { return byString.equal(a, b) }

// A comparison is a way to compare quantities.
type comparison bool

const byAmount, byString comparison = false, true

func (c comparison) equal(a, b reflect.Value) bool {
	switch a.Kind() {
	case reflect.String:
		return a.String() == b.String()
	case reflect.Int32, reflect.Int64:
		return a.Int() == b.Int()
	case reflect.Bool:
		return a.Bool() == b.Bool()
	case reflect.Pointer:
		return a.UnsafePointer() == b.UnsafePointer() || !a.IsNil() && !b.IsNil() && c.equal(a.Elem(), b.Elem())
	case reflect.Slice:
		return isShared(a, b) || a.Len() == b.Len() && c.equalItems(a, b)
	case reflect.Map:
		return isShared(a, b) || a.Len() == b.Len() && c.equalEntries(a, b)
	case reflect.Struct:
		return c.equalStructs(a, b)
	default:
		return equality.Semantic.DeepEqual(a.Interface(), b.Interface())
	}
}

// isShared reports whether two slices or maps are the very same, or both empty.
func isShared(a, b reflect.Value) bool {
	length := a.Len()
	return length == b.Len() && (length == 0 || a.UnsafePointer() == b.UnsafePointer())
}

func (c comparison) equalItems(a, b reflect.Value) bool {
	if a.Type().Elem().Kind() == reflect.Uint8 {
		return bytes.Equal(a.Bytes(), b.Bytes())
	}
	for i := range a.Len() {
		if !c.equal(a.Index(i), b.Index(i)) {
			return false
		}
	}
	return true
}

func (c comparison) equalEntries(a, b reflect.Value) bool {
	switch a.Type() {
	case labelsType:
		return maps.Equal(as[map[string]string](a), as[map[string]string](b))
	case amountsType:
		return maps.EqualFunc(as[corev1.ResourceList](a), as[corev1.ResourceList](b), c.equalQuantities)
	}
	for key, value := range a.Seq2() {
		if other := b.MapIndex(key); !other.IsValid() || !c.equal(value, other) {
			return false
		}
	}
	return true
}

func (c comparison) equalStructs(a, b reflect.Value) bool {
	switch a.Type() {
	case timeType:
		return as[metav1.Time](a).Time.Equal(as[metav1.Time](b).Time)
	case microTimeType:
		return as[metav1.MicroTime](a).Time.Equal(as[metav1.MicroTime](b).Time)
	case quantityType:
		return c.equalQuantities(as[resource.Quantity](a), as[resource.Quantity](b))
	case intOrStringType:
		x, y := as[intstr.IntOrString](a), as[intstr.IntOrString](b)
		return x == y || x.Type == y.Type && x.String() == y.String()
	}
	for i := range a.NumField() {
		field := a.Field(i)
		if !field.CanInterface() { // a type with unexported fields
			return reflect.DeepEqual(a.Interface(), b.Interface())
		}
		if !c.equal(field, b.Field(i)) {
			return false
		}
	}
	return true
}

func (c comparison) equalQuantities(a, b resource.Quantity) bool {
	if c == byString {
		return a == b || a.String() == b.String()
	}
	return a.Cmp(b) == 0
}

func as[T any](v reflect.Value) T {
	value, _ := reflect.TypeAssert[T](v)
	return value
}

// ShallowCopy returns a copy of the struct that obj points to, which shares all that its fields refer to.
func ShallowCopy[T any](obj T) T {
	original := reflect.ValueOf(obj).Elem()
	copied := reflect.New(original.Type())
	copied.Elem().Set(original)
	return as[T](copied)
}
