package properties_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"testing"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

func TestTheServingSignerKeepsJustTheBundleOfTheRootCA(t *testing.T) {
	type bundle = *certificatesv1.ClusterTrustBundle
	runWithFaults(t, func(t *testing.T, c *clustertest.Cluster) {
		const signer, prefix = "kubernetes.io/kube-apiserver-serving", "kubernetes.io:kube-apiserver-serving:"
		rootCA := clustertest.Await(c, "kube-root-ca.crt", func(*corev1.ConfigMap) bool { return true }).Data["ca.crt"]
		digest := sha256.Sum256([]byte(rootCA))
		name := fmt.Sprintf("%s%x", prefix, digest[:12])
		isRight := func(b bundle) bool { return b.Spec.SignerName == signer && b.Spec.TrustBundle == rootCA }
		c.Delete(clustertest.Await(c, name, isRight))
		clustertest.Await(c, name, isRight)
		clustertest.Edit(c, name, func(b bundle) { b.Spec.TrustBundle = "\n" + rootCA })
		clustertest.Await(c, name, isRight)

		for name, signer := range map[string]string{prefix + "old": signer, "example.com:a:own": "example.com/a"} {
			c.Create(fmt.Sprintf(`{apiVersion: certificates.k8s.io/v1, kind: ClusterTrustBundle, metadata: {name: %q},
				spec: {signerName: %s, trustBundle: %q}}`, name, signer, rootCA))
		}
		clustertest.AwaitGone[bundle](c, prefix+"old")
		expect(t, "the other signer's bundle", clustertest.AwaitCount[bundle](c, "", 2)[0].Name, "example.com:a:own")
	})
}

func TestAPodCertificateRequestGoesAfterAQuarterOfAnHour(t *testing.T) {
	type request = *certificatesv1.PodCertificateRequest
	runWithFaults(t, func(t *testing.T, c *clustertest.Cluster) {
		stub, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{},
			ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)))
		if err != nil {
			t.Fatal(err)
		}
		c.Create(`{apiVersion: certificates.k8s.io/v1, kind: PodCertificateRequest, metadata: {name: old},
			spec: {signerName: example.com/a, podName: a, podUID: a, nodeName: a, nodeUID: a,
			serviceAccountName: a, serviceAccountUID: a, stubPKCS10Request: ` + base64.StdEncoding.EncodeToString(stub) + `}}`)
		c.Advance(15*time.Minute - 2*time.Second)
		clustertest.Get[request](c, "old")
		clustertest.AwaitGone[request](c, "old")
	})
}
