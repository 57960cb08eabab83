package authorization

import (
	"context"

	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

// validator first drops the selectors from a review's question, if their feature is off.
func validator[T any](asked func(T) question, rule func(check.Field, T)) func(context.Context, T) error {
	return func(ctx context.Context, review T) error {
		if a := asked(review).ResourceAttributes; a != nil && !features.From(ctx).Enabled(features.AuthorizeWithSelectors) {
			a.FieldSelector, a.LabelSelector = nil, nil
		}
		if errs := check.Rules(rule)(review, features.From(ctx)); len(errs) > 0 {
			return apierrors.NewInvalid(schema.GroupKind{Group: authorizationv1.GroupName}, "", errs)
		}
		return nil
	}
}

func validateReview(at check.Field, review *authorizationv1.SubjectAccessReview) {
	validateSpec(at.Child("spec"), review.Spec)
	requireNoMetadata(at, review.ObjectMeta, "must be empty")
}

func validateSelfReview(at check.Field, review *authorizationv1.SelfSubjectAccessReview) {
	question(review.Spec).validate(at.Child("spec"))
	requireNoMetadata(at, review.ObjectMeta, "must be empty")
}

// validateLocalReview keeps the question within the namespace in which the caller may ask.
func validateLocalReview(at check.Field, review *authorizationv1.LocalSubjectAccessReview) {
	spec, meta := at.Child("spec"), review.ObjectMeta
	validateSpec(spec, review.Spec)
	meta.Namespace = ""
	requireNoMetadata(at, meta, "must be empty except for namespace")
	if a := review.Spec.ResourceAttributes; a != nil {
		spec.Child("resourceAttributes", "namespace").Must(
			a.Namespace == review.Namespace, a.Namespace, "must match metadata.namespace")
	}
	a := review.Spec.NonResourceAttributes
	spec.Child("nonResourceAttributes").Must(a == nil, a, "disallowed on this kind of request")
}

func requireNoMetadata(at check.Field, meta metav1.ObjectMeta, detail string) {
	meta.ManagedFields = nil // the server's own addition
	at.Child("metadata").Must(equality.Semantic.DeepEqual(meta, metav1.ObjectMeta{}), meta, detail)
}

func validateSpec(at check.Field, spec authorizationv1.SubjectAccessReviewSpec) {
	questionIn(spec).validate(at)
	at.Child("user").Must(spec.User != "" || len(spec.Groups) > 0, spec.User, "at least one of user or group must be specified")
}

func (q question) validate(at check.Field) {
	a := q.ResourceAttributes
	if a == nil {
		at.Child("resourceAttributes").Must(q.NonResourceAttributes != nil, a,
			"exactly one of nonResourceAttributes or resourceAttributes must be specified")
		return
	}
	at.Child("nonResourceAttributes").Must(q.NonResourceAttributes == nil,
		q.NonResourceAttributes, "cannot be specified in combination with resourceAttributes")

	// An operator that this server does not know may be a newer client's.
	if s := a.FieldSelector; s != nil {
		at := at.Child("resourceAttributes", "fieldSelector")
		validateSelectorForm(at, s.RawSelector, len(s.Requirements))
		for at, requirement := range check.Each(at.Child("requirements"), s.Requirements) {
			at.Add(metavalidation.ValidateFieldSelectorRequirement(requirement,
				metavalidation.FieldSelectorValidationOptions{AllowUnknownOperatorInRequirement: true}, at.Path)...)
		}
	}
	if s := a.LabelSelector; s != nil {
		at := at.Child("resourceAttributes", "labelSelector")
		validateSelectorForm(at, s.RawSelector, len(s.Requirements))
		for at, requirement := range check.Each(at.Child("requirements"), s.Requirements) {
			at.Add(metavalidation.ValidateLabelSelectorRequirement(requirement,
				metavalidation.LabelSelectorValidationOptions{AllowUnknownOperatorInRequirement: true}, at.Path)...)
		}
	}
}

func validateSelectorForm(at check.Field, raw string, requirements int) {
	at.Child("rawSelector").Must(raw == "" || requirements == 0, raw, "may not be specified at the same time as requirements")
	if raw == "" && requirements == 0 {
		at.Child("requirements").Required("a selector needs requirements or rawSelector")
	}
}
