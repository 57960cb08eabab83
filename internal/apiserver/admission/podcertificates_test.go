package admission_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"math/big"
	"testing"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

// selfSigned returns a certificate in PEM that is valid from now on.
func selfSigned(t *testing.T, key ed25519.PrivateKey, life time.Duration, isCA bool) string {
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), NotBefore: time.Now(), NotAfter: time.Now().Add(life), IsCA: isCA, BasicConstraintsValid: true,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	must(t, err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
}

func newKey(t *testing.T) ed25519.PrivateKey {
	_, key, err := ed25519.GenerateKey(rand.Reader)
	must(t, err)
	return key
}

// allowAlice lets the user alice do everything to a resource, and one thing for the signer example.com/a.
func allowAlice(c *cluster, resources, verb string) {
	c.Create(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: alice}, rules: [
	  {apiGroups: [certificates.k8s.io], resources: [` + resources + `], verbs: ["*"]},
	  {apiGroups: [certificates.k8s.io], resources: [signers], resourceNames: [example.com/a], verbs: [` + verb + `]}]}`)
	c.Create(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: alice},
	  subjects: [{kind: User, name: alice}], roleRef: {kind: ClusterRole, name: alice}}`)
}

func TestATrustBundleNeedsItsSignersRight(t *testing.T) {
	run(t, func(t *testing.T, c *cluster) {
		allowAlice(c, "clustertrustbundles", "attest")
		anchor := selfSigned(t, newKey(t), time.Hour, true)
		for _, test := range []struct{ name, signer, anchors, want string }{
			{"plain", "", anchor, ""},
			{"example.com:a:one", "example.com/a", anchor, ""},
			{"example.com:b:one", "example.com/b", anchor, "not permitted to attest"},
			{"example.com:a:two", "", anchor, "metadata.name"},
			{"two", "example.com/a", anchor, "must begin with example.com:a:"},
			{"twice", "", anchor + anchor, "repeats"},
			{"leaf", "", selfSigned(t, newKey(t), time.Hour, false), "not that of a certificate authority"},
			{"empty", "", "", "at least one"},
		} {
			_, err := c.As("alice").CertificatesV1().ClusterTrustBundles().Create(t.Context(), &certificatesv1.ClusterTrustBundle{
				ObjectMeta: metav1.ObjectMeta{Name: test.name},
				Spec:       certificatesv1.ClusterTrustBundleSpec{SignerName: test.signer, TrustBundle: test.anchors},
			}, metav1.CreateOptions{})
			expectOutcome(t, err, test.want)
		}
		found, err := c.As("system:node:a", "system:nodes").CertificatesV1().ClusterTrustBundles().List(t.Context(),
			metav1.ListOptions{FieldSelector: "spec.signerName=example.com/a"})
		if err != nil || len(found.Items) != 1 {
			t.Errorf("a node finds %v (%v), want the signer's one bundle", found, err)
		}
	})
}

func TestANodeAsksForItsPodsCertificateAndItsSignerAnswersOnce(t *testing.T) {
	type request = certificatesv1.PodCertificateRequest
	run(t, func(t *testing.T, c *cluster) {
		allowAlice(c, "podcertificaterequests/status", "sign")
		node, key := c.Create(`{apiVersion: v1, kind: Node, metadata: {name: a}}`), newKey(t)
		pod := createPod(c, "name: p", `nodeName: a, volumes: [{name: v, projected: {sources: [
		  {podCertificate: {signerName: example.com/a, keyType: ED25519, keyPath: a}},
		  {podCertificate: {signerName: example.com/b, keyType: ED25519, keyPath: b}}]}}]`, "")
		stub, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{}, key)
		must(t, err)
		own := c.As("system:node:a", "system:nodes").CertificatesV1().PodCertificateRequests("default")
		ask := func(edit func(*certificatesv1.PodCertificateRequestSpec), want string) *request {
			t.Helper()
			r := &request{ObjectMeta: metav1.ObjectMeta{GenerateName: "r-"}, Spec: certificatesv1.PodCertificateRequestSpec{
				SignerName: "example.com/a", PodName: "p", PodUID: pod.UID, NodeName: "a", NodeUID: node.GetUID(),
				ServiceAccountName: "default", ServiceAccountUID: clustertest.Get[*corev1.ServiceAccount](c, "default").UID,
				StubPKCS10Request: stub,
			}}
			edit(&r.Spec)
			r, err := own.Create(t.Context(), r, metav1.CreateOptions{})
			expectOutcome(t, err, want)
			return r
		}
		type spec = certificatesv1.PodCertificateRequestSpec
		ask(func(s *spec) { s.NodeName = "b" }, "its own name")
		ask(func(s *spec) { s.PodUID = "other" }, "runs no Pod")
		ask(func(s *spec) { s.ServiceAccountUID = "other" }, "does not run as")
		ask(func(s *spec) { s.SignerName = "example.com/c" }, "no podCertificate volume")
		ask(func(s *spec) { s.StubPKCS10Request = stub[1:] }, "spec.stubPKCS10Request")
		ask(func(s *spec) { s.MaxExpirationSeconds = new(int32(60)) }, "spec.maxExpirationSeconds")
		forA, forB := ask(func(*spec) {}, ""), ask(func(s *spec) { s.SignerName = "example.com/b" }, "")

		_, err = own.List(t.Context(), metav1.ListOptions{FieldSelector: "spec.nodeName=a"})
		must(t, err)
		_, err = c.As("system:node:b", "system:nodes").CertificatesV1().PodCertificateRequests("default").Get(
			t.Context(), forA.Name, metav1.GetOptions{})
		wantError(t, err, "no relationship")

		issue := func(r *request, key ed25519.PrivateKey, life time.Duration, want string) {
			t.Helper()
			r, now := clustertest.Get[*request](c, r.Name), time.Now()
			r.Status = certificatesv1.PodCertificateRequestStatus{
				Conditions:       []metav1.Condition{{Type: "Issued", Status: "True", Reason: "Signed", LastTransitionTime: metav1.Now()}},
				CertificateChain: selfSigned(t, key, life, false), NotBefore: &metav1.Time{Time: now},
				BeginRefreshAt: &metav1.Time{Time: now.Add(life / 2)}, NotAfter: &metav1.Time{Time: now.Add(life)},
			}
			_, err := c.As("alice").CertificatesV1().PodCertificateRequests("default").UpdateStatus(t.Context(), r, metav1.UpdateOptions{})
			expectOutcome(t, err, want)
		}
		issue(forB, key, time.Hour, "not permitted to sign")
		issue(forA, newKey(t), time.Hour, "not for the requested key")
		issue(forA, key, 25*time.Hour, "between 1h and 24h")
		issue(forA, key, time.Hour, "")
		issue(forA, key, 2*time.Hour, "may not change")
	})
}
