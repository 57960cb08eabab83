// Package pki creates a cluster's keys and certificate authorities, and issues certificates from them.
package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"time"
)

const (
	// Only the authority is stored. The other certificates are issued again at each start.
	authorityLifetime   = 100 * 365 * 24 * time.Hour
	certificateLifetime = 10 * 365 * 24 * time.Hour
	// clockSkew lets a machine whose clock is behind accept a new certificate.
	clockSkew = time.Hour
)

// A KeyPair is a certificate and its private key, in PEM.
type KeyPair struct{ Certificate, Key []byte }

// TLS parses the pair.
func (p KeyPair) TLS() (tls.Certificate, error) { return tls.X509KeyPair(p.Certificate, p.Key) }

// An Authority signs the certificates of a cluster's server and clients.
type Authority struct {
	Certificate *x509.Certificate
	key         crypto.Signer
}

// NewAuthority returns a new authority in the form that LoadAuthority reads.
func NewAuthority() ([]byte, error) { return newAuthority("setpoint-ca") }

func newAuthority(name string) ([]byte, error) {
	pair, err := issue(&x509.Certificate{
		Subject:  pkix.Name{CommonName: name},
		KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
		IsCA:     true, BasicConstraintsValid: true,
	}, authorityLifetime, nil)
	return append(pair.Certificate, pair.Key...), err
}

// LoadAuthority reads a certificate and its key from one PEM text.
func LoadAuthority(text []byte) (*Authority, error) {
	pair, err := tls.X509KeyPair(text, text)
	if err != nil {
		return nil, err
	}
	key, ok := pair.PrivateKey.(crypto.Signer)
	if !ok || !pair.Leaf.IsCA {
		return nil, errors.New("the certificate may not sign others")
	}
	return &Authority{pair.Leaf, key}, nil
}

// CheckAuthority detects a corrupted authority that still parses, by verifying its self-signature.
func CheckAuthority(text []byte) error {
	authority, err := LoadAuthority(text)
	if err != nil {
		return err
	}
	return authority.Certificate.CheckSignatureFrom(authority.Certificate)
}

// CertificatePEM returns the CA certificate, which clients need to trust the server.
func (a *Authority) CertificatePEM() []byte { return EncodeCertificates(a.Certificate) }

// EncodeCertificates returns a bundle in PEM.
func EncodeCertificates(certificates ...*x509.Certificate) (bundle []byte) {
	for _, certificate := range certificates {
		bundle = append(bundle, encode("CERTIFICATE", certificate.Raw)...)
	}
	return bundle
}

// Client issues a certificate for a user in some groups.
func (a *Authority) Client(user string, groups ...string) (KeyPair, error) {
	return issue(&x509.Certificate{
		Subject:     pkix.Name{CommonName: user, Organization: groups},
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}, certificateLifetime, a)
}

// Server issues a certificate for host names and addresses.
func (a *Authority) Server(hosts ...string) (KeyPair, error) {
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "setpoint"},
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return issue(template, certificateLifetime, a)
}

// Serving is like Server, but returns a tls.Certificate.
func (a *Authority) Serving(hosts ...string) (tls.Certificate, error) {
	pair, err := a.Server(hosts...)
	if err != nil {
		return tls.Certificate{}, err
	}
	return pair.TLS()
}

// Certify signs a template for somebody else's public key, and returns the certificate in PEM. The result is never a CA
// certificate, and does not expire later than the authority.
func (a *Authority) Certify(template x509.Certificate, key crypto.PublicKey) ([]byte, error) {
	template.IsCA, template.BasicConstraintsValid = false, true
	if template.NotAfter.After(a.Certificate.NotAfter) {
		template.NotAfter = a.Certificate.NotAfter
	}
	certificate, err := x509.CreateCertificate(rand.Reader, &template, a.Certificate, key, a.key)
	if err != nil {
		return nil, err
	}
	return encode("CERTIFICATE", certificate), nil
}

// issue creates a key and a certificate for it, which is self-signed if signer is nil.
func issue(template *x509.Certificate, lifetime time.Duration, signer *Authority) (KeyPair, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return KeyPair{}, err
	}
	if signer == nil {
		signer = &Authority{template, key}
	}
	template.NotBefore, template.NotAfter = time.Now().Add(-clockSkew), time.Now().Add(lifetime)
	certificate, err := x509.CreateCertificate(rand.Reader, template, signer.Certificate, key.Public(), signer.key)
	if err != nil {
		return KeyPair{}, err
	}
	// Some clients, such as Java's fabric8, take a key for RSA unless its PEM type says otherwise.
	private, err := x509.MarshalECPrivateKey(key)
	return KeyPair{encode("CERTIFICATE", certificate), encode("EC PRIVATE KEY", private)}, err
}

func encode(kind string, der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})
}
