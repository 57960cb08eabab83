package certificate_test

import (
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"net/http"
	"testing"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
	"github.com/setpoint/setpoint/internal/testonly/controllertest"
)

type signingRequest = *certificatesv1.CertificateSigningRequest

// afterHandshake stands for a TLS connection on which the client has proved that it holds the certificate's key.
type afterHandshake struct {
	server      http.RoundTripper
	certificate *x509.Certificate
}

func (h afterHandshake) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	req.TLS = &tls.ConnectionState{PeerCertificates: []*x509.Certificate{h.certificate}}
	return h.server.RoundTrip(req)
}

var certificateControllers = clustertest.Options{Controllers: []string{"csrsigning", "csrapproving", "csrcleaner"}}

func TestASignedCertificateAuthenticatesUntilItExpires(t *testing.T) {
	clustertest.RunWith(t, clustertest.Embedded, certificateControllers, func(t *testing.T, c *clustertest.Cluster) {
		manifest, key := c.SigningRequest("ada",
			`signerName: kubernetes.io/kube-apiserver-client, usages: [client auth], expirationSeconds: 600`,
			x509.CertificateRequest{Subject: pkix.Name{CommonName: "ada", Organization: []string{"dev"}}})
		c.Create(manifest)
		c.Advance(time.Minute)
		if len(clustertest.Get[signingRequest](c, "ada").Status.Certificate) > 0 {
			t.Fatal("it was signed without approval")
		}
		c.Approve("ada")
		c.Settle()
		pair, err := tls.X509KeyPair(clustertest.Get[signingRequest](c, "ada").Status.Certificate, key)
		if err != nil {
			t.Fatal(err)
		}
		config := c.WithToken("")
		config.Transport = afterHandshake{config.Transport, pair.Leaf}
		c.Advance(599 * time.Second)
		controllertest.WantCaller(t, config, "ada[dev system:authenticated]")
		c.Advance(2 * time.Second)
		controllertest.WantCaller(t, config, "nobody")
		controllertest.WantSettled(t, c, func() []string { return controllertest.NameIfExists[signingRequest](c, "ada") })
	})
}

func TestARequestGetsNoMoreThanAYearAndNoneOfItsExtensions(t *testing.T) {
	clustertest.RunWith(t, clustertest.Embedded, certificateControllers, func(t *testing.T, c *clustertest.Cluster) {
		asAuthority := pkix.Extension{Id: []int{2, 5, 29, 19}, Critical: true, Value: []byte{0x30, 0x03, 0x01, 0x01, 0xff}}
		manifest, key := c.SigningRequest("greedy",
			`signerName: kubernetes.io/kube-apiserver-client, usages: [client auth], expirationSeconds: 999999999`,
			x509.CertificateRequest{Subject: pkix.Name{CommonName: "greedy"}, ExtraExtensions: []pkix.Extension{asAuthority}})
		c.Create(manifest)
		c.Approve("greedy")
		c.Settle()
		pair, err := tls.X509KeyPair(clustertest.Get[signingRequest](c, "greedy").Status.Certificate, key)
		if err != nil {
			t.Fatal(err)
		}
		if lifetime := pair.Leaf.NotAfter.Sub(pair.Leaf.NotBefore); lifetime != 365*24*time.Hour || pair.Leaf.IsCA {
			t.Errorf("it lasts %v, and IsCA is %t", lifetime, pair.Leaf.IsCA)
		}
	})
}

func TestAKubeletIsApprovedOnceItHasTheRight(t *testing.T) {
	clustertest.RunWith(t, clustertest.Embedded, certificateControllers, func(t *testing.T, c *clustertest.Cluster) {
		bind := func(name, role string) {
			c.Create(fmt.Sprintf(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: %s},
				roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: %q},
				subjects: [{kind: Group, name: joiners}]}`, name, role))
		}
		bind("asks", "system:node-bootstrapper")
		for name, group := range map[string]string{"kubelet": "system:nodes", "impostor": "system:masters"} {
			manifest, _ := c.SigningRequest(name,
				`signerName: kubernetes.io/kube-apiserver-client-kubelet, usages: [digital signature, client auth]`,
				x509.CertificateRequest{Subject: pkix.Name{CommonName: "system:node:a", Organization: []string{group}}})
			c.Impersonate("joiner", "joiners").Create(manifest)
		}
		issued := func() (names []string) {
			for _, r := range clustertest.List[signingRequest](c, "") {
				if len(r.Status.Certificate) > 0 || len(r.Status.Conditions) > 0 {
					names = append(names, r.Name)
				}
			}
			return names
		}
		c.Advance(time.Minute)
		controllertest.WantSettled(t, c, issued)
		bind("gets", "system:certificates.k8s.io:certificatesigningrequests:nodeclient")
		c.Advance(31 * time.Second)
		controllertest.WantSettled(t, c, issued, "kubelet")
	})
}

func TestRequestsAreCleanedUp(t *testing.T) {
	clustertest.RunWith(t, clustertest.Embedded, certificateControllers, func(t *testing.T, c *clustertest.Cluster) {
		for name, spec := range map[string]string{
			"failed":   `signerName: kubernetes.io/kube-apiserver-client, usages: [server auth]`,
			"issued":   `signerName: kubernetes.io/kube-apiserver-client, usages: [client auth]`,
			"pending":  `signerName: kubernetes.io/kube-apiserver-client, usages: [client auth]`,
			"unsigned": `signerName: example.com/elsewhere, usages: [client auth]`,
		} {
			manifest, _ := c.SigningRequest(name, spec, x509.CertificateRequest{Subject: pkix.Name{CommonName: name}})
			c.Create(manifest)
			if name != "pending" {
				c.Approve(name)
			}
		}
		left := func() (names []string) {
			for _, r := range clustertest.List[signingRequest](c, "") {
				names = append(names, r.Name)
			}
			return names
		}
		c.Advance(time.Hour - 2*time.Second)
		controllertest.WantSettled(t, c, left, "failed", "issued", "pending", "unsigned")
		c.Advance(2 * time.Second)
		controllertest.WantSettled(t, c, left, "pending", "unsigned")
		c.Advance(23*time.Hour - 2*time.Second)
		controllertest.WantSettled(t, c, left, "pending", "unsigned")
		c.Advance(2 * time.Second)
		controllertest.WantSettled(t, c, left)
	})
}

func TestARequestThatIsSignedLateCanStillBeFetched(t *testing.T) {
	clustertest.RunWith(t, clustertest.Embedded, certificateControllers, func(t *testing.T, c *clustertest.Cluster) {
		c.StopControllers()
		manifest, _ := c.SigningRequest("late", `signerName: kubernetes.io/kube-apiserver-client, usages: [client auth]`,
			x509.CertificateRequest{Subject: pkix.Name{CommonName: "late"}})
		c.Create(manifest)
		c.Approve("late")
		c.Advance(2 * time.Hour)
		c.StartControllers()
		c.Advance(50 * time.Minute)
		clustertest.Await(c, "late", func(r signingRequest) bool { return len(r.Status.Certificate) > 0 })
		c.Advance(10 * time.Minute)
		if _, found := clustertest.Find[signingRequest](c, "late"); found {
			t.Error("the request is kept for more than an hour")
		}
	})
}
