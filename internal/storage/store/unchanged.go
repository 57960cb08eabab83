package store

import (
	"maps"
	"reflect"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/setpoint/setpoint/internal/api/objectwalk"
)

// differsOnlyInTimes reports whether rec differs from old in nothing but the times of its managedFields.
//
// The field manager renews a time whenever a request differs from the stored object, even if defaults, admission and
// the kind's rules then undo the difference. The library tries to catch that, but it compares the object before it is
// encoded, and needs the entries to keep their order. Here both versions are as they would be stored.
func (r *Resource) differsOnlyInTimes(rec, old *record) bool {
	if !r.keepsDecoded && len(rec.data) != len(old.data) { // times have a fixed length, so most writes end here
		return false
	}
	next, nextEntries := r.splitManagedFields(rec)
	last, lastEntries := r.splitManagedFields(old)
	if next == nil || last == nil || !objectwalk.DifferOnlyInTimes(nextEntries, lastEntries) {
		return false
	}
	if _, custom := next.(runtime.Unstructured); custom { // in which empty and absent differ
		return reflect.DeepEqual(next, last)
	}
	return objectwalk.Identical(reflect.ValueOf(next), reflect.ValueOf(last))
}

// splitManagedFields returns a record's object without its managedFields and its resource version, or nil if the record
// does not decode. A custom resource is read as it is stored, since its codec may call a conversion webhook.
func (r *Resource) splitManagedFields(rec *record) (rest runtime.Object, entries []metav1.ManagedFieldsEntry) {
	var err error
	if rec.object != nil {
		rest = objectwalk.ShallowCopy(rec.object)
	} else if _, custom := r.config.New().(runtime.Unstructured); custom {
		rest, err = runtime.Decode(unstructured.UnstructuredJSONScheme, rec.data)
	} else {
		rest, err = r.decode(rec)
	}
	meta, hasMeta := rest.(metav1.Object)
	if err != nil || !hasMeta {
		return nil, nil
	}
	entries = meta.GetManagedFields()
	meta.SetManagedFields(nil)
	meta.SetResourceVersion("")
	return rest, entries
}

// dropEmptyMetadata removes what a custom resource's codec would remove on every read, such as "labels: {}".
// Stored, it would make a difference between two versions that no reader can see.
func dropEmptyMetadata(obj runtime.Object) {
	custom, ok := obj.(runtime.Unstructured)
	if !ok {
		return
	}
	metadata, _ := custom.UnstructuredContent()["metadata"].(map[string]any)
	maps.DeleteFunc(metadata, func(_ string, value any) bool {
		switch value := value.(type) {
		case map[string]any:
			return len(value) == 0
		case []any:
			return len(value) == 0
		}
		return value == nil || value == ""
	})
}
