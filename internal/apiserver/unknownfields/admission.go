// Package unknownfields treats a field that came after the cluster's version as that version treats any field that it
// does not know: it is dropped, with a warning or a refusal as fieldValidation asks.
//
// Upstream does that while decoding. Here it is the first step of admission, which has the stored object too. A field
// that the stored object has is left alone, so that what was written under a later version can be read and sent back.
package unknownfields

import (
	"context"
	"fmt"
	"reflect"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/warning"
)

var _ admission.MutationInterface = (*Pruner)(nil)

type textBodyKey struct{}

// WithTextBody marks a request whose body names its fields. In protobuf, an unknown one is dropped in silence.
func WithTextBody(ctx context.Context) context.Context {
	return context.WithValue(ctx, textBodyKey{}, true)
}

// Handles implements admission.Interface.
func (p *Pruner) Handles(operation admission.Operation) bool {
	return len(p.unknown) > 0 && (operation == admission.Create || operation == admission.Update)
}

// Admit implements admission.MutationInterface.
func (p *Pruner) Admit(ctx context.Context, a admission.Attributes, _ admission.ObjectInterfaces) error {
	found, mentions := p.find(a.GetObject()), mentionsIn(ctx)
	if len(found) == 0 && len(mentions) == 0 {
		return nil
	}
	stored, dropped := sets.New[string](), sets.New[string]()
	for _, place := range p.find(a.GetOldObject()) {
		stored.Insert(place.field)
	}
	var faults []error
	for _, place := range found {
		if !stored.Has(place.field) {
			place.clear()
			dropped.Insert(place.field)
			faults = append(faults, unknownField(place.path))
		}
	}
	for _, m := range mentions {
		if m.misfit || m.zero && !stored.Has(m.field) {
			faults = append(faults, unknownField(m.path))
		}
	}
	if len(faults) == 0 {
		return nil
	}
	if obj, ok := a.GetObject().(metav1.Object); ok {
		obj.SetManagedFields(p.disown(obj.GetManagedFields(), reflect.TypeOf(obj), dropped))
	}
	if ctx.Value(textBodyKey{}) == nil {
		return nil
	}
	return report(ctx, a.GetKind(), fieldValidationOf(a), faults)
}

func fieldValidationOf(a admission.Attributes) string {
	switch options := a.GetOperationOptions().(type) {
	case *metav1.CreateOptions:
		return options.FieldValidation
	case *metav1.UpdateOptions:
		return options.FieldValidation
	}
	return ""
}

func report(ctx context.Context, kind schema.GroupVersionKind, directive string, faults []error) error {
	if directive == metav1.FieldValidationIgnore {
		return nil
	}
	if directive != metav1.FieldValidationStrict {
		for _, fault := range faults {
			warning.AddWarning(ctx, "", fault.Error())
		}
		return nil
	}
	err := runtime.NewStrictDecodingError(faults)
	if info, _ := request.RequestInfoFrom(ctx); info.Verb == "patch" {
		return apierrors.NewInvalid(schema.GroupKind{}, "", field.ErrorList{
			field.Invalid(field.NewPath("patch"), field.OmitValueType{}, err.Error()),
		})
	}
	return apierrors.NewBadRequest(
		fmt.Sprintf("%[1]s in version %[2]q cannot be handled as a %[1]s: %[3]v", kind.Kind, kind.Version, err))
}
