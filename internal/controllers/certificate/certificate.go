// Package certificate implements the controllers of CertificateSigningRequests: the approver of kubelets' client
// certificates, the signer for the kubernetes.io signer names, and the cleaner of old requests.
package certificate

import (
	"crypto/x509"
	"encoding/pem"
	"errors"
	"slices"

	certificatesv1 "k8s.io/api/certificates/v1"

	"github.com/setpoint/setpoint/control"
)

type (
	request   = *certificatesv1.CertificateSigningRequest
	condition = certificatesv1.CertificateSigningRequestCondition
	plan      = control.Plan[request]
)

func identity(name string) control.Identity {
	return control.Identity{Name: name, Component: "certificate-controller"}
}

// onSigners declares the permission that admission requires of whoever approves or signs for the named signers.
func onSigners(verb control.Verb, names ...string) control.Access {
	signers := control.Resource{GroupVersionResource: certificatesv1.SchemeGroupVersion.WithResource("signers")}
	return control.Access{Resource: signers, Verbs: []control.Verb{verb}, Names: names}
}

func hasCondition(r request, kinds ...certificatesv1.RequestConditionType) bool {
	return slices.ContainsFunc(r.Status.Conditions, func(c condition) bool { return slices.Contains(kinds, c.Type) })
}

// isPending reports whether a request has no certificate yet, and is neither denied nor failed.
func isPending(r request) bool {
	return len(r.Status.Certificate) == 0 &&
		!hasCondition(r, certificatesv1.CertificateDenied, certificatesv1.CertificateFailed)
}

// parse returns the PKCS #10 request, if its signer may sign it.
func parse(r request) (*x509.CertificateRequest, error) {
	block, _ := pem.Decode(r.Spec.Request)
	if block == nil {
		return nil, errors.New("PEM block type must be CERTIFICATE REQUEST")
	}
	parsed, err := x509.ParseCertificateRequest(block.Bytes)
	if err == nil {
		err = parsed.CheckSignature()
	}
	if err != nil {
		return nil, err
	}
	return parsed, signers[r.Spec.SignerName](parsed, r.Spec.Usages)
}
