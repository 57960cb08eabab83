package simulated_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"math/big"
	"testing"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

func TestAPodWaitsForItsTrustBundleAndCertificate(t *testing.T) {
	projecting := func(source string) string {
		return `volumes: [{name: v, projected: {sources: [` + source + `]}}],
			containers: [{name: web, image: nginx, volumeMounts: [{name: v, mountPath: /v}]}]`
	}
	clustertest.RunWith(t, clustertest.Embedded, oneNode, func(t *testing.T, c *clustertest.Cluster) {
		createPod(c, "trusting", projecting("{clusterTrustBundle: {name: roots, path: ca}}"))
		createPod(c, "optional", projecting("{clusterTrustBundle: {name: roots, path: ca, optional: true}}"))
		expect(t, "without the bundle", describe(c, "trusting"), held)
		expect(t, "without an optional one", describe(c, "optional"), up)
		roots := clustertest.Get[*corev1.ConfigMap](c, "kube-system/extension-apiserver-authentication").Data["client-ca-file"]
		c.Create(fmt.Sprintf(`{apiVersion: certificates.k8s.io/v1, kind: ClusterTrustBundle, metadata: {name: roots},
			spec: {trustBundle: %q}}`, roots))
		expect(t, "with it", describe(c, "trusting"), up)

		for _, name := range []string{"denied", "issued"} {
			createPod(c, name, projecting("{podCertificate: {signerName: example.com/pods, keyType: ED25519, credentialBundlePath: b}}"))
			expect(t, "without a certificate", describe(c, name), held)
		}
		requests := clustertest.List[*certificatesv1.PodCertificateRequest](c, "")
		if len(requests) != 2 {
			t.Fatalf("got %d requests, want one for each Pod", len(requests))
		}
		answer := func(r *certificatesv1.PodCertificateRequest, verdict string) {
			r.Status.Conditions = []metav1.Condition{{Type: verdict, Status: "True", Reason: "Policy", LastTransitionTime: metav1.Now()}}
		}
		clustertest.EditStatus(c, requests[0].Name, func(r *certificatesv1.PodCertificateRequest) { answer(r, "Denied") })
		clustertest.EditStatus(c, requests[1].Name, func(r *certificatesv1.PodCertificateRequest) {
			answer(r, "Issued")
			issue(r)
		})
		expect(t, "denied", describe(c, "denied"), held)
		expect(t, "issued", describe(c, "issued"), up)
		expectIn(t, "the events", fmt.Sprint(c.Events("denied")), "is Denied: Policy")
	})
}

func issue(r *certificatesv1.PodCertificateRequest) {
	from := time.Now().Truncate(time.Second)
	leaf := &x509.Certificate{SerialNumber: big.NewInt(1), NotBefore: from, NotAfter: from.Add(2 * time.Hour)}
	key := must(x509.ParseCertificateRequest(r.Spec.StubPKCS10Request)).PublicKey
	signed := must(x509.CreateCertificate(rand.Reader, leaf, leaf, key, ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))))
	r.Status.CertificateChain = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: signed}))
	r.Status.NotBefore, r.Status.NotAfter = &metav1.Time{Time: from}, &metav1.Time{Time: leaf.NotAfter}
	r.Status.BeginRefreshAt = &metav1.Time{Time: from.Add(time.Hour)}
}
