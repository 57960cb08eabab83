package history

import (
	"reflect"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/setpoint/setpoint/internal/api/poddefaults"
	"github.com/setpoint/setpoint/internal/api/quantity"
)

// A patch is a revision's data: the strategic merge patch that gives a workload its template back.
type patch[Template any] struct {
	Spec struct {
		Template Template `json:"template"`
	} `json:"spec"`
}

// encode goes through a map to sort the keys at every depth, because kubectl and upstream's controllers
// compare the data byte for byte with what they would have written.
func encode(template *corev1.PodTemplateSpec) []byte {
	var sorted patch[map[string]any]
	if err := json.Unmarshal(mustMarshal(template), &sorted.Spec.Template); err != nil {
		panic(err) // it has just been marshalled
	}
	sorted.Spec.Template["$patch"] = "replace"
	return mustMarshal(sorted)
}

// decode returns nil for data that holds no template. Anyone may create a revision, and the server
// does not look inside.
func decode(revision *appsv1.ControllerRevision) *corev1.PodTemplateSpec {
	var data patch[*corev1.PodTemplateSpec]
	if quantity.CheckJSON(revision.Data.Raw, reflect.TypeOf(data)) != nil || json.Unmarshal(revision.Data.Raw, &data) != nil {
		return nil
	}
	return data.Spec.Template
}

// hasTemplate reports whether a revision holds the template, ignoring defaults. A revision's data is stored as it was
// written, while a workload's template gains the defaults of each new release.
func hasTemplate(revision *appsv1.ControllerRevision, template *corev1.PodTemplateSpec) bool {
	recorded := decode(revision)
	if recorded == nil {
		return false
	}
	if equality.Semantic.DeepEqual(recorded, template) {
		return true
	}
	template = template.DeepCopy()
	poddefaults.Spec(&template.Spec)
	poddefaults.Spec(&recorded.Spec)
	return equality.Semantic.DeepEqual(recorded, template)
}
