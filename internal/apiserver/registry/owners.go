package registry

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// ServerManager is the field manager of most objects that every cluster has.
const ServerManager = "kube-apiserver"

// A fieldTree is the content of FieldsV1.
type fieldTree map[string]fieldTree

// OwnAs gives the fields of a new built-in object to a manager. The object must have the type of that version.
//
// The library's field manager needs the schemas, whose building would double the time of a start. So this knows just
// the shapes that built-in objects have, and a test compares each of them with the library's result.
func OwnAs(manager string, obj Object, version schema.GroupVersion) {
	owned := ownedFields(reflect.ValueOf(obj).Elem(), false)
	delete(owned, "f:status")
	for _, name := range []string{"f:name", "f:namespace"} {
		delete(owned["f:metadata"], name)
	}
	if len(owned["f:metadata"]) == 0 {
		delete(owned, "f:metadata")
	}
	encoded, _ := json.Marshal(owned) // maps of strings cannot fail
	obj.SetManagedFields([]metav1.ManagedFieldsEntry{{
		Manager: manager, Operation: metav1.ManagedFieldsOperationUpdate, APIVersion: version.String(),
		Time: new(metav1.Now().Rfc3339Copy()), FieldsType: "FieldsV1", FieldsV1: metav1.NewFieldsV1(string(encoded)),
	}})
}

// ownedFields lists what is set below a value. Added says that an empty object lacks the value, which the key "."
// then records.
func ownedFields(value reflect.Value, added bool) fieldTree {
	owned := fieldTree{}
	switch value.Kind() {
	case reflect.Pointer:
		return ownedFields(value.Elem(), true)
	case reflect.Map:
		added = true
		for _, key := range value.MapKeys() {
			owned["f:"+key.String()] = fieldTree{}
		}
	case reflect.Slice: // atomic, but for a Service's ports
		added = true
		ports, _ := value.Interface().([]corev1.ServicePort)
		for _, port := range ports {
			owned[fmt.Sprintf(`k:{"port":%d,"protocol":%q}`, port.Port, port.Protocol)] = ownedFields(reflect.ValueOf(port), true)
		}
	case reflect.Struct:
		if value.Type() == reflect.TypeFor[rbacv1.RoleRef]() { // which is atomic
			break
		}
		for i := range value.NumField() {
			name, options, _ := strings.Cut(value.Type().Field(i).Tag.Get("json"), ",")
			if name != "" && (!value.Field(i).IsZero() || added && options == "") {
				owned["f:"+name] = ownedFields(value.Field(i), added)
			}
		}
	}
	if added && len(owned) > 0 {
		owned["."] = fieldTree{}
	}
	return owned
}
