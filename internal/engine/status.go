package engine

import (
	"fmt"
	"reflect"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/api/objectwalk"
	"github.com/setpoint/setpoint/internal/engine/object"
)

// The API's types share no interface for their status, only some field names, so this file uses reflection.

// HasStatus reports whether a Go type has a Status field.
func HasStatus[T object.Object]() bool {
	goType := reflect.TypeFor[T]()
	if goType.Kind() != reflect.Pointer {
		return false
	}
	_, found := goType.Elem().FieldByName("Status")
	return found
}

// CheckStatus refuses a type whose status has the usual field names, with types that the runtime cannot fill in.
func CheckStatus[T object.Object]() error {
	if !HasStatus[T]() {
		return nil
	}
	status, _ := reflect.TypeFor[T]().Elem().FieldByName("Status")
	if status.Type.Kind() != reflect.Struct {
		return fmt.Errorf("the Status of %v must be a struct, and is %v", reflect.TypeFor[T](), status.Type)
	}
	field, found := status.Type.FieldByName("ObservedGeneration")
	if found && field.Type != reflect.TypeFor[int64]() && field.Type != reflect.TypeFor[*int64]() {
		return fmt.Errorf("the ObservedGeneration of %v must be an int64, and is %v", status.Type, field.Type)
	}
	field, found = status.Type.FieldByName("Conditions")
	if found && (field.Type.Kind() != reflect.Slice || field.Type.Elem().Kind() != reflect.Struct) {
		return fmt.Errorf("the Conditions of %v must be a slice of structs, and are %v", status.Type, field.Type)
	}
	return nil
}

func statusOf(obj object.Object) reflect.Value {
	return reflect.ValueOf(obj).Elem().FieldByName("Status")
}

// ReplaceStatus returns a shallow copy of obj that has the status of wanted, as it is.
func ReplaceStatus(obj, wanted object.Object) object.Object {
	next := objectwalk.ShallowCopy(obj)
	statusOf(next).Set(statusOf(wanted))
	return next
}

// isNil is true also for an interface that holds a nil pointer, as a Plan's Status does when it is not set.
func isNil(obj object.Object) bool { return obj == nil || reflect.ValueOf(obj).IsNil() }

// withStatus returns obj with the status of wanted, completed by generations and times, and whether that is a change.
func withStatus(obj, wanted object.Object, now time.Time) (next object.Object, changed bool) {
	if isNil(wanted) {
		return obj, false
	}
	status, old := statusOf(object.Clone(wanted)), statusOf(obj)
	if observed := status.FieldByName("ObservedGeneration"); observed.IsValid() {
		if observed.Kind() != reflect.Pointer {
			observed.SetInt(obj.GetGeneration())
		} else if obj.GetGeneration() != 0 { // older servers leave the generation of some kinds at 0
			observed.Set(reflect.ValueOf(new(obj.GetGeneration())))
		}
	}
	if conditions := status.FieldByName("Conditions"); conditions.IsValid() {
		for i := range conditions.Len() {
			// One that has a time is somebody else's, which the plan has only kept.
			c, standard := conditions.Index(i).Addr().Interface().(*metav1.Condition)
			if standard && c.LastTransitionTime.IsZero() {
				c.ObservedGeneration = obj.GetGeneration()
			}
			stamp(conditions.Index(i), old.FieldByName("Conditions"), now)
		}
	}
	if objectwalk.EqualValues(inOrderOf(old, status), old) {
		return obj, false
	}
	next = objectwalk.ShallowCopy(obj)
	statusOf(next).Set(status)
	return next, true
}

// inOrderOf returns status with its conditions in the order of old's, for comparing. That
// order means nothing, and upstream's controllers move each condition to the end as it changes.
func inOrderOf(old, status reflect.Value) reflect.Value {
	conditions, earlier := status.FieldByName("Conditions"), old.FieldByName("Conditions")
	if !conditions.IsValid() || conditions.Len() < 2 || conditions.Len() != earlier.Len() {
		return status
	}
	typeOf := func(condition reflect.Value) string { return condition.FieldByName("Type").String() }
	ordered := reflect.MakeSlice(conditions.Type(), conditions.Len(), conditions.Len())
	for i := range conditions.Len() {
		for j := range earlier.Len() {
			if typeOf(conditions.Index(i)) == typeOf(earlier.Index(j)) && ordered.Index(j).IsZero() {
				ordered.Index(j).Set(conditions.Index(i))
				break
			}
		}
	}
	copied := reflect.New(status.Type()).Elem()
	copied.Set(status)
	copied.FieldByName("Conditions").Set(ordered)
	return copied
}

// stamp fills a condition's zero times: with the earlier condition's if nothing changed, or else with now.
func stamp(condition, earlier reflect.Value, now time.Time) {
	same := func(other reflect.Value, fields ...string) bool {
		for _, name := range fields {
			if condition.FieldByName(name).String() != other.FieldByName(name).String() {
				return false
			}
		}
		return true
	}
	fill := func(timeField string, unlessChanged ...string) {
		field := condition.FieldByName(timeField)
		if !field.IsValid() || field.Type() != reflect.TypeFor[metav1.Time]() ||
			!field.Interface().(metav1.Time).Time.IsZero() {
			return
		}
		field.Set(reflect.ValueOf(metav1.NewTime(now.Truncate(time.Second))))
		for i := range earlier.Len() {
			if other := earlier.Index(i); same(other, unlessChanged...) {
				field.Set(other.FieldByName(timeField))
			}
		}
	}
	fill("LastTransitionTime", "Type", "Status")
	fill("LastUpdateTime", "Type", "Status", "Reason", "Message")
}
