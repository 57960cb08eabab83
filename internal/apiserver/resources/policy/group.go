// Package policy declares the kinds of policy/v1.
package policy

import (
	policyv1 "k8s.io/api/policy/v1"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

// Group is served at /apis/policy/v1.
var Group = registry.Group{
	Version:     policyv1.SchemeGroupVersion,
	AddToScheme: addToScheme,
	Kinds:       []registry.Declaration{disruptionBudgets},
}
