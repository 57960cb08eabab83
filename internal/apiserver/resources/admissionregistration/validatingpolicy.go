package admissionregistration

import (
	"cmp"
	"fmt"
	"strings"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apiserver/pkg/admission/plugin/policy/validating"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

const (
	maxAuditAnnotations    = 20
	maxAuditExpressionSize = 5 << 10
)

var validatingPolicies = &registry.Kind[*admissionregistrationv1.ValidatingAdmissionPolicy]{
	Resource:           "validatingadmissionpolicies",
	Categories:         categories,
	ClusterScoped:      true,
	UpdateNeedsVersion: true,
	PlainFinalizers:    true,
	Default: func(p *admissionregistrationv1.ValidatingAdmissionPolicy) {
		p.Spec.FailurePolicy = cmp.Or(p.Spec.FailurePolicy, new(admissionregistrationv1.Fail))
		defaultMatch(p.Spec.MatchConstraints)
	},
	Generation: func(p, old *admissionregistrationv1.ValidatingAdmissionPolicy) bool {
		return !equality.Semantic.DeepEqual(p.Spec, old.Spec)
	},
	Validate: check.Rules(validateValidatingPolicy),
	Columns: []registry.Column[*admissionregistrationv1.ValidatingAdmissionPolicy]{
		registry.Number("Validations", "How many validations it has.",
			func(p *admissionregistrationv1.ValidatingAdmissionPolicy) int { return len(p.Spec.Validations) }),
		paramKindColumn(validatingParamKind),
		registry.Age[*admissionregistrationv1.ValidatingAdmissionPolicy](),
	},
	Status: &registry.Status[*admissionregistrationv1.ValidatingAdmissionPolicy]{
		Prepare: func(p, old *admissionregistrationv1.ValidatingAdmissionPolicy) {
			metav1.ResetObjectMetaForStatus(p, old)
		},
		Ignores:  []string{"metadata"},
		Validate: check.UpdateRules(validatePolicyStatus),
	},
	Routes: guardParamKind(validatingParamKind),
}

var validatingBindings = &registry.Kind[*admissionregistrationv1.ValidatingAdmissionPolicyBinding]{
	Resource:           "validatingadmissionpolicybindings",
	Categories:         categories,
	ClusterScoped:      true,
	UpdateNeedsVersion: true,
	PlainFinalizers:    true,
	Default:            func(b *admissionregistrationv1.ValidatingAdmissionPolicyBinding) { defaultMatch(b.Spec.MatchResources) },
	Generation: func(b, old *admissionregistrationv1.ValidatingAdmissionPolicyBinding) bool {
		return !equality.Semantic.DeepEqual(b.Spec, old.Spec)
	},
	Validate: check.Rules(func(at check.Field, b *admissionregistrationv1.ValidatingAdmissionPolicyBinding) {
		validateBinding(at.Child("spec"), validatingBinding(b))
		validateActions(at.Child("spec", "validationActions"), b.Spec.ValidationActions)
	}),
	Columns: bindingColumns(validatingBinding),
	Routes:  guardParamRef(validatingBinding, validatingParamKind),
}

func validatingParamKind(p *admissionregistrationv1.ValidatingAdmissionPolicy) *admissionregistrationv1.ParamKind {
	return p.Spec.ParamKind
}

func validatingBinding(b *admissionregistrationv1.ValidatingAdmissionPolicyBinding) binding {
	return binding{PolicyName: b.Spec.PolicyName, ParamRef: b.Spec.ParamRef, MatchResources: b.Spec.MatchResources}
}

func validateValidatingPolicy(at check.Field, p *admissionregistrationv1.ValidatingAdmissionPolicy) {
	at, spec := at.Child("spec"), &p.Spec
	validatePolicy(at, spec.FailurePolicy, spec.ParamKind, spec.MatchConstraints, spec.MatchConditions)
	expressions := validateVariables(at.Child("variables"), spec.Variables, spec.ParamKind != nil)
	if len(spec.Validations)+len(spec.AuditAnnotations) == 0 {
		for _, name := range []string{"validations", "auditAnnotations"} {
			at.Child(name).Required("validations or auditAnnotations must contain at least one item")
		}
	}
	for at, rule := range check.Each(at.Child("validations"), spec.Validations) {
		validateValidation(at, rule, expressions)
	}
	annotations, keys := at.Child("auditAnnotations"), check.Unique[string]{}
	annotations.Must(len(spec.AuditAnnotations) <= maxAuditAnnotations, len(spec.AuditAnnotations),
		fmt.Sprintf("must not have more than %d auditAnnotations", maxAuditAnnotations))
	for at, annotation := range check.Each(annotations, spec.AuditAnnotations) {
		if at.Child("key").Must(p.Name != "", annotation.Key, "requires metadata.name be non-empty") {
			at.Child("key").Is(p.Name+"/"+annotation.Key, check.QualifiedName)
		}
		keys.Add(at.Child("key"), annotation.Key)
		if value := strings.TrimSpace(annotation.ValueExpression); len(value) > maxAuditExpressionSize {
			at.Child("valueExpression").Required(fmt.Sprintf("must not exceed %d bytes in length", maxAuditExpressionSize))
		} else {
			expressions.need(at.Child("valueExpression"), &validating.AuditAnnotationCondition{ValueExpression: value})
		}
	}
}

func validateValidation(at check.Field, rule admissionregistrationv1.Validation, expressions scope) {
	expressions.need(at.Child("expression"), &validating.ValidationCondition{Expression: rule.Expression})
	if text := rule.MessageExpression; text != "" &&
		at.Child("messageExpression").Must(!blank(text), text, "must be non-empty if specified") {
		expressions.declared.HasAuthorizer = false
		expressions.need(at.Child("messageExpression"), &validating.MessageExpressionCondition{MessageExpression: text})
	}
	if text := rule.Message; text != "" && at.Child("message").Must(!blank(text), text, "must be non-empty if specified") {
		at.Child("message").Must(!strings.ContainsAny(strings.TrimSpace(text), "\r\n"), text, "must not contain line breaks")
	}
	check.OneOfIfSet(at.Child("reason"), rule.Reason,
		metav1.StatusReasonForbidden, metav1.StatusReasonInvalid, metav1.StatusReasonRequestEntityTooLarge)
}

func validateActions(at check.Field, actions []admissionregistrationv1.ValidationAction) {
	seen := check.Unique[admissionregistrationv1.ValidationAction]{}
	for at, action := range check.Each(at, actions) {
		check.OneOf(at, action, admissionregistrationv1.Audit, admissionregistrationv1.Deny, admissionregistrationv1.Warn)
		seen.Add(at, action)
	}
	at.Must(!seen[admissionregistrationv1.Deny] || !seen[admissionregistrationv1.Warn],
		actions, "must not contain both Deny and Warn")
	at.Require(len(actions) > 0)
}

func validatePolicyStatus(at check.Field, p, _ *admissionregistrationv1.ValidatingAdmissionPolicy) {
	at = at.Child("status")
	at.Add(metavalidation.ValidateConditions(p.Status.Conditions, at.Child("conditions").Path)...)
	if p.Status.TypeChecking == nil {
		return
	}
	for at, finding := range check.Each(at.Child("typeChecking", "expressionWarnings"),
		p.Status.TypeChecking.ExpressionWarnings) {
		at.Child("warning").Need(finding.Warning)
		at.Child("fieldRef").Require(!blank(finding.FieldRef))
	}
}
