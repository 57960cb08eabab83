package certificates

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

type condition = certificatesv1.CertificateSigningRequestCondition

// finalConditions can only be true, and stay once they are set.
var finalConditions = []certificatesv1.RequestConditionType{
	certificatesv1.CertificateApproved, certificatesv1.CertificateDenied, certificatesv1.CertificateFailed,
}

func find(r *signingRequest, kind certificatesv1.RequestConditionType) (condition, bool) {
	for _, c := range r.Status.Conditions {
		if c.Type == kind {
			return c, true
		}
	}
	return condition{}, false
}

func has(r *signingRequest, kind certificatesv1.RequestConditionType) bool {
	_, found := find(r, kind)
	return found
}

func isDecision(c condition) bool {
	return c.Type == certificatesv1.CertificateApproved || c.Type == certificatesv1.CertificateDenied
}

// prepareStatus keeps a signer from approving: the decision stays as it is stored. Validation refuses one that is
// added or removed.
func prepareStatus(r, old *signingRequest) {
	for i, c := range r.Status.Conditions {
		if stored, found := find(old, c.Type); found && isDecision(c) {
			r.Status.Conditions[i] = stored
		}
	}
	stampConditions(r, old)
}

// takeApproval keeps an approver from signing.
func takeApproval(next, sent *signingRequest) {
	stampConditions(sent, next)
	next.ObjectMeta, next.Status.Conditions = sent.ObjectMeta, sent.Status.Conditions
}

func stampConditions(r, old *signingRequest) {
	now := metav1.Now()
	for i := range r.Status.Conditions {
		c := &r.Status.Conditions[i]
		before, found := find(old, c.Type)
		sameStatus := found && before.Status == c.Status
		if c.LastUpdateTime.IsZero() {
			c.LastUpdateTime = now
			if sameStatus && before.Reason == c.Reason && before.Message == c.Message {
				c.LastUpdateTime = before.LastUpdateTime
			}
		}
		if c.LastTransitionTime.IsZero() {
			c.LastTransitionTime = now
			if sameStatus {
				c.LastTransitionTime = before.LastTransitionTime
			}
		}
	}
}

func validateConditions(at check.Field, r, old *signingRequest) {
	at, seen := at.Child("status", "conditions"), check.Unique[certificatesv1.RequestConditionType]{}
	for at, c := range check.Each(at, r.Status.Conditions) {
		at.Child("type").Require(c.Type != "")
		seen.Add(at.Child("type"), c.Type)
		if slices.Contains(finalConditions, c.Type) {
			check.NeedOneOf(at.Child("status"), c.Status, corev1.ConditionTrue)
		} else {
			check.NeedOneOf(at.Child("status"), c.Status, corev1.ConditionFalse, corev1.ConditionTrue, corev1.ConditionUnknown)
		}
	}
	if seen[certificatesv1.CertificateApproved] && seen[certificatesv1.CertificateDenied] {
		where := at
		if !at.Enabled(features.CSRConditionsPath) {
			where = at.Index(max(position(r, certificatesv1.CertificateApproved), position(r, certificatesv1.CertificateDenied))).
				Child("type")
		}
		where.Invalid(certificatesv1.CertificateDenied, "Approved and Denied conditions are mutually exclusive")
	}
	for _, kind := range finalConditions {
		at.ForbidIf(has(old, kind) && !seen[kind], fmt.Sprintf("updates may not remove a condition of type %q", kind))
	}
}

func position(r *signingRequest, kind certificatesv1.RequestConditionType) int {
	return slices.IndexFunc(r.Status.Conditions, func(c condition) bool { return c.Type == kind })
}

func validateStatus(at check.Field, r, old *signingRequest) {
	validateConditions(at, r, old)
	for _, c := range r.Status.Conditions {
		at.Child("status", "conditions").ForbidIf(isDecision(c) && !has(old, c.Type),
			fmt.Sprintf("a condition of type %q can be added only through /approval", c.Type))
	}
	at, chain := at.Child("status", "certificate"), r.Status.Certificate
	if bytes.Equal(chain, old.Status.Certificate) {
		return
	}
	at.ForbidIf(len(old.Status.Certificate) > 0, "updates may not modify existing certificate content")
	if _, err := parseChain(chain); len(chain) > 0 && err != nil {
		at.Invalid("<certificate data>", err.Error())
	}
}

// parseChain requires at least one certificate. It ignores text between the blocks.
func parseChain(encoded []byte) (chain []*x509.Certificate, err error) {
	for block, rest := pem.Decode(encoded); block != nil; block, rest = pem.Decode(rest) {
		if block.Type != "CERTIFICATE" || len(block.Headers) > 0 {
			return nil, errors.New("only CERTIFICATE PEM blocks without headers are allowed")
		}
		certificate, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, err
		}
		chain = append(chain, certificate)
	}
	if len(chain) == 0 {
		return nil, errors.New("must contain at least one CERTIFICATE PEM block")
	}
	return chain, nil
}
