package extension

import (
	"context"
	"strings"

	"github.com/google/cel-go/cel"
	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/cel/environment"

	"github.com/setpoint/setpoint/internal/api/features"
)

// CELVersion refuses a definition whose new rules call a function that came after the cluster's version. The library
// has compiled them already, but with the functions of its own version.
type CELVersion struct{ Features features.Set }

var _ admission.ValidationInterface = CELVersion{}

// Handles implements admission.Interface.
func (c CELVersion) Handles(operation admission.Operation) bool {
	return !c.Features.Enabled(features.AllCELLibraries) && (operation == admission.Create || operation == admission.Update)
}

// Validate implements admission.ValidationInterface.
func (c CELVersion) Validate(_ context.Context, a admission.Attributes, _ admission.ObjectInterfaces) error {
	expressions := expressionsOf(a.GetObject())
	if len(expressions) == 0 {
		return nil
	}
	env, err := environment.MustBaseEnvSet(c.Features.Compatibility()).NewExpressionsEnv().
		Extend(cel.Variable("self", cel.DynType), cel.Variable("oldSelf", cel.DynType))
	if err != nil {
		return apierrors.NewInternalError(err)
	}
	faults := map[string]string{} // by expression, and "" for one that may stay
	for _, stored := range expressionsOf(a.GetOldObject()) {
		faults[stored.text] = ""
	}
	var errs field.ErrorList
	for _, e := range expressions {
		if _, known := faults[e.text]; !known {
			faults[e.text] = unknownFunction(env, e.text)
		}
		if fault := faults[e.text]; fault != "" {
			errs = append(errs, field.Invalid(e.at, e.rule, "compilation failed: "+fault))
		}
	}
	if len(errs) > 0 {
		return apierrors.NewInvalid(a.GetKind().GroupKind(), a.GetName(), errs)
	}
	return nil
}

// unknownFunction passes over other faults, which come from checking without the schema.
func unknownFunction(env *cel.Env, expression string) string {
	if _, issues := env.Compile(expression); strings.Contains(issues.String(), "undeclared reference") {
		return issues.String()
	}
	return ""
}

type expression struct {
	at   *field.Path
	rule apiextensions.ValidationRule
	text string
}

func expressionsOf(obj runtime.Object) (all []expression) {
	definition, ok := obj.(*apiextensions.CustomResourceDefinition)
	if !ok {
		return nil
	}
	spec := field.NewPath("spec")
	if schema := definition.Spec.Validation; schema != nil {
		all = appendExpressions(all, spec.Child("validation", "openAPIV3Schema"), schema.OpenAPIV3Schema)
	}
	for i, version := range definition.Spec.Versions {
		if version.Schema != nil {
			at := spec.Child("versions").Index(i).Child("schema", "openAPIV3Schema")
			all = appendExpressions(all, at, version.Schema.OpenAPIV3Schema)
		}
	}
	return all
}

func appendExpressions(all []expression, at *field.Path, schema *apiextensions.JSONSchemaProps) []expression {
	if schema == nil {
		return all
	}
	for i, rule := range schema.XValidations {
		at := at.Child("x-kubernetes-validations").Index(i)
		all = append(all, expression{at.Child("rule"), rule, rule.Rule})
		if rule.MessageExpression != "" {
			all = append(all, expression{at.Child("messageExpression"), rule, rule.MessageExpression})
		}
	}
	for name, property := range schema.Properties {
		all = appendExpressions(all, at.Child("properties").Key(name), &property)
	}
	if schema.Items != nil {
		all = appendExpressions(all, at.Child("items"), schema.Items.Schema)
	}
	if schema.AdditionalProperties != nil {
		all = appendExpressions(all, at.Child("additionalProperties"), schema.AdditionalProperties.Schema)
	}
	return all
}
