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

// CheckSigningKey detects a corrupted key that still parses. The encoding also holds the public key, which the parser
// ignores, so it is compared with the one derived from the private key.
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
