// Package networking declares the kinds of networking.k8s.io/v1.
package networking

import (
	networkingv1 "k8s.io/api/networking/v1"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

// Group is served at /apis/networking.k8s.io/v1.
var Group = registry.Group{
	Version:     networkingv1.SchemeGroupVersion,
	AddToScheme: networkingv1.AddToScheme,
	Kinds:       []registry.Declaration{ingresses, ingressClasses, policies, addresses, serviceCIDRs},
}
