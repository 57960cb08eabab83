package admissionregistration

import (
	"cmp"
	"strings"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

// A binding is what the bindings of both kinds of policy have in common.
type binding = admissionregistrationv1.MutatingAdmissionPolicyBindingSpec

const unset = "<unset>"

// validatePolicy checks the fields that both kinds of policy have.
func validatePolicy(at check.Field, onFailure *admissionregistrationv1.FailurePolicyType,
	params *admissionregistrationv1.ParamKind,
	match *admissionregistrationv1.MatchResources, conditions []admissionregistrationv1.MatchCondition,
) {
	check.OneOfIfSet(at.Child("failurePolicy"), onFailure, admissionregistrationv1.Fail, admissionregistrationv1.Ignore)
	check.IfSet(at.Child("paramKind"), params, validateParamKind)
	if at := at.Child("matchConstraints"); at.Require(match != nil) {
		validateMatch(at, match)
		at.Child("resourceRules").Require(len(match.ResourceRules) > 0)
	}
	validateMatchConditions(at.Child("matchConditions"), conditions, params != nil)
}

func validateParamKind(at check.Field, params *admissionregistrationv1.ParamKind) {
	if at := at.Child("apiVersion"); at.Need(params.APIVersion) {
		if version, err := schema.ParseGroupVersion(params.APIVersion); err != nil {
			at.Invalid(params.APIVersion, err.Error())
		} else {
			at.IsIfSet(version.Group, check.DNSSubdomain)
			at.Is(version.Version, validation.IsDNS1035Label)
		}
	}
	at.Child("kind").Need(strings.ToLower(params.Kind), validation.IsDNS1035Label)
}

func validateBinding(at check.Field, b binding) {
	at.Child("policyName").Need(b.PolicyName, check.DNSSubdomain)
	check.IfSet(at.Child("paramRef"), b.ParamRef, validateParamRef)
	check.IfSet(at.Child("matchResources"), b.MatchResources, validateMatch)
}

func validateParamRef(at check.Field, ref *admissionregistrationv1.ParamRef) {
	at.Child("name").IsIfSet(ref.Name, content.IsPathSegmentName)
	at.Child("selector").Selector(ref.Selector)
	for _, name := range []string{"name", "selector"} {
		at.Child(name).ForbidIf(ref.Name != "" && ref.Selector != nil, "name and selector are mutually exclusive")
	}
	if ref.Name == "" && ref.Selector == nil {
		at.Required("one of name or selector must be specified")
	}
	check.NeedOneOf(at.Child("parameterNotFoundAction"), ptr.Deref(ref.ParameterNotFoundAction, ""),
		admissionregistrationv1.DenyAction, admissionregistrationv1.AllowAction)
}

func paramKindColumn[P registry.Object](kindOf func(P) *admissionregistrationv1.ParamKind) registry.Column[P] {
	return registry.Text("ParamKind", "The kind of its parameters.", func(policy P) string {
		if params := kindOf(policy); params != nil {
			return params.APIVersion + "/" + params.Kind
		}
		return unset
	})
}

func bindingColumns[B registry.Object](bindingOf func(B) binding) []registry.Column[B] {
	return []registry.Column[B]{
		registry.Text("PolicyName", "The policy that it binds.", func(b B) string { return bindingOf(b).PolicyName }),
		registry.Text("ParamRef", "The parameters that it gives to the policy.", func(b B) string {
			switch ref := bindingOf(b).ParamRef; {
			case ref == nil:
				return unset
			case ref.Name != "":
				return cmp.Or(ref.Namespace, wildcard) + "/" + ref.Name
			default:
				return ref.Selector.String()
			}
		}),
		registry.Age[B](),
	}
}
