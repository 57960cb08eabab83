package limits

import (
	"context"
	"math"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/cel"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/listtype"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/objectmeta"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/validation"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/admission"
	celconfig "k8s.io/apiserver/pkg/apis/cel"

	"github.com/setpoint/setpoint/internal/api/quantity/quantitycel"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

const (
	// maxUncheckedValues is how many values can all be invalid without taking long to report.
	maxUncheckedValues = 3000
	// maxCustomErrors is generous, since an update may keep the errors that a stricter schema has brought about.
	maxCustomErrors = 1000
)

// customErrorLimit refuses a large custom resource that has very many errors. The library would collect them all, which
// takes time by the square of their number. So a large object is validated beforehand, in small parts.
type customErrorLimit struct{ cache registry.Cache }

func (customErrorLimit) Handles(operation admission.Operation) bool {
	return operation == admission.Create || operation == admission.Update
}

func (l customErrorLimit) Admit(ctx context.Context, request admission.Attributes, _ admission.ObjectInterfaces) error {
	custom, ok := request.GetObject().(runtime.Unstructured)
	if !ok {
		return nil
	}
	content := custom.UnstructuredContent()
	if countValues(content, math.MaxInt)-countValues(content["metadata"], math.MaxInt) <= maxUncheckedValues {
		return nil
	}
	crd, found := registry.Get[*apiextensions.CustomResourceDefinition](
		l.cache, "", request.GetResource().GroupResource().String())
	if !found {
		return nil
	}
	version, err := apiextensions.GetSchemaForVersion(crd, request.GetKind().Version)
	if err != nil || version == nil {
		return err
	}
	structural, err := schema.NewStructural(version.OpenAPIV3Schema)
	if err != nil {
		return err
	}
	errs := validateInParts(nil, content, &schemaPart{Structural: structural}, nil)
	errs = append(errs, listtype.ValidateListSetsAndMaps(nil, structural, content)...)
	errs = append(errs, objectmeta.Validate(ctx, nil, content, structural, false)...)
	if len(errs) <= maxCustomErrors {
		quantitycel.Limit()
		rules := cel.NewValidator(structural, true, celconfig.PerCallLimit)
		broken, _ := rules.Validate(ctx, nil, structural, content, nil, celconfig.RuntimeCELCostBudget)
		errs = append(errs, broken...)
	}
	if len(errs) <= maxCustomErrors {
		return nil
	}
	return apierrors.NewInvalid(request.GetKind().GroupKind(), request.GetName(), errs[:maxErrors])
}

// A schemaPart makes its validator and its children when they are first needed.
type schemaPart struct {
	*schema.Structural
	validator validation.SchemaValidator
	children  map[string]*schemaPart // by property; "" is for the items of a list and the values of a map
}

func (p *schemaPart) child(name string) *schemaPart {
	inner := p.Items
	if property, found := p.Properties[name]; found {
		inner = &property
	} else {
		name = ""
		if p.AdditionalProperties != nil {
			inner = p.AdditionalProperties.Structural
		}
	}
	if p.children == nil {
		p.children = map[string]*schemaPart{}
	}
	if p.children[name] == nil {
		p.children[name] = &schemaPart{Structural: inner}
	}
	return p.children[name]
}

// validateInParts appends to errs until there are too many. It skips the rules of the large parts themselves.
func validateInParts(at *field.Path, value any, part *schemaPart, errs field.ErrorList) field.ErrorList {
	const small = 100
	if part.Structural == nil || len(errs) > maxCustomErrors {
		return errs
	}
	if countValues(value, small) < small {
		if part.validator == nil {
			part.validator = validation.NewSchemaValidatorFromOpenAPI(part.ToKubeOpenAPI())
		}
		return append(errs, validation.ValidateCustomResource(at, value, part.validator)...)
	}
	switch value := value.(type) {
	case map[string]any:
		for name, inner := range value {
			errs = validateInParts(at.Child(name), inner, part.child(name), errs)
		}
	case []any:
		for i, item := range value {
			errs = validateInParts(at.Index(i), item, part.child(""), errs)
		}
	}
	return errs
}

// countValues counts those of decoded JSON, and stops once it has enough.
func countValues(value any, enough int) int {
	count := 1
	switch value := value.(type) {
	case map[string]any:
		for _, inner := range value {
			if count >= enough {
				break
			}
			count += countValues(inner, enough-count)
		}
	case []any:
		for _, item := range value {
			if count >= enough {
				break
			}
			count += countValues(item, enough-count)
		}
	}
	return count
}
