package apiserver_test

import (
	"encoding/json"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/setpoint/setpoint/internal/apiserver/openapi"
)

// managersAfter has each of the objects written by a manager of its own.
func managersAfter(
	t *testing.T, converter managedfields.TypeConverter, kind schema.GroupVersionKind, objects []runtime.Object,
) []metav1.ManagedFieldsEntry {
	manager, err := managedfields.NewDefaultFieldManager(converter, scheme.Scheme,
		scheme.Scheme, scheme.Scheme, kind, kind.GroupVersion(), "", nil)
	if err != nil {
		t.Fatal(err)
	}
	live, _ := scheme.Scheme.New(kind)
	for i, obj := range objects {
		next := obj.DeepCopyObject()
		next.(metav1.Object).SetManagedFields(live.(metav1.Object).GetManagedFields())
		live = manager.UpdateNoErrors(live, next, string(rune('a'+i)))
	}
	entries := live.(metav1.Object).GetManagedFields()
	for i := range entries {
		entries[i].Time = nil
	}
	return entries
}

func TestTheCheaperConverterTracksTheSameFields(t *testing.T) {
	models, tracked := openapi.NewModels(scheme.Scheme), 0
	for _, kind := range []schema.GroupVersionKind{
		corev1.SchemeGroupVersion.WithKind("Pod"), corev1.SchemeGroupVersion.WithKind("Service"),
		appsv1.SchemeGroupVersion.WithKind("Deployment"),
	} {
		cheaper := models.ForTracking()
		for seed := range int64(12) {
			filler, objects := newFiller(seed), make([]runtime.Object, 3)
			for i := range objects {
				objects[i], _ = scheme.Scheme.New(kind)
				filler.Fill(objects[i])
				objects[i].GetObjectKind().SetGroupVersionKind(kind)
			}
			got, want := managersAfter(t, cheaper, kind, objects), managersAfter(t, models, kind, objects)
			if !equality.Semantic.DeepEqual(got, want) {
				written, _ := json.Marshal(objects)
				t.Errorf("after %s\ngot  %v\nwant %v", written, got, want)
			}
			tracked += len(want)
		}
	}
	if tracked < 36 {
		t.Errorf("only %d managers were compared", tracked)
	}
}
