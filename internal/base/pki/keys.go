package pki

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"

	"k8s.io/client-go/util/keyutil"
)

// NewSigningKey returns a key for service-account tokens, in the form that LoadSigningKey reads.
func NewSigningKey() ([]byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	private, err := x509.MarshalPKCS8PrivateKey(key)
	return encode("PRIVATE KEY", private), err
}

// LoadSigningKey reads a P-256 key from PEM.
func LoadSigningKey(text []byte) (*ecdsa.PrivateKey, error) {
	parsed, err := keyutil.ParsePrivateKeyPEM(text)
	if err != nil {
		return nil, err
	}
	key, ok := parsed.(*ecdsa.PrivateKey)
	if !ok || key.Curve != elliptic.P256() {
		return nil, errors.New("it is not an ECDSA P-256 key")
	}
	return key, nil
}

// CheckSigningKey finds damage that still parses. The text holds the public key too, which the parser ignores.
func CheckSigningKey(text []byte) error {
	key, err := LoadSigningKey(text)
	if err != nil {
		return err
	}
	public, err := key.PublicKey.Bytes()
	if block, _ := pem.Decode(text); err == nil && !bytes.Contains(block.Bytes, public) {
		return errors.New("its private and public halves do not match")
	}
	return err
}

// FrontProxyUser is the name under which the API server calls aggregated servers.
const FrontProxyUser = "front-proxy-client"

// A FrontProxy is how the API server proves to aggregated servers that it may speak for its users.
// It has an authority of its own, so that no user's certificate can pass for it.
type FrontProxy struct {
	Client       KeyPair
	AuthorityPEM []byte
}

// NewFrontProxyAuthority returns a new authority in the form that LoadFrontProxy reads.
func NewFrontProxyAuthority() ([]byte, error) { return newAuthority("setpoint-front-proxy-ca") }

// LoadFrontProxy reads the authority, and issues a client certificate from it.
func LoadFrontProxy(text []byte) (FrontProxy, error) {
	authority, err := LoadAuthority(text)
	if err != nil {
		return FrontProxy{}, err
	}
	client, err := authority.Client(FrontProxyUser)
	return FrontProxy{client, authority.CertificatePEM()}, err
}
