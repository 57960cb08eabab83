package check

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/setpoint/setpoint/internal/api/features"
)

// Ratchet validates an update, and excuses each fault that the stored object has too, in the same place and with the
// same value. That object was written under other features, and must not become impossible to change or to delete.
func Ratchet[T any](validate func(T, features.Set) field.ErrorList, obj, old T, set features.Set) field.ErrorList {
	errs := validate(obj, set)
	if len(errs) == 0 || len(errs) >= maxErrors { // a list that was cut off may hide a new fault
		return errs
	}
	stored := Unique[string]{}
	for _, err := range validate(old, set) {
		stored[err.Error()] = true
	}
	return slices.DeleteFunc(errs, func(err *field.Error) bool { return stored[err.Error()] })
}

// Ratcheted applies a rule for a whole object as Ratchet does, from the rule of a subresource.
func Ratcheted[T any](f Field, rule func(Field, T), obj, old T) {
	f.Add(Ratchet(Rules(rule), obj, old, f.Features())...)
}
