package standalone

import (
	"crypto"
	"errors"
	"fmt"
	"os"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"github.com/setpoint/setpoint/internal/apiserver/auth/token"
	"github.com/setpoint/setpoint/internal/app/builtin"
	"github.com/setpoint/setpoint/internal/base/pki"
	"github.com/setpoint/setpoint/internal/controllers/certificate"
)

// KeyFiles name what the controllers that issue credentials need. Each is optional.
type KeyFiles struct {
	// RootCA defaults to what this process trusts the API server by.
	RootCA, TokenKey string
	// Authority signs for all signers. Signers gives them one each instead, by name.
	Authority AuthorityFiles
	Signers   map[string]*AuthorityFiles
}

// AuthorityFiles are a certificate and its key.
type AuthorityFiles struct{ Cert, Key string }

// Load reads the files into a configuration.
func (f KeyFiles) Load(into *builtin.Config, cluster *rest.Config) (err error) {
	if into.RootCA, err = f.rootCA(cluster); err != nil {
		return fmt.Errorf("cannot use the root CA: %w", err)
	}
	if f.TokenKey != "" {
		if into.TokenKey, err = loadTokenKey(f.TokenKey); err != nil {
			return fmt.Errorf("cannot use %s as the key of service accounts: %w", f.TokenKey, err)
		}
	}
	into.Signers, err = f.signers()
	return err
}

func (f KeyFiles) rootCA(cluster *rest.Config) ([]byte, error) {
	if f.RootCA == "" {
		own := rest.CopyConfig(cluster)
		err := rest.LoadTLSFiles(own)
		return own.CAData, err
	}
	text, err := os.ReadFile(f.RootCA)
	if err != nil {
		return nil, err
	}
	if _, err := cert.ParseCertsPEM(text); err != nil {
		return nil, fmt.Errorf("%s: %w", f.RootCA, err)
	}
	if _, err := keyutil.ParsePrivateKeyPEM(text); err == nil {
		return nil, fmt.Errorf("%s also holds a private key, which would be published in every namespace", f.RootCA)
	}
	return text, nil
}

func loadTokenKey(path string) (crypto.Signer, error) {
	parsed, err := keyutil.PrivateKeyFromFile(path)
	if err != nil {
		return nil, err
	}
	key, _ := parsed.(crypto.Signer)
	_, err = token.MethodFor(key)
	return key, err
}

func (f KeyFiles) signers() (map[string]certificate.Certify, error) {
	signers := map[string]certificate.Certify{}
	for name, files := range f.Signers {
		if *files == (AuthorityFiles{}) {
			continue
		}
		authority, err := files.load()
		if err != nil {
			return nil, fmt.Errorf("cannot sign for %s: %w", name, err)
		}
		signers[name] = authority.Certify
	}
	if f.Authority == (AuthorityFiles{}) {
		return signers, nil
	}
	if len(signers) > 0 {
		return nil, errors.New("give either one authority for all signers, or one for each, and not both")
	}
	authority, err := f.Authority.load()
	if err != nil {
		return nil, fmt.Errorf("cannot sign certificates: %w", err)
	}
	return certificate.OneAuthority(authority.Certify), nil
}

func (f AuthorityFiles) load() (*pki.Authority, error) {
	if f.Cert == "" || f.Key == "" {
		return nil, errors.New("a certificate and its key must be given together")
	}
	certificate, certErr := os.ReadFile(f.Cert)
	key, keyErr := os.ReadFile(f.Key)
	if err := errors.Join(certErr, keyErr); err != nil {
		return nil, err
	}
	authority, err := pki.LoadAuthority(append(append(certificate, '\n'), key...))
	if err != nil {
		return nil, fmt.Errorf("%s and %s: %w", f.Cert, f.Key, err)
	}
	return authority, nil
}
