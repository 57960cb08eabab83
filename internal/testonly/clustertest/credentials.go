package clustertest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/keyutil"
)

// Impersonate returns a client that acts as another user.
func (c *API) Impersonate(user string, groups ...string) *API {
	c.t.Helper()
	config := c.RESTConfig()
	config.Impersonate.UserName, config.Impersonate.Groups = user, groups
	return connect(c.t, config, c.Namespace, c.timeout)
}

// SigningRequest makes a key, and returns it in PEM beside the manifest of a CertificateSigningRequest
// for it. Spec is the rest of that request's spec, in flow style.
func (c *API) SigningRequest(name, spec string, template x509.CertificateRequest) (manifest string, keyPEM []byte) {
	c.t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	c.must(err)
	keyPEM, err = keyutil.MarshalPrivateKeyToPEM(key)
	c.must(err)
	der, err := x509.CreateCertificateRequest(rand.Reader, &template, key)
	c.must(err)
	request := base64.StdEncoding.EncodeToString(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der}))
	return fmt.Sprintf(`{apiVersion: certificates.k8s.io/v1, kind: CertificateSigningRequest, metadata: {name: %s}, spec: {request: %s, %s}}`,
		name, request, spec), keyPEM
}

// Approve approves a CertificateSigningRequest that has no condition yet. A controller may have come first.
func (c *API) Approve(name string) {
	c.t.Helper()
	_, err := TryEdit(c, name, "approval", func(r *certificatesv1.CertificateSigningRequest) {
		if len(r.Status.Conditions) == 0 {
			r.Status.Conditions = []certificatesv1.CertificateSigningRequestCondition{
				{Type: certificatesv1.CertificateApproved, Status: corev1.ConditionTrue},
			}
		}
	})
	c.must(err)
}
