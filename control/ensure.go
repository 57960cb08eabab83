package control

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
)

// shapeAnnotation holds a hash of which fields were applied, by which Ensure notices that one is no
// longer wanted. It leaves their values out, since they may be secret.
const shapeAnnotation = "setpoint.dev/applied-shape"

// impossibleVersion is one that no object has. The server disregards the version of an apply that creates.
const impossibleVersion = "9223372036854775807"

// Ensure returns the write, if any is needed, after which an object has all that want sets.
//
// It is a server-side apply. Fields that want leaves out belong to others, such as the server's defaults,
// and a field that want no longer sets is removed. An object of that name with another controller than
// want's is never taken over: the write fails instead. It needs Own.
func (k Kind[T]) Ensure(v View, want T) []Write {
	fields := k.appliedFields(want)
	write := Write{Verb: Patch, Target: k.Ref(want), applies: true}
	switch have, exists := k.Get(v, want.GetNamespace(), want.GetName()); {
	case !exists:
		// An apply would take over an object that the cache does not show yet, or one that is made while it is on its way.
		// The version makes that a conflict. An aggregated server may ignore it, hence the check.
		fields.SetResourceVersion(impossibleVersion)
		write = write.Provided(Gone(write.Target))
	case !madeFor(have, want):
		write.refusal = fmt.Errorf("the %s %s exists already, and belongs to something else", k.Kind, want.GetName())
	case have.GetDeletionTimestamp() != nil || contains(k.fieldsOf(have).Object, fields.Object):
		return nil
	default:
		write.Target, write.read = k.Ref(have), have
		fields.SetUID(have.GetUID())
		fields.SetResourceVersion(have.GetResourceVersion())
	}
	var err error
	if write.patch, err = json.Marshal(fields.Object); err != nil {
		panic(err)
	}
	return []Write{write}
}

func madeFor(have, want Object) bool {
	has, wants := metav1.GetControllerOfNoCopy(have), metav1.GetControllerOfNoCopy(want)
	if wants == nil {
		return has == nil && have.GetAnnotations()[shapeAnnotation] != ""
	}
	return has != nil && has.UID == wants.UID
}

func (k Kind[T]) fieldsOf(obj T) *unstructured.Unstructured {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(clone(obj))
	if err != nil {
		panic(err) // the type has no JSON form
	}
	fields := &unstructured.Unstructured{Object: content}
	fields.SetGroupVersionKind(k.GroupVersionKind())
	return fields
}

func (k Kind[T]) appliedFields(want T) *unstructured.Unstructured {
	fields := k.fieldsOf(want)
	delete(fields.Object, "status")
	shape := fnv.New64a()
	prune(fields.Object, func(name string) { _, _ = fmt.Fprintf(shape, "%q", name) })
	annotations := map[string]string{shapeAnnotation: fmt.Sprintf("%x", shape.Sum64())}
	maps.Copy(annotations, fields.GetAnnotations())
	fields.SetAnnotations(annotations)
	return fields
}

// prune removes the nulls from a JSON value, and spells out the structure that is left.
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

// contains compares JSON values. Others may have added fields, and objects to a list, such as a sidecar.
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
