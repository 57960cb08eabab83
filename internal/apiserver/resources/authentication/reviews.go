package authentication

import (
	"context"

	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

func reviews(env *registry.Env) registry.Routes {
	return registry.Routes{
		"selfsubjectreviews": registry.Review[*authenticationv1.SelfSubjectReview]{Answer: reviewSelf},
		"tokenreviews": registry.Review[*authenticationv1.TokenReview]{
			Validate: requireToken,
			Answer: func(ctx context.Context, review *authenticationv1.TokenReview) {
				review.Status = reviewToken(ctx, env.Bearers, review.Spec)
			},
		},
	}
}

func reviewSelf(ctx context.Context, review *authenticationv1.SelfSubjectReview) {
	who, _ := request.UserFrom(ctx)
	review.ObjectMeta, review.Status.UserInfo = metav1.ObjectMeta{CreationTimestamp: metav1.Now()}, describe(who)
}

func requireToken(_ context.Context, review *authenticationv1.TokenReview) error {
	if review.Spec.Token == "" {
		return apierrors.NewBadRequest("token is required for TokenReview in authentication")
	}
	return nil
}

func reviewToken(
	ctx context.Context, tokens authenticator.Token, spec authenticationv1.TokenReviewSpec,
) authenticationv1.TokenReviewStatus {
	if len(spec.Audiences) > 0 {
		ctx = authenticator.WithAudiences(ctx, spec.Audiences)
	}
	response, ok, err := tokens.AuthenticateToken(ctx, spec.Token)
	switch {
	case err != nil:
		return authenticationv1.TokenReviewStatus{Error: "[invalid bearer token, " + err.Error() + "]"}
	case !ok:
		return authenticationv1.TokenReviewStatus{Error: "invalid bearer token"}
	}
	who := describe(response.User)
	who.Groups = append(who.Groups, user.AllAuthenticated)
	return authenticationv1.TokenReviewStatus{Authenticated: true, User: who, Audiences: response.Audiences}
}

func describe(who user.Info) authenticationv1.UserInfo {
	info := authenticationv1.UserInfo{
		Username: who.GetName(), UID: who.GetUID(), Groups: who.GetGroups(), Extra: map[string]authenticationv1.ExtraValue{},
	}
	for key, values := range who.GetExtra() {
		info.Extra[key] = values
	}
	return info
}
