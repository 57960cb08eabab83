package certificate

import (
	"crypto"
	"crypto/x509"
	"maps"
	"slices"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

const (
	// DefaultLifetime is upstream's longest lifetime of a certificate.
	DefaultLifetime = 365 * 24 * time.Hour
	// clockSkew lets a machine whose clock is behind accept a new certificate.
	clockSkew = 5 * time.Minute
	// shortLifetime is the lifetime below which clockSkew is added to it, rather than taken out of it.
	shortLifetime = 8 * time.Hour
)

// Certify signs a template for a key, and returns PEM.
type Certify func(template x509.Certificate, key crypto.PublicKey) ([]byte, error)

// OneAuthority returns a SignerOptions.Signers in which one CA signs for all the kubernetes.io signer names.
func OneAuthority(certify Certify) map[string]Certify {
	all := map[string]Certify{}
	for name := range signers {
		all[name] = certify
	}
	return all
}

// SignerOptions say how certificates are made.
type SignerOptions struct {
	// Signers maps a signer name to its CA. Requests for any other name are left to an external signer.
	Signers map[string]Certify
	// Lifetime is that of a certificate whose request asks for no shorter one.
	Lifetime time.Duration
}

// Signer returns the controller that answers the approved requests to Kubernetes' own signers.
func Signer(options SignerOptions) control.Controller[request] {
	return control.Controller[request]{
		Identity: identity("csrsigning"),
		For:      kinds.CertificateSigningRequests,
		Uses:     []control.Access{onSigners("sign", slices.Sorted(maps.Keys(signers))...)},
		When:     func(r request) bool { return options.Signers[r.Spec.SignerName] != nil && isPending(r) },
		Plan:     options.plan,
	}
}

func (o SignerOptions) plan(v control.View, r request) (p plan) {
	if !hasCondition(r, certificatesv1.CertificateApproved) {
		p.Why = "it has not been approved"
		return p
	}
	status := *r.Status.DeepCopy()
	parsed, err := parse(r)
	if err == nil {
		status.Certificate, err = o.Signers[r.Spec.SignerName](o.template(parsed, r.Spec, v.Now()), parsed.PublicKey)
	}
	p.Why = "it is approved, and gets its certificate"
	if err != nil {
		status.Conditions = append(status.Conditions, condition{
			Type: certificatesv1.CertificateFailed, Status: corev1.ConditionTrue, Reason: "SignerValidationFailure",
			Message: err.Error(),
		})
		p.Why = "its signer refuses it: " + err.Error()
	}
	p.Status = &certificatesv1.CertificateSigningRequest{Status: status}
	return p
}

// template takes the names from a request, and none of its other extensions.
func (o SignerOptions) template(
	parsed *x509.CertificateRequest, spec certificatesv1.CertificateSigningRequestSpec, now time.Time,
) x509.Certificate {
	lifetime := o.Lifetime
	if spec.ExpirationSeconds != nil {
		lifetime = min(lifetime, time.Duration(*spec.ExpirationSeconds)*time.Second)
	}
	if lifetime < shortLifetime {
		lifetime += clockSkew
	}
	template := x509.Certificate{
		Subject: parsed.Subject, DNSNames: parsed.DNSNames, IPAddresses: parsed.IPAddresses,
		EmailAddresses: parsed.EmailAddresses, URIs: parsed.URIs,
		NotBefore: now.Add(-clockSkew), NotAfter: now.Add(lifetime - clockSkew),
	}
	for _, u := range spec.Usages {
		template.KeyUsage |= keyUsages[u]
		if extended, found := extendedKeyUsages[u]; found && !slices.Contains(template.ExtKeyUsage, extended) {
			template.ExtKeyUsage = append(template.ExtKeyUsage, extended)
		}
	}
	return template
}
