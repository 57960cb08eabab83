package check

import (
	"reflect"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/setpoint/setpoint/internal/api/features"
)

// Drop clears a field if its feature is off. It is for a kind's Drop, whose reports become warnings.
func Drop[T any](f Field, feature features.Feature, value *T) (dropped bool) {
	field := reflect.ValueOf(value).Elem()
	if field.IsZero() || f.Enabled(feature) {
		return false
	}
	f.Uses(feature)
	f.Forbidden("dropped, because the feature " + string(feature) + " is off")
	if !f.skipPaths {
		field.SetZero()
	}
	return !f.skipPaths
}

// Uses notes, in a kind's Drop, that the object has a value that only the feature allows. See [InUse].
func (f Field) Uses(feature features.Feature) {
	if f.run.inUse != nil {
		*f.run.inUse = f.run.inUse.With(feature)
	}
}

// InUse adds to a Set the features that a stored object uses, as its kind's Drop finds them. An update under the
// result loses nothing that was written while they were on.
func InUse[T any](set features.Set, drop func(at Field, obj T), stored T) features.Set {
	wider := set
	drop(Field{run: &run{features: set, inUse: &wider}, skipPaths: true}, stored)
	return wider
}

// DropAll runs a kind's Drop, and returns what it has cleared.
func DropAll[T any](set features.Set, drop func(at Field, obj T), obj T) field.ErrorList {
	return Rules(drop)(obj, set)
}
