package check

import (
	"encoding/json"

	"k8s.io/apimachinery/pkg/util/validation/field"
)

// JSONAnnotation applies a rule to the value that an annotation holds as JSON, if it is set. f is the place of all
// annotations.
func JSONAnnotation[T any](f Field, annotations map[string]string, key string, rule func(Field, T)) {
	if annotations[key] == "" {
		return
	}
	var value T
	if err := json.Unmarshal([]byte(annotations[key]), &value); err != nil {
		f.Add(field.Invalid(f.Path, key, err.Error()))
		return
	}
	rule(f.Child(key), value)
}
