package certificates

import (
	"context"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"slices"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

type signingRequest = certificatesv1.CertificateSigningRequest

const minExpirationSeconds = 10 * 60

var signingRequests = &registry.Kind[*signingRequest]{
	Resource:       "certificatesigningrequests",
	ShortNames:     []string{"csr"},
	ClusterScoped:  true,
	PrepareCreate:  recordRequester,
	PrepareUpdate:  func(_ context.Context, r, old *signingRequest) { r.Spec = old.Spec },
	Ignores:        []string{"spec"},
	ValidName:      func(string, bool) []string { return nil }, // the library still requires a path segment
	ValidateCreate: check.Rules(validateRequest),
	Fields: map[string]func(*signingRequest) string{
		"spec.signerName": func(r *signingRequest) string { return r.Spec.SignerName },
	},
	Columns: []registry.Column[*signingRequest]{
		registry.Age[*signingRequest](),
		registry.Text("SignerName", "Who is asked to sign.", func(r *signingRequest) string { return r.Spec.SignerName }),
		registry.Text("Requestor", "Who asks.", func(r *signingRequest) string { return r.Spec.Username }),
		registry.Text("RequestedDuration", "How long the certificate should be valid.", func(r *signingRequest) string {
			if r.Spec.ExpirationSeconds == nil {
				return "<none>"
			}
			return duration.HumanDuration(time.Duration(*r.Spec.ExpirationSeconds) * time.Second)
		}),
		registry.Text("Condition", "How far the request has come.", progress),
	},
	Status: &registry.Status[*signingRequest]{
		Prepare: prepareStatus, Ignores: []string{"status.conditions"}, Validate: check.UpdateRules(validateStatus),
	},
	Routes: func(s *registry.Storage[*signingRequest]) registry.Routes {
		return registry.Routes{"approval": s.PartRoute(registry.Part[*signingRequest]{
			Take: takeApproval, Validate: check.UpdateRules(validateConditions), Ignores: []string{"spec", "status.certificate"},
		})}
	},
}

// recordRequester overwrites whatever the client claims, because approvers decide by these fields.
func recordRequester(ctx context.Context, r *signingRequest) {
	spec := &r.Spec
	spec.Username, spec.UID, spec.Groups, spec.Extra = "", "", nil, nil
	user, known := request.UserFrom(ctx)
	if !known {
		return
	}
	spec.Username, spec.UID, spec.Groups = user.GetName(), user.GetUID(), slices.Clone(user.GetGroups())
	spec.Extra = map[string]certificatesv1.ExtraValue{}
	for key, values := range user.GetExtra() {
		spec.Extra[key] = slices.Clone(values)
	}
}

func validateRequest(at check.Field, r *signingRequest) {
	at = at.Child("spec")
	if err := verifyRequest(r.Spec.Request); err != nil {
		at.Child("request").Invalid(field.OmitValueType{}, err.Error()) // it may be a key, pasted by mistake
	}
	validateSigner(at.Child("signerName"), r.Spec.SignerName)
	check.MinIfSet(at.Child("expirationSeconds"), r.Spec.ExpirationSeconds, minExpirationSeconds)
	at.Child("usages").Require(len(r.Spec.Usages) > 0)
	seen := check.Unique[certificatesv1.KeyUsage]{}
	for at, usage := range check.Each(at.Child("usages"), r.Spec.Usages) {
		check.OneOf(at, usage, keyUsages...)
		seen.Add(at, usage)
	}
}

var keyUsages = []certificatesv1.KeyUsage{
	certificatesv1.UsageAny, certificatesv1.UsageCertSign, certificatesv1.UsageClientAuth,
	certificatesv1.UsageCodeSigning, certificatesv1.UsageContentCommitment, certificatesv1.UsageCRLSign,
	certificatesv1.UsageDataEncipherment, certificatesv1.UsageDecipherOnly, certificatesv1.UsageDigitalSignature,
	certificatesv1.UsageEmailProtection, certificatesv1.UsageEncipherOnly, certificatesv1.UsageIPsecEndSystem,
	certificatesv1.UsageIPsecTunnel, certificatesv1.UsageIPsecUser, certificatesv1.UsageKeyAgreement,
	certificatesv1.UsageKeyEncipherment, certificatesv1.UsageMicrosoftSGC, certificatesv1.UsageNetscapeSGC,
	certificatesv1.UsageOCSPSigning, certificatesv1.UsageSMIME, certificatesv1.UsageServerAuth,
	certificatesv1.UsageSigning, certificatesv1.UsageTimestamping,
}

func verifyRequest(encoded []byte) error {
	block, _ := pem.Decode(encoded)
	if block == nil || block.Type != "CERTIFICATE REQUEST" {
		return errors.New("PEM block type must be CERTIFICATE REQUEST")
	}
	parsed, err := x509.ParseCertificateRequest(block.Bytes)
	if err != nil {
		return err
	}
	return parsed.CheckSignature()
}

func validateSigner(at check.Field, name string) {
	if at.Must(name != "kubernetes.io/legacy-unknown", name, "the legacy signerName is not allowed via this API version") {
		at.SignerName(name)
	}
}

func progress(r *signingRequest) string {
	text := "Pending"
	if has(r, certificatesv1.CertificateDenied) {
		text = "Denied"
	} else if has(r, certificatesv1.CertificateApproved) {
		text = "Approved"
	}
	if has(r, certificatesv1.CertificateFailed) {
		text += ",Failed"
	}
	if len(r.Status.Certificate) > 0 {
		text += ",Issued"
	}
	return text
}
