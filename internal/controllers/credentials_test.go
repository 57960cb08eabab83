package controllers_test

import (
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"net/http"
	"testing"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

type signingRequest = *certificatesv1.CertificateSigningRequest

// wantCaller checks whom the server takes a client for.
func wantCaller(t *testing.T, config *rest.Config, want string) {
	t.Helper()
	review, err := kubernetes.NewForConfigOrDie(config).AuthenticationV1().SelfSubjectReviews().Create(t.Context(), &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	got := "nobody"
	if err == nil {
		got = fmt.Sprint(review.Status.UserInfo.Username, review.Status.UserInfo.Groups)
	} else if !apierrors.IsUnauthorized(err) {
		t.Fatal(err)
	}
	if got != want {
		t.Errorf("the caller is %s, want %s", got, want)
	}
}

const botSecret = `{apiVersion: v1, kind: Secret, type: kubernetes.io/service-account-token, metadata: {name: bot, annotations: {kubernetes.io/service-account.name: bot}}}`

func TestATokenIsGoodWhileItsSecretHoldsIt(t *testing.T) {
	const bot = "system:serviceaccount:default:bot[system:serviceaccounts system:serviceaccounts:default system:authenticated]"
	clustertest.RunWith(t, clustertest.Embedded, clustertest.Options{Controllers: []string{"serviceaccount-token"}}, func(t *testing.T, c *clustertest.Cluster) {
		c.ForbidBadWrites()
		token := func() *rest.Config {
			c.Settle()
			return c.WithToken(string(clustertest.Get[*corev1.Secret](c, "bot").Data["token"]))
		}
		account := c.Create(`{apiVersion: v1, kind: ServiceAccount, metadata: {name: bot}}`)
		secret := c.Create(botSecret)
		first := token()
		c.Advance(2 * time.Hour)
		wantCaller(t, first, bot)
		review := &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: first.BearerToken, Audiences: []string{"vault"}}}
		if review, err := c.Client.AuthenticationV1().TokenReviews().Create(t.Context(), review, metav1.CreateOptions{}); err != nil || review.Status.Authenticated {
			t.Errorf("got %v, want it refused for another audience", err)
		}
		c.Delete(secret)
		wantCaller(t, first, "nobody")

		c.Create(botSecret)
		second := token()
		wantCaller(t, first, "nobody")
		wantCaller(t, second, bot)
		clustertest.Edit(c, "bot", func(s *corev1.Secret) {
			s.Labels = map[string]string{"kubernetes.io/legacy-token-invalid-since": "2000-01-01"}
		})
		wantCaller(t, second, "nobody")
		clustertest.Edit(c, "bot", func(s *corev1.Secret) { s.Labels = nil })

		c.StopControllers()
		c.Delete(account)
		c.Create(`{apiVersion: v1, kind: ServiceAccount, metadata: {name: bot}}`)
		wantCaller(t, second, "nobody")
		c.StartControllers()
		clustertest.AwaitGone[*corev1.Secret](c, "bot")
	})
}

func TestATokenSecretOutlastsALaggingAccount(t *testing.T) {
	clustertest.RunWith(t, clustertest.ClientGo, clustertest.Options{Controllers: []string{"serviceaccount-token"}}, func(_ *testing.T, c *clustertest.Cluster) {
		release := c.Lag("serviceaccounts")
		c.Create(`{apiVersion: v1, kind: ServiceAccount, metadata: {name: bot}}`)
		c.Create(botSecret)
		c.Advance(time.Minute)
		release()
		clustertest.Await(c, "bot", func(s *corev1.Secret) bool { return len(s.Data["token"]) > 0 })
	})
}

func TestATokenSecretIsNotFilledForAnEarlierAccountOfTheName(t *testing.T) {
	const bot = `{apiVersion: v1, kind: ServiceAccount, metadata: {name: bot}}`
	clustertest.RunWith(t, clustertest.ClientGo, clustertest.Options{Controllers: []string{"serviceaccount-token"}}, func(_ *testing.T, c *clustertest.Cluster) {
		earlier := c.Create(bot)
		c.Settle()
		release := c.Lag("serviceaccounts")
		c.Delete(earlier)
		account := c.Create(bot)
		c.Create(botSecret)
		c.Advance(time.Minute)
		release()
		clustertest.Await(c, "bot", func(s *corev1.Secret) bool {
			return s.Annotations[corev1.ServiceAccountUIDKey] == string(account.GetUID())
		})
	})
}

func TestImmutableCredentialsAreReportedAndNotWritten(t *testing.T) {
	clustertest.RunWith(t, clustertest.Embedded, clustertest.Options{}, func(_ *testing.T, c *clustertest.Cluster) {
		c.ForbidBadWrites()
		c.Create(`{apiVersion: v1, kind: Secret, type: kubernetes.io/service-account-token, immutable: true,
			metadata: {name: fixed, annotations: {kubernetes.io/service-account.name: default}}}`)
		c.AwaitEvent("fixed", "SecretImmutable")
		clustertest.Edit(c, "kube-root-ca.crt", func(m *corev1.ConfigMap) { m.Data, m.Immutable = nil, new(true) })
		c.AwaitEvent("default", "RootCAImmutable")
	})
}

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
		manifest, key := c.SigningRequest("ada", `signerName: kubernetes.io/kube-apiserver-client, usages: [client auth], expirationSeconds: 600`,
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
		wantCaller(t, config, "ada[dev system:authenticated]")
		c.Advance(2 * time.Second)
		wantCaller(t, config, "nobody")
		wantSettled(t, c, func() []string { return nameIfExists[signingRequest](c, "ada") })
	})
}

func TestARequestGetsNoMoreThanAYearAndNoneOfItsExtensions(t *testing.T) {
	clustertest.RunWith(t, clustertest.Embedded, certificateControllers, func(t *testing.T, c *clustertest.Cluster) {
		asAuthority := pkix.Extension{Id: []int{2, 5, 29, 19}, Critical: true, Value: []byte{0x30, 0x03, 0x01, 0x01, 0xff}}
		manifest, key := c.SigningRequest("greedy", `signerName: kubernetes.io/kube-apiserver-client, usages: [client auth], expirationSeconds: 999999999`,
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
				roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: %q}, subjects: [{kind: Group, name: joiners}]}`, name, role))
		}
		bind("asks", "system:node-bootstrapper")
		for name, group := range map[string]string{"kubelet": "system:nodes", "impostor": "system:masters"} {
			manifest, _ := c.SigningRequest(name, `signerName: kubernetes.io/kube-apiserver-client-kubelet, usages: [digital signature, client auth]`,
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
		wantSettled(t, c, issued)
		bind("gets", "system:certificates.k8s.io:certificatesigningrequests:nodeclient")
		c.Advance(31 * time.Second)
		wantSettled(t, c, issued, "kubelet")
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
			if c.Create(manifest); name != "pending" {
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
		wantSettled(t, c, left, "failed", "issued", "pending", "unsigned")
		c.Advance(2 * time.Second)
		wantSettled(t, c, left, "pending", "unsigned")
		c.Advance(23*time.Hour - 2*time.Second)
		wantSettled(t, c, left, "pending", "unsigned")
		c.Advance(2 * time.Second)
		wantSettled(t, c, left)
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
