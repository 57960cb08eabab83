package certificates

import (
	"cmp"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rsa"
	"crypto/x509"

	certificatesv1 "k8s.io/api/certificates/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

type podRequest = certificatesv1.PodCertificateRequest

const (
	defaultPodCertificateSeconds int32 = 24 * 60 * 60
	maxKeyBytes                        = 10 << 10
	maxUIDLength                       = 128
)

var podRequests = &registry.Kind[*podRequest]{
	Resource:           "podcertificaterequests",
	UpdateNeedsVersion: true,
	Default: func(r *podRequest) {
		r.Spec.MaxExpirationSeconds = cmp.Or(r.Spec.MaxExpirationSeconds, new(defaultPodCertificateSeconds))
	},
	ValidateCreate: check.Rules(validatePodRequest),
	ValidateUpdate: check.UpdateRules(func(at check.Field, r, old *podRequest) {
		check.Immutable(at.Child("spec"), r.Spec, old.Spec)
		at.Child("spec").ForbidIf(proofIn(r) != proofIn(old), "the key may not be changed")
	}),
	Fields: map[string]func(*podRequest) string{
		"spec.signerName": podRequestSigner, "spec.podName": podRequestPod, "spec.nodeName": podRequestNode,
	},
	Columns: []registry.Column[*podRequest]{
		registry.Text("PodName", "The Pod that gets the certificate.", podRequestPod),
		registry.Text("ServiceAccountName", "The account of that Pod.",
			func(r *podRequest) string { return r.Spec.ServiceAccountName }),
		registry.Text("NodeName", "The node that asks.", podRequestNode),
		registry.Text("SignerName", "Who is asked to sign.", podRequestSigner),
		registry.Text("State", "How far the request has come.", func(r *podRequest) string { return cmp.Or(outcome(r), "Pending") }),
		registry.Text("UnverifiedUserAnnotations", "What the Pod's author tells the signer.",
			func(r *podRequest) string { return labels.FormatLabels(r.Spec.UnverifiedUserAnnotations) }).Wide(),
	},
	Status: &registry.Status[*podRequest]{
		Prepare:  func(r, old *podRequest) { metav1.ResetObjectMetaForStatus(r, old) },
		Ignores:  []string{"metadata"},
		Validate: check.UpdateRules(validatePodRequestStatus),
	},
}

func podRequestSigner(r *podRequest) string { return r.Spec.SignerName }

func podRequestPod(r *podRequest) string { return r.Spec.PodName }

func podRequestNode(r *podRequest) string { return string(r.Spec.NodeName) }

func validatePodRequest(at check.Field, r *podRequest) {
	at, spec := at.Child("spec"), &r.Spec
	at.Child("signerName").SignerName(spec.SignerName)
	party := func(role, name string, uid types.UID) {
		at.Child(role+"Name").Is(name, check.DNSSubdomain)
		at.Child(role+"UID").Must(uid != "", uid, "must not be empty")
		at.Child(role+"UID").MaxBytes(len(uid), maxUIDLength)
	}
	party("pod", spec.PodName, spec.PodUID)
	party("serviceAccount", spec.ServiceAccountName, spec.ServiceAccountUID)
	party("node", string(spec.NodeName), spec.NodeUID)
	at.Child("maxExpirationSeconds").CertificateLifetime(spec.MaxExpirationSeconds, spec.SignerName)
	at.Child("unverifiedUserAnnotations").SignerAnnotations(spec.UnverifiedUserAnnotations)

	switch proof := proofIn(r); {
	case (proof != keyProof{}) == (len(spec.StubPKCS10Request) > 0):
		at.Invalid(field.OmitValueType{}, "needs stubPKCS10Request, or in v1beta1 pkixPublicKey and proofOfPossession instead")
	case proof != keyProof{}:
		proof.validate(at, spec.PodUID)
	default:
		validateStub(at.Child("stubPKCS10Request"), spec.StubPKCS10Request)
	}
}

func validateStub(at check.Field, stub []byte) {
	if !at.Passes(func() { at.MaxBytes(len(stub), maxKeyBytes) }) {
		return
	}
	request, err := x509.ParseCertificateRequest(stub)
	if at.Must(err == nil, field.OmitValueType{}, "must be a PKCS#10 request in DER") && validateKey(at, request.PublicKey) {
		at.Must(request.CheckSignature() == nil, field.OmitValueType{}, "has an invalid signature")
	}
}

func validateKey(at check.Field, key crypto.PublicKey) bool {
	strong := false
	switch key := key.(type) {
	case ed25519.PublicKey:
		strong = true
	case *ecdsa.PublicKey:
		strong = key.Curve != elliptic.P224()
	case *rsa.PublicKey:
		strong = key.Size() == 3072/8 || key.Size() == 4096/8
	}
	return at.Must(strong, field.OmitValueType{},
		"the key must be one of RSA3072, RSA4096, ECDSAP256, ECDSAP384, ECDSAP521 and ED25519")
}

// requestedKey returns the public key of a valid request.
func requestedKey(r *podRequest) (crypto.PublicKey, error) {
	if len(r.Spec.StubPKCS10Request) == 0 {
		return x509.ParsePKIXPublicKey([]byte(proofIn(r).key))
	}
	request, err := x509.ParseCertificateRequest(r.Spec.StubPKCS10Request)
	if err != nil {
		return nil, err
	}
	return request.PublicKey, nil
}
