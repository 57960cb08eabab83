package serviceaccount_test

import (
	"testing"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
	"github.com/setpoint/setpoint/internal/testonly/controllertest"
)

var tokensOnly = clustertest.Options{Controllers: []string{"serviceaccount-token"}}

const botSecret = `{apiVersion: v1, kind: Secret, type: kubernetes.io/service-account-token,
	metadata: {name: bot, annotations: {kubernetes.io/service-account.name: bot}}}`

func TestATokenIsGoodWhileItsSecretHoldsIt(t *testing.T) {
	const bot = "system:serviceaccount:default:bot[system:serviceaccounts system:serviceaccounts:default system:authenticated]"
	clustertest.RunWith(t, clustertest.Embedded, tokensOnly, func(t *testing.T, c *clustertest.Cluster) {
		c.ForbidBadWrites()
		token := func() *rest.Config {
			c.Settle()
			return c.WithToken(string(clustertest.Get[*corev1.Secret](c, "bot").Data["token"]))
		}
		account := c.Create(`{apiVersion: v1, kind: ServiceAccount, metadata: {name: bot}}`)
		secret := c.Create(botSecret)
		first := token()
		c.Advance(2 * time.Hour)
		controllertest.WantCaller(t, first, bot)
		review := &authenticationv1.TokenReview{
			Spec: authenticationv1.TokenReviewSpec{Token: first.BearerToken, Audiences: []string{"vault"}},
		}
		review, err := c.Client.AuthenticationV1().TokenReviews().Create(t.Context(), review, metav1.CreateOptions{})
		if err != nil || review.Status.Authenticated {
			t.Errorf("got %v, want it refused for another audience", err)
		}
		c.Delete(secret)
		controllertest.WantCaller(t, first, "nobody")

		c.Create(botSecret)
		second := token()
		controllertest.WantCaller(t, first, "nobody")
		controllertest.WantCaller(t, second, bot)
		clustertest.Edit(c, "bot", func(s *corev1.Secret) {
			s.Labels = map[string]string{"kubernetes.io/legacy-token-invalid-since": "2000-01-01"}
		})
		controllertest.WantCaller(t, second, "nobody")
		clustertest.Edit(c, "bot", func(s *corev1.Secret) { s.Labels = nil })

		c.StopControllers()
		c.Delete(account)
		c.Create(`{apiVersion: v1, kind: ServiceAccount, metadata: {name: bot}}`)
		controllertest.WantCaller(t, second, "nobody")
		c.StartControllers()
		clustertest.AwaitGone[*corev1.Secret](c, "bot")
	})
}

func TestATokenSecretOutlastsALaggingAccount(t *testing.T) {
	clustertest.RunWith(t, clustertest.ClientGo, tokensOnly, func(_ *testing.T, c *clustertest.Cluster) {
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
	clustertest.RunWith(t, clustertest.ClientGo, tokensOnly, func(_ *testing.T, c *clustertest.Cluster) {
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
