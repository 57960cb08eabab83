package resources_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509/pkix"
	"encoding/pem"
	"testing"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

func TestSigningRequestKeepsRequesterApproverAndSignerApart(t *testing.T) {
	type signingRequest = certificatesv1.CertificateSigningRequest
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		t.Fatal(err)
	}
	asked, err := cert.MakeCSR(key, &pkix.Name{CommonName: "web"}, nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	issued, err := cert.NewSelfSignedCACert(cert.Config{CommonName: "web"}, key)
	if err != nil {
		t.Fatal(err)
	}
	add := func(kind certificatesv1.RequestConditionType) func(*signingRequest) {
		return func(r *signingRequest) {
			r.Status.Conditions = append(r.Status.Conditions,
				certificatesv1.CertificateSigningRequestCondition{Type: kind, Status: corev1.ConditionTrue})
		}
	}
	sign := func(der []byte) func(*signingRequest) {
		return func(r *signingRequest) {
			r.Status.Certificate = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
		}
	}
	run(t, func(t *testing.T, c *clustertest.Cluster) {
		_, err := c.As("ada", "system:masters").CertificatesV1().CertificateSigningRequests().Create(t.Context(), &signingRequest{
			ObjectMeta: metav1.ObjectMeta{Name: "web"},
			Spec: certificatesv1.CertificateSigningRequestSpec{
				Request: asked, SignerName: "example.com/signer",
				Usages: []certificatesv1.KeyUsage{certificatesv1.UsageClientAuth}, Username: "somebody-else",
			},
		}, metav1.CreateOptions{})
		if err != nil {
			t.Fatal(err)
		}
		for i, step := range []struct {
			route      string
			edit       func(*signingRequest)
			refused    string
			conditions int
			signed     bool
		}{
			{"", func(r *signingRequest) { r.Spec.Username = "somebody-else" }, "", 0, false},
			{"status", add(certificatesv1.CertificateApproved), "status.conditions", 0, false},
			{"approval", sign(issued.Raw), "", 0, false},
			{"approval", add(certificatesv1.CertificateApproved), "", 1, false},
			{"approval", add(certificatesv1.CertificateDenied), "status.conditions", 1, false},
			{"approval", func(r *signingRequest) { r.Status.Conditions = nil }, "status.conditions", 1, false},
			{"status", sign([]byte("junk")), "status.certificate", 1, false},
			{"status", sign(issued.Raw), "", 1, true},
			{"status", func(r *signingRequest) { r.Status.Certificate = nil }, "status.certificate", 1, true},
		} {
			_, err := clustertest.TryEdit(c, "web", step.route, step.edit)
			r := clustertest.Get[*signingRequest](c, "web")
			if refused(err) != step.refused || r.Spec.Username != "ada" ||
				len(r.Status.Conditions) != step.conditions || (r.Status.Certificate != nil) != step.signed {
				t.Errorf("step %d: refused %q, want %q; requester %s, status %+v", i, refused(err), step.refused, r.Spec.Username, r.Status)
			}
		}
	})
}
