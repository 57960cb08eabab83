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

// Share puts a built-in object into its stored form, which is what a round trip through protobuf would give: it loses
// its kind, times lose their fractions, quantities get their canonical string, and empty maps and slices become nil.
//
// Like is nil, or an object of the same type that is in stored form and will never change. Each part of obj that is
// identical with like's is then replaced by that, and the result says whether all were. So the versions of an object,
// and the Pods of a template, hold what they have in common once.
//
// Common is optional, and offers more to share. Obj is changed in place, apart from what it shares with like already.
func Share(obj, like runtime.Object, common *Common) (identical bool) {
	obj.GetObjectKind().SetGroupVersionKind(schema.GroupVersionKind{})
	return sharer{common}.share(reflect.ValueOf(obj).Elem(), reflect.Indirect(reflect.ValueOf(like)))
}

type sharer struct{ common *Common }

// share takes the zero Value for like if there is no counterpart.
func (s sharer) share(v, like reflect.Value) (identical bool) {
	switch v.Kind() {
	case reflect.String:
		text := v.String()
		identical = like.IsValid() && text == like.String()
		if identical && text != "" {
			v.SetString(like.String())
		}
		return identical
	case reflect.Struct:
		return s.shareStruct(v, like)
	case reflect.Pointer:
		if v.IsNil() || like.IsValid() && v.UnsafePointer() == like.UnsafePointer() {
			return like.IsValid() && v.UnsafePointer() == like.UnsafePointer()
		}
		identical = s.share(v.Elem(), reflect.Indirect(like))
	case reflect.Slice, reflect.Map:
		if v.Len() == 0 && !v.IsNil() && v.Type().Elem().Kind() != reflect.Uint8 {
			v.SetZero()
		}
		if v.IsNil() || like.IsValid() && v.Len() > 0 && isShared(v, like) {
			return like.IsValid() && v.IsNil() == like.IsNil()
		}
		identical = s.shareContents(v, like)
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

func (s sharer) shareContents(v, like reflect.Value) (identical bool) {
	alike := like.IsValid() && !like.IsNil() && like.Len() == v.Len()
	switch {
	case v.Type() == amountsType:
		amounts := as[corev1.ResourceList](v)
		for name, amount := range amounts {
			amounts[name] = canonical(amount)
		}
	case v.Kind() == reflect.Map && v.Type() != labelsType:
		for key, value := range v.Seq2() {
			entry := reflect.New(value.Type()).Elem()
			entry.Set(value)
			s.share(entry, reflect.Value{})
			v.SetMapIndex(key, entry)
		}
	case v.Kind() == reflect.Slice && v.Type().Elem().Kind() != reflect.Uint8:
		for i := range v.Len() {
			var counterpart reflect.Value
			if like.IsValid() && i < like.Len() {
				counterpart = like.Index(i)
			}
			alike = s.share(v.Index(i), counterpart) && alike
		}
		return alike
	}
	return alike && Identical(v, like)
}

func (s sharer) shareStruct(v, like reflect.Value) (identical bool) {
	switch v.Type() {
	case timeType:
		truncate(&as[*metav1.Time](v.Addr()).Time, time.Second)
	case microTimeType:
		truncate(&as[*metav1.MicroTime](v.Addr()).Time, time.Microsecond)
	case quantityType:
		amount := as[*resource.Quantity](v.Addr())
		*amount = canonical(*amount)
	case fieldsType:
	default:
		identical = like.IsValid()
		for i := range v.NumField() {
			var counterpart reflect.Value
			if like.IsValid() {
				counterpart = like.Field(i)
			}
			identical = s.share(v.Field(i), counterpart) && identical
		}
		return identical
	}
	return like.IsValid() && Identical(v, like)
}

// truncate writes only if the time changes, because a managedFields entry may share its time with a stored object.
func truncate(t *time.Time, unit time.Duration) {
	var stored time.Time
	if !t.IsZero() {
		stored = time.Unix(t.Unix(), int64(time.Duration(t.Nanosecond()).Truncate(unit)))
	}
	if *t != stored { // the location counts too
		*t = stored
	}
}

// canonical returns a quantity as it would be decoded. It also fills the quantity's cached string, which would be a
// data race once the quantity is shared.
func canonical(amount resource.Quantity) resource.Quantity {
	if parsed, err := resource.ParseQuantity(amount.String()); err == nil {
		amount = parsed
	}
	_ = amount.String()
	return amount
}
