package check

import "reflect"

// Drop clears a field of a feature that the server does not have. It is for the rule in a kind's
// Drop, whose reports become warnings.
func Drop[T any](f Field, value *T) (dropped bool) {
	field := reflect.ValueOf(value).Elem()
	if field.IsZero() {
		return false
	}
	f.Forbidden("dropped, because this server does not support it")
	if !f.skipPaths {
		field.SetZero()
	}
	return !f.skipPaths
}
