package objectwalk

import (
	"reflect"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Share makes a built-in object what it would be after a round trip through protobuf: it loses its kind, times lose their
// fractions, quantities are spelled the usual way, and what is empty is nil.
//
// Like is nil, or a settled object of the same type that will never change. Each part of obj that is
// identical with like's is then replaced by that, and the result says whether all were. So the versions
// of an object, and the Pods of a template, hold what they have in common once.
//
// Common is optional, and offers more to share. Obj is changed in place, apart from what it shares with like already.
func Share(obj, like runtime.Object, common *Common) (identical bool) {
	obj.GetObjectKind().SetGroupVersionKind(schema.GroupVersionKind{})
	return settler{common}.settle(reflect.ValueOf(obj).Elem(), reflect.Indirect(reflect.ValueOf(like)))
}

type settler struct{ common *Common }

// settle takes the zero Value for like if there is no counterpart.
func (s settler) settle(v, like reflect.Value) (identical bool) {
	switch v.Kind() {
	case reflect.String:
		text := v.String()
		if identical = like.IsValid() && text == like.String(); identical && text != "" {
			v.SetString(like.String())
		}
		return identical
	case reflect.Struct:
		return s.settleStruct(v, like)
	case reflect.Pointer:
		if v.IsNil() || like.IsValid() && v.UnsafePointer() == like.UnsafePointer() {
			return like.IsValid() && v.UnsafePointer() == like.UnsafePointer()
		}
		identical = s.settle(v.Elem(), reflect.Indirect(like))
	case reflect.Slice, reflect.Map:
		if v.Len() == 0 && !v.IsNil() && v.Type().Elem().Kind() != reflect.Uint8 {
			v.SetZero()
		}
		if v.IsNil() || like.IsValid() && v.Len() > 0 && isShared(v, like) {
			return like.IsValid() && v.IsNil() == like.IsNil()
		}
		identical = s.settleContents(v, like)
	default:
		return like.IsValid() && Identical(v, like)
	}
	if identical {
		v.Set(like)
	} else if v.Type() == amountsType {
		s.common.share(v)
	}
	return identical
}

func (s settler) settleContents(v, like reflect.Value) (identical bool) {
	alike := like.IsValid() && !like.IsNil() && like.Len() == v.Len()
	switch {
	case v.Type() == amountsType:
		amounts := as[corev1.ResourceList](v)
		for name, amount := range amounts {
			amounts[name] = respelled(amount)
		}
	case v.Kind() == reflect.Map && v.Type() != labelsType:
		for key, value := range v.Seq2() {
			entry := reflect.New(value.Type()).Elem()
			entry.Set(value)
			s.settle(entry, reflect.Value{})
			v.SetMapIndex(key, entry)
		}
	case v.Kind() == reflect.Slice && v.Type().Elem().Kind() != reflect.Uint8:
		for i := range v.Len() {
			var counterpart reflect.Value
			if like.IsValid() && i < like.Len() {
				counterpart = like.Index(i)
			}
			alike = s.settle(v.Index(i), counterpart) && alike
		}
		return alike
	}
	return alike && Identical(v, like)
}

func (s settler) settleStruct(v, like reflect.Value) (identical bool) {
	switch v.Type() {
	case timeType:
		truncate(&as[*metav1.Time](v.Addr()).Time, time.Second)
	case microTimeType:
		truncate(&as[*metav1.MicroTime](v.Addr()).Time, time.Microsecond)
	case quantityType:
		amount := as[*resource.Quantity](v.Addr())
		*amount = respelled(*amount)
	case fieldsType:
	default:
		identical = like.IsValid()
		for i := range v.NumField() {
			var counterpart reflect.Value
			if like.IsValid() {
				counterpart = like.Field(i)
			}
			identical = s.settle(v.Field(i), counterpart) && identical
		}
		return identical
	}
	return like.IsValid() && Identical(v, like)
}

// truncate writes only what it must, since the time of a managedFields entry is shared as the entry moves.
func truncate(t *time.Time, unit time.Duration) {
	var stored time.Time
	if !t.IsZero() {
		stored = time.Unix(t.Unix(), int64(time.Duration(t.Nanosecond()).Truncate(unit)))
	}
	if *t != stored { // the location counts too
		*t = stored
	}
}

// respelled also has the quantity remember its spelling, which it would otherwise do while it is shared.
func respelled(amount resource.Quantity) resource.Quantity {
	if parsed, err := resource.ParseQuantity(amount.String()); err == nil {
		amount = parsed
	}
	_ = amount.String()
	return amount
}
