package apps

import (
	"bytes"
	"encoding/json"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

var controllerRevisions = &registry.Kind[*appsv1.ControllerRevision]{
	Resource: "controllerrevisions",
	Validate: check.Rules(func(at check.Field, r *appsv1.ControllerRevision) {
		check.Min(at.Child("revision"), r.Revision, 0)
	}),
	ValidateCreate: check.Rules(func(at check.Field, r *appsv1.ControllerRevision) {
		if data := bytes.TrimSpace(r.Data.Raw); at.Child("data").Require(len(data) > 0) {
			at.Child("data").Must(data[0] == '{' && json.Valid(data), "<value omitted>", "must be a JSON object")
		}
	}),
	ValidateUpdate: check.UpdateRules(func(at check.Field, r, old *appsv1.ControllerRevision) {
		check.Immutable(at.Child("data"), r.Data, old.Data)
	}),
	Columns: []registry.Column[*appsv1.ControllerRevision]{
		registry.Text("Controller", "Whose history it belongs to.", revisionOwner),
		registry.Number(
			"Revision", "Its place in that history.",
			func(r *appsv1.ControllerRevision) int64 { return r.Revision }).Typed("string"),
		registry.Age[*appsv1.ControllerRevision](),
	},
}

func revisionOwner(r *appsv1.ControllerRevision) string {
	owner := metav1.GetControllerOfNoCopy(r)
	if owner == nil {
		return "<none>"
	}
	return strings.ToLower(schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind().String()) + "/" + owner.Name
}
