// Package authorization declares the kinds of authorization.k8s.io/v1.
package authorization

import (
	authorizationv1 "k8s.io/api/authorization/v1"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

// Group is served at /apis/authorization.k8s.io/v1.
var Group = registry.Group{
	Version:     authorizationv1.SchemeGroupVersion,
	AddToScheme: authorizationv1.AddToScheme,
	Kinds:       []registry.Declaration{registry.Unstored(reviews)},
}
