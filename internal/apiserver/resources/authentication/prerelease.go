package authentication

import (
	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/api/authentication/v1alpha1"
	"k8s.io/api/authentication/v1beta1"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

// GroupV1beta1 is served at /apis/authentication.k8s.io/v1beta1.
var GroupV1beta1 = registry.Group{
	Version:     v1beta1.SchemeGroupVersion,
	AddToScheme: v1beta1.AddToScheme,
	Kinds: []registry.Declaration{
		registry.UnstoredAlias[*v1beta1.SelfSubjectReview, *authenticationv1.SelfSubjectReview](selfReviews),
	},
}

// GroupV1alpha1 is served at /apis/authentication.k8s.io/v1alpha1.
var GroupV1alpha1 = registry.Group{
	Version:     v1alpha1.SchemeGroupVersion,
	AddToScheme: v1alpha1.AddToScheme,
	Kinds: []registry.Declaration{
		registry.UnstoredAlias[*v1alpha1.SelfSubjectReview, *authenticationv1.SelfSubjectReview](selfReviews),
	},
}

func selfReviews(env *registry.Env) registry.Routes {
	return registry.Routes{"selfsubjectreviews": reviews(env)["selfsubjectreviews"]}
}
