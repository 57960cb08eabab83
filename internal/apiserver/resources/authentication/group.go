// Package authentication declares the kinds of authentication.k8s.io/v1.
package authentication

import (
	authenticationv1 "k8s.io/api/authentication/v1"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

// Group is served at /apis/authentication.k8s.io/v1.
var Group = registry.Group{
	Version:     authenticationv1.SchemeGroupVersion,
	AddToScheme: authenticationv1.AddToScheme,
	Kinds:       []registry.Declaration{registry.Unstored(reviews)},
}
