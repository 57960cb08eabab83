package admission

import (
	"context"
	"crypto/x509"
	"encoding/pem"
	"maps"
	"slices"
	"strings"

	certificatesv1 "k8s.io/api/certificates/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
)

type signingRequest = certificatesv1.CertificateSigningRequest

// certificateApproval lets only those approve or deny a CertificateSigningRequest who may do so for its signer.
func certificateApproval(env *Env) plugin {
	return plugin{validate: func(ctx context.Context, r request) error {
		if _, old, ok := updated[*signingRequest](r, "approval"); ok {
			return checkSigner(ctx, env, r, "approve", old.Spec.SignerName)
		}
		return nil
	}}
}

// certificateSigning lets only those answer a request who may sign for its signer.
func certificateSigning(env *Env) plugin {
	return plugin{validate: func(ctx context.Context, r request) error {
		if csr, old, ok := updated[*signingRequest](r, "status"); ok && !equality.Semantic.DeepEqual(csr.Status, old.Status) {
			return checkSigner(ctx, env, r, "sign", old.Spec.SignerName)
		}
		if asked, old, ok := updated[*certificatesv1.PodCertificateRequest](r, "status"); ok &&
			!equality.Semantic.DeepEqual(asked.Status, old.Status) {
			return checkSigner(ctx, env, r, "sign", old.Spec.SignerName)
		}
		return nil
	}}
}

// clusterTrustBundleAttest lets only those say which authorities a signer has who may attest for it.
func clusterTrustBundleAttest(env *Env) plugin {
	return plugin{validate: func(ctx context.Context, r request) error {
		bundle, ok := written[*certificatesv1.ClusterTrustBundle](r, "")
		if !ok || bundle.Spec.SignerName == "" {
			return nil
		}
		// The garbage collector attests nothing when it changes owners and finalizers. Pods select bundles by label.
		if _, old, ok := updated[*certificatesv1.ClusterTrustBundle](r, ""); ok && bundle.Spec == old.Spec &&
			maps.Equal(bundle.Labels, old.Labels) && maps.Equal(bundle.Annotations, old.Annotations) {
			return nil
		}
		return checkSigner(ctx, env, r, "attest", bundle.Spec.SignerName)
	}}
}

func checkSigner(ctx context.Context, env *Env, r request, verb, signer string) error {
	domain, _, _ := strings.Cut(signer, "/")
	for _, name := range []string{signer, domain + "/*"} {
		if r.allowed(ctx, env,
			authorizer.AttributesRecord{
				Verb: verb, APIGroup: certificatesv1.GroupName, APIVersion: "*", Resource: "signers", Name: name,
			}) {
			return nil
		}
	}
	return r.forbid("user not permitted to %s requests with signerName %q", verb, signer)
}

// certificateSubjectRestriction refuses requests for a client certificate whose rights could never be withdrawn.
func certificateSubjectRestriction(*Env) plugin {
	return plugin{validate: func(_ context.Context, r request) error {
		csr, ok := created[*signingRequest](r)
		if !ok || csr.Spec.SignerName != certificatesv1.KubeAPIServerClientSignerName {
			return nil
		}
		parsed, err := parseSigningRequest(r, csr)
		if err != nil {
			return err
		}
		if slices.Contains(parsed.Subject.Organization, user.SystemPrivilegedGroup) {
			return r.forbid("use of %s signer with %s group is not allowed", csr.Spec.SignerName, user.SystemPrivilegedGroup)
		}
		return nil
	}}
}

func parseSigningRequest(r request, csr *signingRequest) (*x509.CertificateRequest, error) {
	block, _ := pem.Decode(csr.Spec.Request)
	if block == nil {
		return nil, r.forbid("failed to parse CSR: it is not PEM")
	}
	parsed, err := x509.ParseCertificateRequest(block.Bytes)
	if err != nil {
		return nil, r.forbid("failed to parse CSR: %w", err)
	}
	return parsed, nil
}
