// Package admissionregistration declares the kinds of admissionregistration.k8s.io/v1.
package admissionregistration

import (
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

// Group is served at /apis/admissionregistration.k8s.io/v1.
var Group = registry.Group{
	Version:     admissionregistrationv1.SchemeGroupVersion,
	AddToScheme: admissionregistrationv1.AddToScheme,
	Kinds: []registry.Declaration{
		mutatingWebhooks, validatingWebhooks, validatingPolicies, validatingBindings, mutatingPolicies, mutatingBindings,
	},
}
