package certificates

import (
	"crypto"
	"crypto/x509"
	"errors"
	"fmt"
	"net/mail"
	"slices"
	"strconv"
	"strings"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

const (
	maxChainBytes = 100 << 10
	// maxClockSkew is how far from now a new certificate's life may begin.
	maxClockSkew = 5 * time.Minute
	// refreshMargin keeps the renewal of a certificate away from both ends of its life.
	refreshMargin = 10 * time.Minute
)

const issued = certificatesv1.PodCertificateRequestConditionTypeIssued

// outcome returns the type of a request's only condition, or "" while it has none.
func outcome(r *podRequest) string {
	if len(r.Status.Conditions) == 0 {
		return ""
	}
	return r.Status.Conditions[0].Type
}

// validatePodRequestStatus lets a signer answer once.
func validatePodRequestStatus(at check.Field, r, old *podRequest) {
	at, status := at.Child("status"), &r.Status
	switch {
	case !at.Passes(func() { validateOutcome(at.Child("conditions"), status.Conditions) }):
	case outcome(old) != "":
		at.Must(equality.Semantic.DeepEqual(r.Status, old.Status), field.OmitValueType{},
			"may not change once the request is issued, denied or failed")
	case outcome(r) == issued:
		validateIssued(at, r)
	default:
		at.Must(equality.Semantic.DeepEqual(r.Status, certificatesv1.PodCertificateRequestStatus{Conditions: status.Conditions}),
			field.OmitValueType{}, "may have more than conditions only if the request is issued")
	}
}

func validateOutcome(at check.Field, conditions []metav1.Condition) {
	at.Add(metavalidation.ValidateConditions(conditions, at.Path)...)
	for i, c := range conditions {
		at := at.Child("[" + strconv.Itoa(i) + "]") // upstream reports this field path
		if check.OneOf(at.Child("type"), c.Type, issued,
			certificatesv1.PodCertificateRequestConditionTypeDenied, certificatesv1.PodCertificateRequestConditionTypeFailed) {
			at.Child("type").Must(i == 0, c.Type, "a request can have only one outcome")
			check.OneOf(at.Child("status"), c.Status, metav1.ConditionTrue)
		}
	}
}

func validateIssued(at check.Field, r *podRequest) {
	status, chainAt := &r.Status, at.Child("certificateChain")
	if !at.Passes(func() { chainAt.MaxBytes(len(status.CertificateChain), maxChainBytes) }) {
		return
	}
	chain, err := parseChain([]byte(status.CertificateChain))
	if err == nil {
		err = verifyLeaf(chain[0], r)
	}
	if err != nil {
		chainAt.Invalid(field.OmitValueType{}, err.Error())
		return
	}
	leaf := chain[0]
	if at, start := at.Child("notBefore"), status.NotBefore; at.Require(start != nil) {
		at.Must(start.Time.Equal(leaf.NotBefore), start, "must be that of the first certificate")
		at.Must(time.Since(start.Time).Abs() <= maxClockSkew, start, "must be within 5 minutes of the server's time")
	}
	if at, end := at.Child("notAfter"), status.NotAfter; at.Require(end != nil) {
		at.Must(end.Time.Equal(leaf.NotAfter), end, "must be that of the first certificate")
	}
	if at, refresh := at.Child("beginRefreshAt"), status.BeginRefreshAt; at.Require(refresh != nil) {
		at.Must(refresh.Sub(leaf.NotBefore) >= refreshMargin && leaf.NotAfter.Sub(refresh.Time) >= refreshMargin,
			refresh, "must be at least 10 minutes after notBefore, and as long before notAfter")
	}
}

func verifyLeaf(leaf *x509.Certificate, r *podRequest) error {
	wanted, err := requestedKey(r)
	if err != nil {
		return err
	}
	key, known := leaf.PublicKey.(interface{ Equal(crypto.PublicKey) bool })
	longest := time.Duration(*r.Spec.MaxExpirationSeconds) * time.Second
	switch life := leaf.NotAfter.Sub(leaf.NotBefore); {
	case !known || !key.Equal(wanted):
		return errors.New("the first certificate is not for the requested key")
	case life < check.MinCertificateSeconds*time.Second || life > longest:
		return fmt.Errorf("the first certificate must be valid for between 1h and %v, not %v", longest, life)
	}
	for _, name := range leaf.DNSNames {
		if slices.Contains(strings.Split(name, "."), "") {
			return fmt.Errorf("the DNS name %q has an empty label", name)
		}
	}
	for _, address := range leaf.EmailAddresses {
		if _, err := mail.ParseAddress(address); err != nil {
			return fmt.Errorf("the address %q: %w", address, err)
		}
	}
	return nil
}
