package certificate

import (
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"

	certificatesv1 "k8s.io/api/certificates/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

type usage = certificatesv1.KeyUsage

// signers maps each kubernetes.io signer name to the check that a request must pass.
var signers = map[string]func(*x509.CertificateRequest, []usage) error{
	certificatesv1.KubeAPIServerClientSignerName:        checkClient,
	certificatesv1.KubeAPIServerClientKubeletSignerName: checkKubeletClient,
	certificatesv1.KubeletServingSignerName:             checkKubeletServing,
	// Only clusters that served v1beta1 have such requests, and the signer puts no limits on them.
	"kubernetes.io/legacy-unknown": func(*x509.CertificateRequest, []usage) error { return nil },
}

func checkClient(_ *x509.CertificateRequest, usages []usage) error {
	for _, u := range usages {
		if u != certificatesv1.UsageClientAuth && u != certificatesv1.UsageDigitalSignature &&
			u != certificatesv1.UsageKeyEncipherment {
			return fmt.Errorf("invalid usage for client certificate: %s", u)
		}
	}
	if !slices.Contains(usages, certificatesv1.UsageClientAuth) {
		return fmt.Errorf("missing required usage for client certificate: %s", certificatesv1.UsageClientAuth)
	}
	return nil
}

func checkKubeletClient(parsed *x509.CertificateRequest, usages []usage) error {
	switch {
	case len(parsed.DNSNames) > 0:
		return errors.New("DNS subjectAltNames are not allowed")
	case len(parsed.IPAddresses) > 0:
		return errors.New("IP subjectAltNames are not allowed")
	}
	return checkKubelet(parsed, usages, certificatesv1.UsageClientAuth)
}

func checkKubeletServing(parsed *x509.CertificateRequest, usages []usage) error {
	if len(parsed.DNSNames)+len(parsed.IPAddresses) == 0 {
		return errors.New("DNS or IP subjectAltName is required")
	}
	return checkKubelet(parsed, usages, certificatesv1.UsageServerAuth)
}

func checkKubelet(parsed *x509.CertificateRequest, usages []usage, purpose usage) error {
	required := sets.New(purpose, certificatesv1.UsageDigitalSignature)
	switch {
	case !slices.Equal(parsed.Subject.Organization, []string{"system:nodes"}):
		return errors.New("subject organization is not system:nodes")
	case !strings.HasPrefix(parsed.Subject.CommonName, "system:node:"):
		return errors.New("subject common name does not begin with system:node:") // the colon is part of the name
	case len(parsed.EmailAddresses) > 0:
		return errors.New("email subjectAltNames are not allowed")
	case len(parsed.URIs) > 0:
		return errors.New("URI subjectAltNames are not allowed")
	case !sets.New(usages...).Delete(certificatesv1.UsageKeyEncipherment).Equal(required): // only RSA keys encipher
		return fmt.Errorf("usages did not match %v", sets.List(required.Insert(certificatesv1.UsageKeyEncipherment)))
	}
	return nil
}

var keyUsages = map[usage]x509.KeyUsage{
	certificatesv1.UsageSigning:           x509.KeyUsageDigitalSignature,
	certificatesv1.UsageDigitalSignature:  x509.KeyUsageDigitalSignature,
	certificatesv1.UsageContentCommitment: x509.KeyUsageContentCommitment,
	certificatesv1.UsageKeyEncipherment:   x509.KeyUsageKeyEncipherment,
	certificatesv1.UsageKeyAgreement:      x509.KeyUsageKeyAgreement,
	certificatesv1.UsageDataEncipherment:  x509.KeyUsageDataEncipherment,
	certificatesv1.UsageCertSign:          x509.KeyUsageCertSign,
	certificatesv1.UsageCRLSign:           x509.KeyUsageCRLSign,
	certificatesv1.UsageEncipherOnly:      x509.KeyUsageEncipherOnly,
	certificatesv1.UsageDecipherOnly:      x509.KeyUsageDecipherOnly,
}

var extendedKeyUsages = map[usage]x509.ExtKeyUsage{
	certificatesv1.UsageAny:             x509.ExtKeyUsageAny,
	certificatesv1.UsageServerAuth:      x509.ExtKeyUsageServerAuth,
	certificatesv1.UsageClientAuth:      x509.ExtKeyUsageClientAuth,
	certificatesv1.UsageCodeSigning:     x509.ExtKeyUsageCodeSigning,
	certificatesv1.UsageEmailProtection: x509.ExtKeyUsageEmailProtection,
	certificatesv1.UsageSMIME:           x509.ExtKeyUsageEmailProtection,
	certificatesv1.UsageIPsecEndSystem:  x509.ExtKeyUsageIPSECEndSystem,
	certificatesv1.UsageIPsecTunnel:     x509.ExtKeyUsageIPSECTunnel,
	certificatesv1.UsageIPsecUser:       x509.ExtKeyUsageIPSECUser,
	certificatesv1.UsageTimestamping:    x509.ExtKeyUsageTimeStamping,
	certificatesv1.UsageOCSPSigning:     x509.ExtKeyUsageOCSPSigning,
	certificatesv1.UsageMicrosoftSGC:    x509.ExtKeyUsageMicrosoftServerGatedCrypto,
	certificatesv1.UsageNetscapeSGC:     x509.ExtKeyUsageNetscapeServerGatedCrypto,
}
