// Package fieldpaths turns objects into flat lists of fields, so that people can be told how two differ.
package fieldpaths

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
)

// Fields holds each plain value of an object as JSON, under a path such as "spec.containers[web].image".
type Fields map[string]string

// Of returns an object's fields, without those that change with every write.
func Of(obj runtime.Object) Fields {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(obj)
	if err != nil {
		panic(err) // it was stored as JSON or protobuf
	}
	fields := Fields{}
	for name, value := range content {
		fields.add(name, value)
	}
	fields.Drop("apiVersion", "kind", "metadata.resourceVersion", "metadata.generation", "metadata.managedFields")
	return fields
}

func (f Fields) add(path string, value any) {
	switch value := value.(type) {
	case nil:
	case map[string]any:
		for name, field := range value {
			f.add(path+"."+name, field)
		}
	case []any:
		for i, key := range keysOf(value) {
			if path == "metadata.finalizers" { // a set
				key = fmt.Sprint(value[i])
			}
			f.add(path+"["+key+"]", value[i])
		}
	default:
		text, _ := json.Marshal(value)
		f[path] = string(text)
	}
}

// keysOf names the items of a list by a field that tells them apart, since their order seldom matters.
func keysOf(items []any) []string {
	keys := make([]string, len(items))
	for _, name := range []string{"name", "type"} {
		for i, item := range items {
			fields, _ := item.(map[string]any)
			keys[i], _ = fields[name].(string)
		}
		if sorted := slices.Sorted(slices.Values(keys)); !slices.Contains(keys, "") && len(slices.Compact(sorted)) == len(keys) {
			return keys
		}
	}
	for i := range keys {
		keys[i] = strconv.Itoa(i)
	}
	return keys
}

// Drop removes fields, with all that is inside them.
func (f Fields) Drop(paths ...string) {
	maps.DeleteFunc(f, func(path, _ string) bool {
		return slices.ContainsFunc(paths, func(dropped string) bool {
			rest, within := strings.CutPrefix(path, dropped)
			return within && (rest == "" || rest[0] == '.' || rest[0] == '[')
		})
	})
}

// Differing returns the sorted paths at which two objects differ.
func Differing(a, b Fields) (paths []string) {
	for path := range a {
		if a[path] != b[path] {
			paths = append(paths, path)
		}
	}
	for path := range b {
		if _, shared := a[path]; !shared {
			paths = append(paths, path)
		}
	}
	slices.Sort(paths)
	return paths
}

// Show returns a field's value for a message. It keeps a Secret's data out.
func (f Fields) Show(path string, ofSecret bool) string {
	value, set := f[path]
	switch {
	case !set:
		return "not set"
	case ofSecret && (!strings.HasPrefix(path, "metadata.") || strings.Contains(path, "last-applied-configuration")):
		return "(secret)"
	}
	return fmt.Sprintf("%.120s", value)
}
