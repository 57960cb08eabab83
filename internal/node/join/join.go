// Package join does a node's TLS bootstrapping. It creates bootstrap tokens, exchanges one for the node's client
// certificate, and rotates that certificate.
package join

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/certificate/csr"
	"k8s.io/client-go/util/keyutil"

	"github.com/setpoint/setpoint/internal/base/atomicfile"
	"github.com/setpoint/setpoint/internal/node/registration"
)

const (
	approvalTimeout      = time.Minute
	renewalCheckInterval = time.Minute
	// renewalPoint is the fraction of a certificate's lifetime after which it is renewed.
	renewalPoint = 0.7
)

// A Credential is a node's client certificate and key, in one file.
//
// It does not use client-go's certificate.Manager. That only logs a failed request and retries for ever, whereas
// joining with an expired token must fail and say why. It also waits for the rotation on one long timer, which stands
// still while the machine is suspended and which Stop does not interrupt.
type Credential struct {
	Node, File string
}

// Authorities returns the CA certificates of a client configuration, in PEM.
func Authorities(given *rest.Config) ([]byte, error) {
	given = rest.CopyConfig(given)
	if err := rest.LoadTLSFiles(given); err != nil {
		return nil, err
	}
	if _, err := cert.ParseCertsPEM(given.CAData); err != nil {
		return nil, errors.New("the kubeconfig names no certificate authority, by which a node knows the API server: " +
			"make one with 'setpoint token'")
	}
	return given.CAData, nil
}

// Obtain returns the configuration for the node's clients, which reload the file when it is renewed. It uses the given
// credentials only if the file has no certificate that is valid for this node and cluster.
func (c Credential) Obtain(ctx context.Context, given *rest.Config) (*rest.Config, error) {
	bundle, err := Authorities(given)
	if err != nil {
		return nil, err
	}
	if !c.isValid(bundle) {
		switch err := c.request(ctx, given); {
		case apierrors.IsUnauthorized(err):
			return nil, errors.New("the cluster does not know the kubeconfig's credentials: " +
				"if its token has expired, make another with 'setpoint token'")
		case err != nil:
			return nil, fmt.Errorf("cannot join the cluster at %s: %w", given.Host, err)
		}
	}
	own := rest.AnonymousClientConfig(given)
	own.CAData, own.CertFile, own.KeyFile = bundle, c.File, c.File
	return own, nil
}

func (c Credential) load() (*x509.Certificate, error) {
	text, err := os.ReadFile(c.File)
	if err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(text, text)
	return pair.Leaf, err
}

func (c Credential) isValid(bundle []byte) bool {
	leaf, err := c.load()
	if err != nil || leaf.Subject.CommonName != registration.UserName(c.Node) {
		return false
	}
	authorities := x509.NewCertPool()
	authorities.AppendCertsFromPEM(bundle)
	_, err = leaf.Verify(x509.VerifyOptions{Roots: authorities, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}})
	return err == nil
}

// request creates a key, gets a certificate for it through a CertificateSigningRequest, and writes both to the file.
func (c Credential) request(ctx context.Context, as *rest.Config) error {
	ctx, cancel := context.WithTimeout(ctx, approvalTimeout)
	defer cancel()
	client, err := kubernetes.NewForConfig(as)
	if err != nil {
		return err
	}
	keyText, err := keyutil.MakeEllipticPrivateKeyPEM()
	if err != nil {
		return err
	}
	key, err := keyutil.ParsePrivateKeyPEM(keyText)
	if err != nil {
		return err
	}
	request, err := cert.MakeCSR(key,
		&pkix.Name{CommonName: registration.UserName(c.Node), Organization: []string{user.NodesGroup}}, nil, nil)
	if err != nil {
		return err
	}
	name, uid, err := csr.RequestCertificateWithContext(ctx, client, request, "",
		certificatesv1.KubeAPIServerClientKubeletSignerName, nil,
		[]certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, certificatesv1.UsageClientAuth}, key)
	if err != nil {
		return err
	}
	certificate, err := csr.WaitForCertificate(ctx, client, name, uid)
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return fmt.Errorf("the request was not approved and signed in %s: 'setpoint why csr/%s' says why",
			approvalTimeout, name)
	} else if err != nil {
		return err
	}
	return atomicfile.Write(c.File, append(certificate, keyText...))
}

// Rotate renews the certificate before it expires, until the context ends. It takes the configuration that Obtain
// returned.
func (c Credential) Rotate(ctx context.Context, own *rest.Config, log *slog.Logger) {
	for {
		// Poll, because a timer stands still while the machine is suspended.
		select {
		case <-ctx.Done():
			return
		case <-time.After(renewalCheckInterval):
		}
		leaf, err := c.load()
		if err == nil && time.Since(leaf.NotBefore).Seconds() > renewalPoint*leaf.NotAfter.Sub(leaf.NotBefore).Seconds() {
			err = c.request(ctx, own)
		}
		if err != nil && ctx.Err() == nil {
			log.Warn("Cannot renew the node's certificate", "err", err)
		}
	}
}
