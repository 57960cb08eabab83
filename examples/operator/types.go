package main

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
)

var scheme = newScheme()

func newScheme() *runtime.Scheme {
	s, version := runtime.NewScheme(), schema.GroupVersion{Group: "example.setpoint.dev", Version: "v1"}
	utilruntime.Must(clientgoscheme.AddToScheme(s))
	s.AddKnownTypes(version, &App{}, &AppList{})
	metav1.AddToGroupVersion(s, version)
	return s
}

// An App is a Deployment with a token that is replaced every day.
type App struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              AppSpec   `json:"spec"`
	Status            AppStatus `json:"status,omitzero"`
}

// AppSpec is what to run.
type AppSpec struct {
	Image string `json:"image"`
	// Replicas is set to 2 by the webhook.
	Replicas *int32 `json:"replicas,omitempty"`
}

// AppStatus has the condition Ready.
type AppStatus struct {
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// AppList is a list of Apps.
type AppList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []App `json:"items"`
}

// DeepCopyObject implements runtime.Object.
func (a *App) DeepCopyObject() runtime.Object {
	copied := *a
	a.DeepCopyInto(&copied.ObjectMeta)
	copied.Status.Conditions = slices.Clone(a.Status.Conditions)
	if a.Spec.Replicas != nil {
		copied.Spec.Replicas = new(*a.Spec.Replicas)
	}
	return &copied
}

// DeepCopyObject implements runtime.Object.
func (l *AppList) DeepCopyObject() runtime.Object {
	copied := &AppList{TypeMeta: l.TypeMeta, ListMeta: *l.DeepCopy()}
	for _, app := range l.Items {
		copied.Items = append(copied.Items, *app.DeepCopyObject().(*App))
	}
	return copied
}
