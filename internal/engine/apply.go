package engine

import (
	"encoding/json"
	"fmt"
	"hash/fnv"
	"maps"
	"reflect"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/setpoint/setpoint/internal/engine/object"
)

// shapeAnnotation holds a hash of which fields were applied, by which Ensure notices that one is no
// longer wanted. It leaves their values out, since they may be secret.
const shapeAnnotation = "setpoint.dev/applied-shape"

// impossibleVersion is one that no object has. The server disregards the version of an apply that creates.
const impossibleVersion = "9223372036854775807"

// Apply is control.Kind.Ensure, given the cached object of that name or nil. It reports whether the write is needed.
func Apply(resource object.Resource, have, want object.Object) (write Write, needed bool) {
	fields := appliedFields(resource, want)
	write = Write{Verb: object.Patch, Target: object.RefTo(resource, want)}
	write.IsApply, write.Applied = true, want
	switch {
	case have == nil:
		// An apply would take over an object that the cache does not show yet, or one that is created while the apply
		// is on its way. The version makes that a conflict. An aggregated server may ignore the version, hence the
		// check.
		fields.SetResourceVersion(impossibleVersion)
		write.Checks = []Check{{Fact: Gone, Of: write.Target}}
	case !madeFor(have, want):
		write.Refusal = fmt.Errorf("the %s %s exists already, and belongs to something else", resource.Kind, want.GetName())
	case have.GetDeletionTimestamp() != nil || contains(fieldsOf(resource, have).Object, fields.Object):
		return Write{}, false
	default:
		write.Target, write.Read = object.RefTo(resource, have), have
		fields.SetUID(have.GetUID())
		fields.SetResourceVersion(have.GetResourceVersion())
	}
	var err error
	if write.Patch, err = json.Marshal(fields.Object); err != nil {
		panic(err) // it has just been converted to JSON values
	}
	return write, true
}

// madeFor reports whether an existing object has the wanted controller, or without one, whether Apply made it.
func madeFor(have, want object.Object) bool {
	has, wants := metav1.GetControllerOfNoCopy(have), metav1.GetControllerOfNoCopy(want)
	if wants == nil {
		return has == nil && have.GetAnnotations()[shapeAnnotation] != ""
	}
	return has != nil && has.UID == wants.UID
}

func fieldsOf(resource object.Resource, obj object.Object) *unstructured.Unstructured {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object.Clone(obj))
	if err != nil {
		panic(err) // the type has no JSON form
	}
	fields := &unstructured.Unstructured{Object: content}
	fields.SetGroupVersionKind(resource.GroupVersionKind())
	return fields
}

func appliedFields(resource object.Resource, want object.Object) *unstructured.Unstructured {
	fields := fieldsOf(resource, want)
	delete(fields.Object, "status")
	shape := fnv.New64a()
	prune(fields.Object, func(name string) { _, _ = fmt.Fprintf(shape, "%q", name) })
	annotations := map[string]string{shapeAnnotation: fmt.Sprintf("%x", shape.Sum64())}
	maps.Copy(annotations, fields.GetAnnotations())
	fields.SetAnnotations(annotations)
	return fields
}

// prune removes the nulls from a JSON value, and passes the structure that is left to spell.
func prune(value any, spell func(string)) {
	switch value := value.(type) {
	case map[string]any:
		maps.DeleteFunc(value, func(_ string, field any) bool { return field == nil })
		for _, name := range slices.Sorted(maps.Keys(value)) {
			spell(name)
			prune(value[name], spell)
		}
	case []any:
		for _, item := range value {
			prune(item, spell)
		}
	}
	spell("")
}

// contains reports whether one JSON value has all that another has. Others may have added fields, or objects to a list,
// such as a sidecar.
func contains(have, want any) bool {
	switch want := want.(type) {
	case map[string]any:
		fields, isObject := have.(map[string]any)
		for name, value := range want {
			if !contains(fields[name], value) {
				return false
			}
		}
		return isObject
	case []any:
		items, _ := have.([]any)
		return containsInOrder(items, want)
	default:
		return reflect.DeepEqual(have, want)
	}
}

func containsInOrder(have, want []any) bool {
	for _, item := range have {
		if len(want) > 0 && contains(item, want[0]) {
			want = want[1:]
		} else if _, isObject := item.(map[string]any); !isObject {
			return false
		}
	}
	return len(want) == 0
}
