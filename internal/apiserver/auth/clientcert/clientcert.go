// Package clientcert authenticates client certificates, and caches the results.
package clientcert

import (
	"crypto/sha256"
	"crypto/x509"
	"net/http"
	"time"

	"k8s.io/apiserver/pkg/authentication/authenticator"
	x509request "k8s.io/apiserver/pkg/authentication/request/x509"
	"k8s.io/utils/lru"
)

// cacheSize is how many certificates need no second check of their signature.
const cacheSize = 4096

type cachedResponse struct {
	response *authenticator.Response
	until    time.Time
}

// New accepts the certificates that one of the authorities has signed. The common name is the user, and the
// organisations are the groups.
func New(authorities ...*x509.Certificate) authenticator.Request {
	options := x509request.DefaultVerifyOptions()
	options.Roots = x509.NewCertPool()
	for _, authority := range authorities {
		options.Roots.AddCert(authority)
	}
	verifier, verified := x509request.New(options, x509request.CommonNameUserConversion), lru.New(cacheSize)

	return authenticator.RequestFunc(func(req *http.Request) (*authenticator.Response, bool, error) {
		if req.TLS == nil || len(req.TLS.PeerCertificates) != 1 { // in a chain, an intermediate could expire first
			return verifier.AuthenticateRequest(req)
		}
		// The handshake has proved that the client holds the certificate's key.
		certificate := req.TLS.PeerCertificates[0]
		fingerprint := sha256.Sum256(certificate.Raw)
		if known, ok := verified.Get(fingerprint); ok && time.Now().Before(known.(cachedResponse).until) {
			return known.(cachedResponse).response, true, nil
		}
		response, ok, err := verifier.AuthenticateRequest(req)
		if ok {
			verified.Add(fingerprint, cachedResponse{response, firstExpiry(certificate, authorities)})
		}
		return response, ok, err
	})
}

func firstExpiry(certificate *x509.Certificate, authorities []*x509.Certificate) time.Time {
	first := certificate.NotAfter
	for _, authority := range authorities {
		if authority.NotAfter.Before(first) {
			first = authority.NotAfter
		}
	}
	return first
}
