package certificate

import (
	"crypto/x509"
	"encoding/pem"
	"slices"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

const (
	keepDecided = time.Hour
	keepPending = 24 * time.Hour
)

// Cleaner deletes the requests, to any signer, that nobody needs any more.
var Cleaner = control.Controller[request]{
	Identity: identity("csrcleaner"),
	For:      kinds.CertificateSigningRequests,
	Uses:     []control.Access{kinds.CertificateSigningRequests.Read(control.Delete)},
	When:     func(r request) bool { return r.DeletionTimestamp == nil },
	Plan: func(v control.View, r request) (p plan) {
		end := keptUntil(r)
		if v.Reached(end) {
			p.Add(kinds.CertificateSigningRequests.DeleteWith(r, metav1.DeleteOptions{
				Preconditions: &metav1.Preconditions{ResourceVersion: &r.ResourceVersion},
			}))
		}
		p.Why = "it is kept until " + end.UTC().Format(time.RFC3339)
		return p
	},
}

func keptUntil(r request) time.Time {
	var ends []time.Time
	leaf, waitingSince := leafOf(r), r.CreationTimestamp.Time
	for _, c := range r.Status.Conditions {
		switch decided := c.LastUpdateTime.Time; {
		case decided.IsZero():
		case c.Type == certificatesv1.CertificateDenied, c.Type == certificatesv1.CertificateFailed:
			ends = append(ends, decided.Add(keepDecided))
		case c.Type == certificatesv1.CertificateApproved && leaf == nil:
			waitingSince = decided
		case c.Type == certificatesv1.CertificateApproved:
			// If the signer was late, count from the certificate's start, so that the requester has time to fetch it.
			if leaf.NotBefore.After(decided) {
				decided = leaf.NotBefore
			}
			ends = append(ends, decided.Add(keepDecided))
		}
	}
	if len(ends) == 0 {
		ends = append(ends, waitingSince.Add(keepPending))
	}
	if leaf != nil {
		ends = append(ends, leaf.NotAfter)
	}
	return slices.MinFunc(ends, time.Time.Compare)
}

// leafOf returns the issued certificate, or nil.
func leafOf(r request) *x509.Certificate {
	block, _ := pem.Decode(r.Status.Certificate)
	if block == nil {
		return nil
	}
	leaf, _ := x509.ParseCertificate(block.Bytes) // validation refuses a malformed one
	return leaf
}
