// Package greeting is the first controller of docs/writing-controllers.md. It keeps a ConfigMap for each Greeting.
package greeting

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/setpoint/setpoint/control"
)

// Greeting has the kind's name. It needs no scheme and no list type.
type Greeting struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Whom string `json:"whom"`
	} `json:"spec"`
	Status struct {
		Conditions []metav1.Condition `json:"conditions,omitempty"`
	} `json:"status"`
}

// DeepCopyObject implements runtime.Object.
func (g *Greeting) DeepCopyObject() runtime.Object {
	copied := *g
	g.DeepCopyInto(&copied.ObjectMeta)
	copied.Status.Conditions = slices.Clone(g.Status.Conditions)
	return &copied
}

var (
	greetings  = control.Namespaced[*Greeting](schema.GroupVersion{Group: "example.com", Version: "v1"}, "greetings")
	configMaps = control.Namespaced[*corev1.ConfigMap](corev1.SchemeGroupVersion, "configmaps")
)

// Controller keeps a ConfigMap for each Greeting.
var Controller = control.Controller[*Greeting]{
	Identity: control.Identity{Name: "greeting"},
	For:      greetings,
	Uses:     []control.Access{configMaps.Own()},
	Plan:     plan,
}

func plan(v control.View, g *Greeting) (p control.Plan[*Greeting]) {
	p.Add(configMaps.Ensure(v, &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: g.Namespace, Name: g.Name, OwnerReferences: greetings.ControlledBy(g)},
		Data:       map[string]string{"text": "Hello, " + g.Spec.Whom},
	})...)
	ready := control.Condition("Ready", true, "Written", "")
	if len(p.Writes) > 0 {
		ready = control.Condition("Ready", false, "Writing", "")
	}
	p.Status = &Greeting{}
	p.Status.Status.Conditions = []metav1.Condition{ready}
	return p
}
