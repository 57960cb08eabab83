package apiserver_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/golang-jwt/jwt/v5"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/yaml"

	"github.com/setpoint/setpoint/internal/apiserver/auth/clientcert"
	"github.com/setpoint/setpoint/internal/base/pki"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

const (
	botAccount = `{apiVersion: v1, kind: ServiceAccount, metadata: {name: bot}}`
	botPod     = `{apiVersion: v1, kind: Pod, metadata: {name: x}, spec: {serviceAccountName: bot, containers: [{name: a, image: i}]}}`
)

// issue asks for a token of an account, with the fields of the spec in YAML.
func issue(t *testing.T, admin kubernetes.Interface, account, spec string) (string, error) {
	t.Helper()
	request := &authenticationv1.TokenRequest{}
	must(t, yaml.UnmarshalStrict([]byte("{"+spec+"}"), &request.Spec))
	request, err := admin.CoreV1().ServiceAccounts("default").CreateToken(t.Context(), account, request, metav1.CreateOptions{})
	return request.Status.Token, err
}

func mustIssue(t *testing.T, admin kubernetes.Interface, spec string) string {
	t.Helper()
	token, err := issue(t, admin, "bot", spec)
	must(t, err)
	return token
}

func expectAccepted(t *testing.T, c *clustertest.Cluster, what, token string, want bool) {
	t.Helper()
	_, err := whoAmI(t, kubernetes.NewForConfigOrDie(c.WithToken(token)))
	if want && err != nil || !want && !apierrors.IsUnauthorized(err) {
		t.Errorf("%s: the token got %v", what, err)
	}
}

func TestOnlyTheTokenThatEveryPodMountsOutlastsItsHour(t *testing.T) {
	serve(t, func(t *testing.T, c *clustertest.Cluster) {
		c.Create(botAccount)
		c.Create(botPod)
		const bound = "boundObjectRef: {apiVersion: v1, kind: Pod, name: x}"
		mounted, other := mustIssue(t, c.Client, "expirationSeconds: 3607, "+bound),
			mustIssue(t, c.Client, "expirationSeconds: 3608, "+bound)
		unbound := mustIssue(t, c.Client, "expirationSeconds: 3607")
		c.Advance(2 * time.Hour)
		expectAccepted(t, c, "mounted", mounted, true)
		expectAccepted(t, c, "of another lifetime", other, false)
		expectAccepted(t, c, "unbound", unbound, false)
	})
}

func TestATokenDiesWithWhatItIsBoundTo(t *testing.T) {
	serve(t, func(t *testing.T, c *clustertest.Cluster) {
		account := c.Create(botAccount)
		for _, manifest := range []string{
			botPod, `{apiVersion: v1, kind: Secret, metadata: {name: x}}`, `{apiVersion: v1, kind: Node, metadata: {name: x}}`,
		} {
			bound := c.Create(manifest)
			kind := bound.GetKind()
			token := mustIssue(t, c.Client, `boundObjectRef: {apiVersion: v1, kind: `+kind+`, name: x}`)
			expectAccepted(t, c, kind, token, true)
			c.Delete(bound)
			expectAccepted(t, c, "deleted "+kind, token, false)
			c.Create(manifest)
			expectAccepted(t, c, "replaced "+kind, token, false)
		}

		brief, long := mustIssue(t, c.Client, `expirationSeconds: 600`), mustIssue(t, c.Client, "")
		held := mustIssue(t, c.Client, `boundObjectRef: {apiVersion: v1, kind: Secret, name: x}`)
		c.Delete(clustertest.Edit(c, "x", func(s *corev1.Secret) { s.Finalizers = []string{"a.example/b"} }))
		expectAccepted(t, c, "just deleted, with a finalizer", held, true)
		expectAccepted(t, c, "fresh", brief, true)
		c.Advance(12 * time.Minute)
		expectAccepted(t, c, "long deleted, with a finalizer", held, false)
		expectAccepted(t, c, "expired", brief, false)
		expectAccepted(t, c, "not expired", long, true)
		c.Delete(account)
		c.Create(botAccount)
		expectAccepted(t, c, "replaced account", long, false)
	})
}

func TestBadTokenRequestsAreRefused(t *testing.T) {
	serve(t, func(t *testing.T, c *clustertest.Cluster) {
		c.Create(botAccount)
		c.Create(strings.Replace(botAccount, "bot", "other", 1))
		c.Create(botPod)
		for _, test := range []struct {
			account, spec string
			is            func(error) bool
		}{
			{"missing", ``, apierrors.IsNotFound},
			{"bot", `expirationSeconds: 599`, apierrors.IsInvalid},
			{"bot", `expirationSeconds: 4294967297`, apierrors.IsInvalid},
			{"bot", `boundObjectRef: {apiVersion: v1, kind: ConfigMap, name: x}`, apierrors.IsBadRequest},
			{"bot", `boundObjectRef: {apiVersion: v1, kind: Secret, name: x}`, apierrors.IsNotFound},
			{"bot", `boundObjectRef: {apiVersion: v1, kind: Pod, name: x, uid: earlier}`, apierrors.IsConflict},
			{"other", `boundObjectRef: {apiVersion: v1, kind: Pod, name: x}`, apierrors.IsBadRequest},
		} {
			if _, err := issue(t, c.Client, test.account, test.spec); !test.is(err) {
				t.Errorf("%s {%s}: %v", test.account, test.spec, err)
			}
		}
	})
}

func TestOthersCanCheckAToken(t *testing.T) {
	serve(t, func(t *testing.T, c *clustertest.Cluster) {
		c.Create(botAccount)
		c.Create(strings.Replace(botPod, "spec: {", "spec: {nodeName: far, ", 1))
		token := mustIssue(t, c.Client, `audiences: [vault], boundObjectRef: {apiVersion: v1, kind: Pod, name: x}`)
		expectAccepted(t, c, "for another audience", token, false)
		review := func(audiences ...string) authenticationv1.TokenReviewStatus {
			answer, err := c.Client.AuthenticationV1().TokenReviews().Create(t.Context(),
				&authenticationv1.TokenReview{
					Spec: authenticationv1.TokenReviewSpec{Token: token, Audiences: audiences},
				}, metav1.CreateOptions{})
			must(t, err)
			return answer.Status
		}
		if got := review(); got.Authenticated || !strings.Contains(got.Error, "audiences") {
			t.Errorf("without its audience: %+v", got)
		}
		if got := review("other", "vault"); got.User.Username != "system:serviceaccount:default:bot" ||
			!slices.Equal(got.Audiences, []string{"vault"}) ||
			!slices.Equal(got.User.Groups, []string{"system:serviceaccounts", "system:serviceaccounts:default", "system:authenticated"}) ||
			!slices.Equal(got.User.Extra["authentication.kubernetes.io/node-name"], []string{"far"}) {
			t.Errorf("with its audience: %+v", got)
		}

		own := mustIssue(t, c.Client, "")
		if _, body := attempt(t, c.WithToken(own), http.MethodGet,
			"/.well-known/openid-configuration"); !strings.Contains(body, `/openid/v1/jwks"`) {
			t.Errorf("the configuration is %s", body)
		}
		_, body := attempt(t, c.WithToken(own), http.MethodGet, "/openid/v1/jwks")
		var set struct{ Keys []struct{ Kid, X, Y string } }
		must(t, json.Unmarshal([]byte(body), &set))
		x, _ := base64.RawURLEncoding.DecodeString(set.Keys[0].X)
		y, _ := base64.RawURLEncoding.DecodeString(set.Keys[0].Y)
		parsed, err := jwt.Parse(own, func(*jwt.Token) (any, error) {
			return ecdsa.ParseUncompressedPublicKey(elliptic.P256(), slices.Concat([]byte{4}, x, y))
		})
		must(t, err)
		if parsed.Header["kid"] != set.Keys[0].Kid {
			t.Errorf("the token names the key %v, of %s", parsed.Header["kid"], body)
		}

		unsigned, err := jwt.NewWithClaims(jwt.SigningMethodNone, parsed.Claims).SignedString(jwt.UnsafeAllowNoneSignatureType)
		must(t, err)
		expectAccepted(t, c, "unsigned", unsigned, false)
		expectAccepted(t, c, "with another's signature", own[:strings.LastIndex(own, ".")]+token[strings.LastIndex(token, "."):], false)
	})
}

func TestAClientCertificateNeedsTheAuthorityAndExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		newClient := func() (*pki.Authority, *http.Request) {
			text, err := pki.NewAuthority()
			must(t, err)
			authority, err := pki.LoadAuthority(text)
			must(t, err)
			pair, err := authority.Client("ann", "staff")
			must(t, err)
			certificate, err := pair.TLS()
			must(t, err)
			return authority, &http.Request{TLS: &tls.ConnectionState{PeerCertificates: []*x509.Certificate{certificate.Leaf}}}
		}
		authority, ours := newClient()
		_, foreign := newClient()
		certificates := clientcert.New(authority.Certificate)
		for range 2 { // the second answer is remembered
			if got, ok, err := certificates.AuthenticateRequest(ours); !ok ||
				got.User.GetName() != "ann" || got.User.GetGroups()[0] != "staff" {
				t.Errorf("got %+v, %v", got, err)
			}
			if _, ok, err := certificates.AuthenticateRequest(foreign); ok || err == nil {
				t.Error("another authority's certificate passed")
			}
		}
		<-time.After(time.Until(ours.TLS.PeerCertificates[0].NotAfter) + time.Second)
		if _, ok, _ := certificates.AuthenticateRequest(ours); ok {
			t.Error("an expired certificate passed")
		}
	})
}
