package check

import "reflect"

// Drop clears a field of a feature that the server does not have. It is for the rule in a kind's
// Drop, whose reports become warnings.
func Drop[T any](f Field, value *T) {
	if field := reflect.ValueOf(value).Elem(); !field.IsZero() {
		field.SetZero()
		f.Forbidden("dropped, because this server does not support it")
	}
}
