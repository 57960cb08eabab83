// Package randomobject generates objects for tests that compare a fast path with the library's implementation. The
// objects are not valid. Their values come from small sets, so that equal parts and equal keys are common.
package randomobject

import (
	"math/rand"
	"reflect"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/randfill"
)

// Samples returns an empty object of each kind that the API server's fast path can write.
func Samples() []runtime.Object {
	return []runtime.Object{
		&corev1.Pod{}, &corev1.Event{}, &corev1.Node{}, &corev1.Endpoints{},
		&appsv1.ReplicaSet{}, &appsv1.Deployment{}, &appsv1.DaemonSet{}, &appsv1.StatefulSet{},
		&batchv1.Job{}, &coordinationv1.Lease{}, &discoveryv1.EndpointSlice{}, &policyv1.PodDisruptionBudget{},
	}
}

// A Source gives the same objects for the same seed.
type Source struct {
	*rand.Rand
	filler *randfill.Filler
}

// New returns a Source.
func New(seed int64) Source {
	pick := func(c randfill.Continue, words ...string) string { return words[c.Intn(len(words))] }
	moment := func(c randfill.Continue) time.Time {
		return []time.Time{{}, time.Unix(1e9, 0).UTC(), time.Unix(1e9, 123456789), time.Unix(2e9, 0)}[c.Intn(4)]
	}
	filler := randfill.New().RandSource(rand.NewSource(seed)).NilChance(0.6).NumElements(0, 2).MaxDepth(16).Funcs(
		func(s *string, c randfill.Continue) { *s = pick(c, "", "a", "b", "c", "d") },
		func(n *int32, c randfill.Continue) { *n = c.Int31n(4) },
		func(n *int64, c randfill.Continue) { *n = c.Int63n(4) },
		func(t *metav1.Time, c randfill.Continue) { t.Time = moment(c) },
		func(t *metav1.MicroTime, c randfill.Continue) { t.Time = moment(c) },
		func(q *resource.Quantity, c randfill.Continue) {
			*q = resource.MustParse(pick(c, "0", "1", "1000m", "1Ki", "1024", "1.5Gi"))
		},
		func(v *intstr.IntOrString, c randfill.Continue) { *v = intstr.Parse(pick(c, "0", "1", "50%")) },
		func(*[]metav1.ManagedFieldsEntry, randfill.Continue) {},
		func(*metav1.TypeMeta, randfill.Continue) {},
	)
	return Source{rand.New(rand.NewSource(seed)), filler}
}

// Like returns a random object of the sample's type.
func (s Source) Like(sample runtime.Object) runtime.Object {
	obj := reflect.New(reflect.TypeOf(sample).Elem()).Interface().(runtime.Object)
	s.filler.Fill(obj)
	return obj
}

// Edited returns a copy in which up to two parts are filled anew, or emptied.
func (s Source) Edited(obj runtime.Object) runtime.Object {
	edited := obj.DeepCopyObject()
	for range s.Intn(3) {
		if part := s.partOf(reflect.ValueOf(edited).Elem()); s.Intn(4) == 0 {
			part.SetZero()
		} else {
			s.filler.Fill(part.Addr().Interface())
		}
	}
	return edited
}

func (s Source) partOf(whole reflect.Value) reflect.Value {
	var parts []reflect.Value
	walk(whole, func(part reflect.Value) { parts = append(parts, part) })
	return parts[1+s.Intn(len(parts)-1)]
}

// walk visits every value that can be set, apart from managedFields and TypeMeta.
func walk(v reflect.Value, visit func(reflect.Value)) {
	if v.Type() == reflect.TypeFor[[]metav1.ManagedFieldsEntry]() || v.Type() == reflect.TypeFor[metav1.TypeMeta]() {
		return
	}
	visit(v)
	switch v.Addr().Interface().(type) {
	case *metav1.Time, *metav1.MicroTime, *resource.Quantity, *intstr.IntOrString:
		return
	}
	switch {
	case v.Kind() == reflect.Pointer && !v.IsNil():
		walk(v.Elem(), visit)
	case v.Kind() == reflect.Slice:
		for _, item := range v.Seq2() {
			walk(item, visit)
		}
	case v.Kind() == reflect.Struct:
		for i := range v.NumField() {
			walk(v.Field(i), visit)
		}
	}
}

// SpellQuantities has each quantity cache its string form, as it does once it has been encoded.
func SpellQuantities(obj runtime.Object) {
	walk(reflect.ValueOf(obj).Elem(), func(part reflect.Value) {
		switch part := part.Addr().Interface().(type) {
		case *resource.Quantity:
			_ = part.String()
		case *corev1.ResourceList:
			for name, amount := range *part {
				_ = amount.String()
				(*part)[name] = amount
			}
		}
	})
}

// DropZeroTimes replaces pointers to a zero time with nil.
func DropZeroTimes(obj runtime.Object) {
	walk(reflect.ValueOf(obj).Elem(), func(part reflect.Value) {
		switch t := part.Interface().(type) {
		case *metav1.Time, *metav1.MicroTime:
			if t.(interface{ IsZero() bool }).IsZero() {
				part.SetZero()
			}
		}
	})
}
