package authorization

import (
	"context"
	"slices"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

func reviews(env *registry.Env) registry.Routes {
	r := reviewer{env}
	return registry.Routes{
		"subjectaccessreviews": registry.Review[*authorizationv1.SubjectAccessReview]{
			Validate: validator(func(r *authorizationv1.SubjectAccessReview) question { return questionIn(r.Spec) },
				validateReview),
			Answer: func(ctx context.Context, review *authorizationv1.SubjectAccessReview) {
				review.Status = r.decide(ctx, subject(review.Spec), questionIn(review.Spec))
			},
		},
		"localsubjectaccessreviews": registry.Review[*authorizationv1.LocalSubjectAccessReview]{
			Namespaced: true,
			Validate: validator(func(r *authorizationv1.LocalSubjectAccessReview) question { return questionIn(r.Spec) },
				validateLocalReview),
			Answer: func(ctx context.Context, review *authorizationv1.LocalSubjectAccessReview) {
				review.Status = r.decide(ctx, subject(review.Spec), questionIn(review.Spec))
			},
		},
		"selfsubjectaccessreviews": registry.Review[*authorizationv1.SelfSubjectAccessReview]{
			Validate: validator(func(r *authorizationv1.SelfSubjectAccessReview) question { return question(r.Spec) },
				validateSelfReview),
			Answer: func(ctx context.Context, review *authorizationv1.SelfSubjectAccessReview) {
				caller, _ := request.UserFrom(ctx)
				review.Status = r.decide(ctx, caller, question(review.Spec))
			},
		},
		"selfsubjectrulesreviews": registry.Review[*authorizationv1.SelfSubjectRulesReview]{
			Validate: requireNamespace, Answer: r.listRules,
		},
	}
}

// A question is what somebody wants to do.
type question authorizationv1.SelfSubjectAccessReviewSpec

func questionIn(spec authorizationv1.SubjectAccessReviewSpec) question {
	return question{ResourceAttributes: spec.ResourceAttributes, NonResourceAttributes: spec.NonResourceAttributes}
}

func subject(spec authorizationv1.SubjectAccessReviewSpec) user.Info {
	who := &user.DefaultInfo{Name: spec.User, UID: spec.UID, Groups: spec.Groups, Extra: map[string][]string{}}
	for key, values := range spec.Extra {
		who.Extra[key] = values
	}
	return who
}

type reviewer struct{ env *registry.Env }

func (r reviewer) decide(ctx context.Context, who user.Info, q question) authorizationv1.SubjectAccessReviewStatus {
	attributes := authorizer.AttributesRecord{User: who}
	var problems []string
	if a := q.ResourceAttributes; a != nil {
		attributes = authorizer.AttributesRecord{
			User: who, Verb: a.Verb, ResourceRequest: true, APIGroup: a.Group, APIVersion: a.Version,
			Resource: a.Resource, Subresource: a.Subresource, Namespace: a.Namespace, Name: a.Name,
		}
		problems = addSelectors(&attributes, a)
	} else {
		attributes.Verb, attributes.Path = q.NonResourceAttributes.Verb, q.NonResourceAttributes.Path
	}
	decision, reason, err := r.env.Authorizer.Authorize(ctx, attributes)
	status := authorizationv1.SubjectAccessReviewStatus{
		Allowed: decision == authorizer.DecisionAllow, Denied: decision == authorizer.DecisionDeny, Reason: reason,
	}
	if err != nil {
		problems = slices.Insert(problems, 0, err.Error())
	}
	status.EvaluationError = strings.Join(problems, "; ")
	return status
}

func requireNamespace(_ context.Context, review *authorizationv1.SelfSubjectRulesReview) error {
	if review.Spec.Namespace == "" {
		return apierrors.NewBadRequest("no namespace on request")
	}
	return nil
}

func (r reviewer) listRules(ctx context.Context, review *authorizationv1.SelfSubjectRulesReview) {
	caller, _ := request.UserFrom(ctx)
	rules, missing := r.env.Policy.Held(caller, review.Spec.Namespace)
	status := authorizationv1.SubjectRulesReviewStatus{
		ResourceRules: []authorizationv1.ResourceRule{}, NonResourceRules: []authorizationv1.NonResourceRule{},
	}
	for _, rule := range rules {
		if len(rule.NonResourceURLs) > 0 {
			status.NonResourceRules = append(status.NonResourceRules,
				authorizationv1.NonResourceRule{Verbs: rule.Verbs, NonResourceURLs: rule.NonResourceURLs})
			continue
		}
		status.ResourceRules = append(status.ResourceRules,
			authorizationv1.ResourceRule{
				Verbs: rule.Verbs, APIGroups: rule.APIGroups, Resources: rule.Resources, ResourceNames: rule.ResourceNames,
			})
	}
	if len(missing) > 0 {
		status.EvaluationError = utilerrors.NewAggregate(missing).Error()
	}
	*review = authorizationv1.SelfSubjectRulesReview{Status: status}
}
