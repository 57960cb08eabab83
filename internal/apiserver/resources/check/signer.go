package check

import (
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

const (
	// maxSignerLength fits a domain, a namespace and a name, with their separators.
	maxSignerLength = 2*validation.DNS1123SubdomainMaxLength + validation.DNS1123LabelMaxLength + 2

	// MinCertificateSeconds is the shortest life of a Pod's certificate.
	MinCertificateSeconds = 60 * 60
	day                   = 24 * 60 * 60
)

// SignerName requires the name of a signer of certificates, such as "example.com/signer".
func (f Field) SignerName(name string) {
	domain, signer, _ := strings.Cut(name, "/")
	if !f.Need(name) || !f.Must(strings.Count(name, "/") == 1, name,
		"must be a fully qualified domain and path of the form 'example.com/signer-name'") {
		return
	}
	f.MaxBytes(len(domain), validation.DNS1123SubdomainMaxLength)
	f.MaxBytes(len(name), maxSignerLength)
	f.Must(strings.Contains(domain, "."), domain, "should be a domain with at least two segments separated by dots")
	for label := range strings.SplitSeq(domain, ".") {
		if !f.Is(label, DNSLabel) {
			break
		}
	}
	for part := range strings.SplitSeq(signer, ".") {
		if !f.Is(part, DNSSubdomain) {
			break
		}
	}
}

// CertificateLifetime checks the longest life that a Pod asks a signer to give its certificate.
func (f Field) CertificateLifetime(seconds *int32, signer string) {
	limit := int32(91 * day)
	if domain, _, _ := strings.Cut(signer, "/"); strings.HasSuffix("."+domain, ".kubernetes.io") {
		limit = day
	}
	RangeIfSet(f, seconds, MinCertificateSeconds, limit)
}

// SignerAnnotations checks what a Pod's author passes on to a signer. Each key needs a domain.
func (f Field) SignerAnnotations(annotations map[string]string) {
	f.Annotations(annotations)
	for key := range annotations {
		f.Must(strings.Contains(key, "/"), key, "must have a domain, as in example.com/name")
	}
}
