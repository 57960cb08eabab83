package certificates

import (
	"cmp"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"

	certificatesv1 "k8s.io/api/certificates/v1"
	"k8s.io/api/certificates/v1beta1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

// What v1 has no field for is carried in these annotations, in base64.
const (
	keyAnnotation   = "certificates.k8s.io/pkix-public-key"
	proofAnnotation = "certificates.k8s.io/proof-of-possession"
)

// PodCertificateRequestsV1beta1 also takes a public key with a signature, in the place of a PKCS#10 request.
var PodCertificateRequestsV1beta1 = &registry.Version[*v1beta1.PodCertificateRequest, *podRequest]{
	Default: func(r *v1beta1.PodCertificateRequest) {
		r.Spec.MaxExpirationSeconds = cmp.Or(r.Spec.MaxExpirationSeconds, new(defaultPodCertificateSeconds))
	},
	ToHub:   podRequestFromBeta,
	FromHub: podRequestToBeta,
	Fields: map[string]string{
		"spec.signerName": "spec.signerName", "spec.podName": "spec.podName", "spec.nodeName": "spec.nodeName",
	},
}

// betaSpec has the fields of v1beta1's spec. Two of them are deprecated there, and must still be served.
type betaSpec struct {
	SignerName                string
	PodName                   string
	PodUID                    types.UID
	ServiceAccountName        string
	ServiceAccountUID         types.UID
	NodeName                  types.NodeName
	NodeUID                   types.UID
	MaxExpirationSeconds      *int32
	PKIXPublicKey             []byte
	ProofOfPossession         []byte
	StubPKCS10Request         []byte
	UnverifiedUserAnnotations map[string]string
}

func podRequestFromBeta(in *v1beta1.PodCertificateRequest) *podRequest {
	spec := betaSpec(in.Spec)
	out := &podRequest{
		ObjectMeta: in.ObjectMeta,
		Spec: certificatesv1.PodCertificateRequestSpec{
			SignerName: spec.SignerName, PodName: spec.PodName, PodUID: spec.PodUID,
			ServiceAccountName: spec.ServiceAccountName, ServiceAccountUID: spec.ServiceAccountUID,
			NodeName: spec.NodeName, NodeUID: spec.NodeUID, MaxExpirationSeconds: spec.MaxExpirationSeconds,
			StubPKCS10Request: spec.StubPKCS10Request, UnverifiedUserAnnotations: spec.UnverifiedUserAnnotations,
		},
		Status: certificatesv1.PodCertificateRequestStatus(in.Status),
	}
	for key, value := range map[string][]byte{keyAnnotation: spec.PKIXPublicKey, proofAnnotation: spec.ProofOfPossession} {
		if len(value) > 0 {
			metav1.SetMetaDataAnnotation(&out.ObjectMeta, key, base64.StdEncoding.EncodeToString(value))
		}
	}
	return out
}

func podRequestToBeta(in *podRequest) *v1beta1.PodCertificateRequest {
	spec, proof := &in.Spec, proofIn(in)
	delete(in.Annotations, keyAnnotation)
	delete(in.Annotations, proofAnnotation)
	return &v1beta1.PodCertificateRequest{
		ObjectMeta: in.ObjectMeta,
		Spec: v1beta1.PodCertificateRequestSpec(betaSpec{
			SignerName: spec.SignerName, PodName: spec.PodName, PodUID: spec.PodUID,
			ServiceAccountName: spec.ServiceAccountName, ServiceAccountUID: spec.ServiceAccountUID,
			NodeName: spec.NodeName, NodeUID: spec.NodeUID, MaxExpirationSeconds: spec.MaxExpirationSeconds,
			PKIXPublicKey: []byte(proof.key), ProofOfPossession: []byte(proof.signature),
			StubPKCS10Request: spec.StubPKCS10Request, UnverifiedUserAnnotations: spec.UnverifiedUserAnnotations,
		}),
		Status: v1beta1.PodCertificateRequestStatus(in.Status),
	}
}

// A keyProof is a public key in PKIX form, and the Pod's UID signed with its private key.
type keyProof struct{ key, signature string }

func proofIn(r *podRequest) keyProof {
	decoded := func(key string) string {
		value, _ := base64.StdEncoding.DecodeString(r.Annotations[key]) // what is malformed fails validation
		return string(value)
	}
	return keyProof{decoded(keyAnnotation), decoded(proofAnnotation)}
}

func (p keyProof) validate(spec check.Field, pod types.UID) {
	at := spec.Child("pkixPublicKey")
	key, err := x509.ParsePKIXPublicKey([]byte(p.key))
	if !at.Must(err == nil, field.OmitValueType{}, "must be a public key in PKIX form") || !validateKey(at, key) {
		return
	}
	digest, signature, proven := sha256.Sum256([]byte(pod)), []byte(p.signature), false
	switch key := key.(type) {
	case ed25519.PublicKey:
		proven = ed25519.Verify(key, []byte(pod), signature)
	case *ecdsa.PublicKey:
		proven = ecdsa.VerifyASN1(key, digest[:], signature)
	case *rsa.PublicKey:
		proven = rsa.VerifyPSS(key, crypto.SHA256, digest[:], signature, nil) == nil
	}
	spec.Child("proofOfPossession").Must(proven, field.OmitValueType{}, "must be the Pod's UID, signed with that key")
}
