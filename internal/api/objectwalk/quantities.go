package objectwalk

import (
	"reflect"

	"k8s.io/apimachinery/pkg/api/resource"
)

// PrintQuantities fills the cached string of each quantity that obj points to, as [Share] does for a stored object.
// Code that compares with reflect.DeepEqual then finds equal quantities equal. It only reads a quantity that has its
// string, so obj may share parts with stored objects.
func PrintQuantities(obj any) { printQuantities(reflect.ValueOf(obj)) }

// printQuantities reports whether it has changed v itself, as opposed to what v refers to.
func printQuantities(v reflect.Value) (changed bool) {
	switch v.Kind() {
	case reflect.Pointer:
		printQuantities(v.Elem())
	case reflect.Slice:
		if v.Type().Elem().Kind() == reflect.Struct {
			for i := range v.Len() {
				printQuantities(v.Index(i))
			}
		}
	case reflect.Map:
		if v.Len() == 0 || v.Type().Elem().Kind() != reflect.Struct {
			break
		}
		value := reflect.New(v.Type().Elem()).Elem()
		for entry := v.MapRange(); entry.Next(); {
			value.SetIterValue(entry)
			if printQuantities(value) {
				v.SetMapIndex(entry.Key(), value)
			}
		}
	case reflect.Struct:
		if v.Type() == quantityType {
			amount := as[*resource.Quantity](v.Addr())
			before := *amount
			_ = amount.String()
			return *amount != before
		}
		for i := range v.NumField() {
			changed = v.Field(i).CanInterface() && printQuantities(v.Field(i)) || changed
		}
	}
	return changed
}
