package control

import (
	"fmt"
	"reflect"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/api/objectwalk"
)

// The API's types share no interface for status, only these field names, so this file reflects.

func hasStatus[T Object]() bool {
	goType := reflect.TypeFor[T]()
	if goType.Kind() != reflect.Pointer {
		return false
	}
	_, found := goType.Elem().FieldByName("Status")
	return found
}

// checkStatus refuses a type whose fields have the usual names, and cannot be filled in as usual.
func checkStatus[T Object]() error {
	if !hasStatus[T]() {
		return nil
	}
	status, _ := reflect.TypeFor[T]().Elem().FieldByName("Status")
	if status.Type.Kind() != reflect.Struct {
		return fmt.Errorf("the Status of %v must be a struct, and is %v", reflect.TypeFor[T](), status.Type)
	}
	if field, found := status.Type.FieldByName("ObservedGeneration"); found && field.Type != reflect.TypeFor[int64]() && field.Type != reflect.TypeFor[*int64]() {
		return fmt.Errorf("the ObservedGeneration of %v must be an int64, and is %v", status.Type, field.Type)
	}
	if field, found := status.Type.FieldByName("Conditions"); found && (field.Type.Kind() != reflect.Slice || field.Type.Elem().Kind() != reflect.Struct) {
		return fmt.Errorf("the Conditions of %v must be a slice of structs, and are %v", status.Type, field.Type)
	}
	return nil
}

// Condition returns a condition for a Plan's Status. The runtime adds its time and generation.
func Condition(conditionType string, holds bool, reason, message string) metav1.Condition {
	status := metav1.ConditionFalse
	if holds {
		status = metav1.ConditionTrue
	}
	return metav1.Condition{Type: conditionType, Status: status, Reason: reason, Message: message}
}

func statusOf(obj Object) reflect.Value { return reflect.ValueOf(obj).Elem().FieldByName("Status") }

// withStatus returns obj with the status of wanted, completed, and whether that is a change.
func withStatus[T Object](obj, wanted T, now time.Time) (next T, changed bool) {
	if value := reflect.ValueOf(wanted); !value.IsValid() || value.IsNil() {
		return obj, false
	}
	status, old := statusOf(clone(wanted)), statusOf(obj)
	if observed := status.FieldByName("ObservedGeneration"); observed.IsValid() {
		if observed.Kind() != reflect.Pointer {
			observed.SetInt(obj.GetGeneration())
		} else if obj.GetGeneration() != 0 { // which older servers leave it at, for some kinds
			observed.Set(reflect.ValueOf(new(obj.GetGeneration())))
		}
	}
	if conditions := status.FieldByName("Conditions"); conditions.IsValid() {
		for i := range conditions.Len() {
			// One that has a time is somebody else's, which the plan has only kept.
			if c, standard := conditions.Index(i).Addr().Interface().(*metav1.Condition); standard && c.LastTransitionTime.IsZero() {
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
		if !field.IsValid() || field.Type() != reflect.TypeFor[metav1.Time]() || !field.Interface().(metav1.Time).Time.IsZero() {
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
