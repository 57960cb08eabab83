package quantity

import (
	"bytes"
	"encoding/json"
	"errors"
	"reflect"
	"slices"
	"strconv"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/kubernetes/scheme"
)

// fill gives each list and map one item, and each string the given text. It numbers the quantities.
func fill(v reflect.Value, text string, quantities *[]string, within ...reflect.Type) {
	switch {
	case !v.CanSet() || slices.Contains(within, v.Type()):
	case v.Type() == reflect.TypeFor[resource.Quantity]():
		marker := strconv.Itoa(700001 + 10*len(*quantities))
		*quantities = append(*quantities, marker)
		v.Set(reflect.ValueOf(resource.MustParse(marker)))
	case v.Kind() == reflect.String:
		v.SetString(text)
	case v.Kind() == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(v.Elem(), text, quantities, within...)
	case v.Kind() == reflect.Slice && v.Type().Elem().Kind() != reflect.Uint8:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fill(v.Index(0), text, quantities, within...)
	case v.Kind() == reflect.Map:
		value := reflect.New(v.Type().Elem()).Elem()
		fill(value, text, quantities, within...)
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(reflect.ValueOf(text).Convert(v.Type().Key()), value)
	case v.Kind() == reflect.Struct:
		within = append(within, v.Type()) // some contain themselves
		for i := range v.NumField() {
			fill(v.Field(i), text, quantities, within...)
		}
	}
}

func TestEveryQuantityOfEveryKindIsCheckedAndNothingElse(t *testing.T) {
	const huge = "1e-999" // as long as a marker
	checker, binary, checked := NewChecker(scheme.Scheme), protobuf.NewSerializer(scheme.Scheme, scheme.Scheme), 0
	for kind, goType := range scheme.Scheme.AllKnownTypes() {
		if _, isObject := goType.FieldByName("ObjectMeta"); !isObject {
			continue
		}
		var markers []string
		value := reflect.New(goType)
		fill(value.Elem(), huge, &markers)
		obj := value.Interface().(runtime.Object)
		obj.GetObjectKind().SetGroupVersionKind(kind)
		asJSON, jsonErr := json.Marshal(obj)
		asProtobuf, protobufErr := runtime.Encode(binary, obj)
		if err := errors.Join(jsonErr, protobufErr, checker.JSON(asJSON, ""), checker.Protobuf(asProtobuf, "")); err != nil {
			t.Fatalf("%v with ordinary quantities: %v", kind, err)
		}
		for _, marker := range markers {
			checked++
			for _, err := range []error{
				checker.JSON(bytes.Replace(asJSON, []byte(marker), []byte(huge), 1), "ConfigMap"),
				checker.Protobuf(bytes.Replace(asProtobuf, []byte(marker), []byte(huge), 1), "ConfigMap"),
			} {
				if !errors.Is(err, ErrOutOfRange) {
					t.Errorf("%v, quantity %d: got %v", kind, slices.Index(markers, marker), err)
				}
			}
		}
	}
	if checked < 100 {
		t.Errorf("only %d quantities were found", checked)
	}
}

func TestAnOrdinaryObjectIsCheckedWithoutAllocating(t *testing.T) {
	pod, checker := &corev1.Pod{}, NewChecker(scheme.Scheme)
	fill(reflect.ValueOf(pod).Elem(), "0e1234ab-1e234-4e567-8e901-23456e78901a <a&b>", new([]string))
	pod.APIVersion, pod.Kind = "v1", "Pod"
	asJSON, _ := json.Marshal(pod)
	asProtobuf, _ := runtime.Encode(protobuf.NewSerializer(scheme.Scheme, scheme.Scheme), pod)
	allocations := testing.AllocsPerRun(10, func() {
		if err := errors.Join(checker.JSON(asJSON, "Pod"), checker.Protobuf(asProtobuf, "Pod")); err != nil {
			t.Fatal(err)
		}
	})
	if allocations > 0 {
		t.Errorf("it takes %v allocations", allocations)
	}
}

func FuzzJSON(f *testing.F) {
	for _, seed := range []string{`"1e-999"`, `1E+999`, `" .e0999"`, `"1.5e95"`, `"100m"`, `"1e4294968295"`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, document string) {
		var q resource.Quantity
		if CheckJSON([]byte(document), reflect.TypeOf(q)) != nil || json.Unmarshal([]byte(document), &q) != nil {
			return
		}
		if scale := q.AsDec().Scale(); scale < -maxDigits || scale > maxDigits {
			t.Errorf("%s passed, and has the scale %d", document, scale)
		}
	})
}
