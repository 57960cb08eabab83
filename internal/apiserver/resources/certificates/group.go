// Package certificates declares the kinds of certificates.k8s.io/v1.
package certificates

import (
	certificatesv1 "k8s.io/api/certificates/v1"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

// Group is served at /apis/certificates.k8s.io/v1.
var Group = registry.Group{
	Version:     certificatesv1.SchemeGroupVersion,
	AddToScheme: certificatesv1.AddToScheme,
	Kinds:       []registry.Declaration{signingRequests, trustBundles, podRequests},
}
