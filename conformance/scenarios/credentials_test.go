package scenarios_test

import (
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"slices"
	"strings"
	"testing"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

func TestDefaultAccountAndRootCAComeBack(t *testing.T) {
	scenario(t, func(_ *testing.T, c *clustertest.API) {
		account := clustertest.Get[*corev1.ServiceAccount](c, "default")
		c.Delete(account)
		clustertest.Await(c, "default", func(a *corev1.ServiceAccount) bool { return a.UID != account.UID })

		const name = "kube-root-ca.crt"
		first := clustertest.Await(c, name, func(m *corev1.ConfigMap) bool {
			return strings.HasPrefix(m.Data["ca.crt"], "-----BEGIN CERTIFICATE-----") &&
				m.Annotations["kubernetes.io/description"] != ""
		})
		c.Delete(first)
		clustertest.Await(c, name, func(m *corev1.ConfigMap) bool { return m.UID != first.UID })
		clustertest.Edit(c, name, func(m *corev1.ConfigMap) { m.Data = map[string]string{"ca.crt": "", "more": "x"} })
		clustertest.Await(c, name, func(m *corev1.ConfigMap) bool {
			return len(m.Data) == 1 && m.Data["ca.crt"] == first.Data["ca.crt"]
		})
	})
}

func TestTokenSecretIsFilledAndGoesWithItsAccount(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		account := c.Create(`{apiVersion: v1, kind: ServiceAccount, metadata: {name: bot}}`)
		c.Create(`{apiVersion: v1, kind: Secret, type: kubernetes.io/service-account-token,
			metadata: {name: bot, annotations: {kubernetes.io/service-account.name: bot}}}`)
		secret := clustertest.Await(c, "bot", func(s *corev1.Secret) bool { return len(s.Data["token"]) > 0 })
		expect(t, "namespace", string(secret.Data["namespace"]), c.Namespace)
		expect(t, "account", secret.Annotations[corev1.ServiceAccountUIDKey], string(account.GetUID()))
		review := &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: string(secret.Data["token"])}}
		c.Poll("the token to be accepted", func() bool { // upstream looks the Secret up in a cache
			reviewed, err := c.Client.AuthenticationV1().TokenReviews().Create(t.Context(), review, metav1.CreateOptions{})
			must(t, err)
			return reviewed.Status.User.Username == "system:serviceaccount:"+c.Namespace+":bot"
		})
		c.Delete(account)
		clustertest.AwaitGone[*corev1.Secret](c, "bot")
	})
}

func TestAggregatedRoleFollowsItsParts(t *testing.T) {
	scenario(t, func(_ *testing.T, c *clustertest.API) {
		awaitResources := func(want ...string) {
			clustertest.Await(c, c.Namespace, func(role *rbacv1.ClusterRole) bool {
				return slices.EqualFunc(role.Rules, want, func(rule rbacv1.PolicyRule, resource string) bool {
					return rule.Resources[0] == resource
				})
			})
		}
		c.Create(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: $NAMESPACE},
			aggregationRule: {clusterRoleSelectors: [{matchLabels: {part-of: $NAMESPACE}}]}}`)
		for _, resource := range []string{"pears", "apples"} {
			c.Create(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: $NAMESPACE-` +
				resource + `, labels: {part-of: $NAMESPACE}},
				rules: [{apiGroups: [example.com], resources: [` + resource + `], verbs: [get]}]}`)
		}
		awaitResources("apples", "pears")
		clustertest.Edit(c, c.Namespace+"-apples", func(role *rbacv1.ClusterRole) { role.Labels = nil })
		awaitResources("pears")
	})
}

type signingRequest = *certificatesv1.CertificateSigningRequest

func answered(r signingRequest) bool {
	return len(r.Status.Certificate) > 0 || len(r.Status.Conditions) > 1
}

func TestApprovedRequestsAreSignedOrRefused(t *testing.T) {
	const (
		client  = `signerName: kubernetes.io/kube-apiserver-client, `
		kubelet = `signerName: kubernetes.io/kube-apiserver-client-kubelet, usages: [digital signature, client auth],
				expirationSeconds: 86400`
		serving = `signerName: kubernetes.io/kubelet-serving, usages: [digital signature, key encipherment, server auth],
				expirationSeconds: 86400`
		day = 24 * time.Hour
	)
	person, node := pkix.Name{CommonName: "ada", Organization: []string{"dev"}},
		pkix.Name{CommonName: "system:node:a", Organization: []string{"system:nodes"}}
	scenario(t, func(t *testing.T, c *clustertest.API) {
		for name, test := range map[string]struct {
			spec     string
			subject  pkix.Name
			hosts    []string
			lifetime time.Duration
			refusal  string
		}{
			"client": {spec: client + `usages: [client auth],
				expirationSeconds: 86400`, subject: person, lifetime: day},
			"short": {
				spec:     client + `usages: [client auth], expirationSeconds: 600`,
				subject:  person,
				lifetime: 15 * time.Minute,
			},
			"kubelet": {spec: kubelet, subject: node, lifetime: day},
			"serving": {spec: serving, subject: node, hosts: []string{"a.example.com"}, lifetime: day},
			"not-a-client": {
				spec:    client + `usages: [client auth, server auth]`,
				subject: person,
				refusal: "invalid usage for client certificate: server auth",
			},
			"not-a-node": {spec: kubelet, subject: person, refusal: "subject organization is not system:nodes"},
			"with-host": {
				spec:    kubelet,
				subject: node,
				hosts:   []string{"a.example.com"},
				refusal: "DNS subjectAltNames are not allowed",
			},
			"without-host": {spec: serving, subject: node, refusal: "DNS or IP subjectAltName is required"},
		} {
			name = c.Namespace + "-" + name
			manifest, key := c.SigningRequest(name, test.spec,
				x509.CertificateRequest{Subject: test.subject, DNSNames: test.hosts})
			c.Create(manifest)
			c.Approve(name)
			status := clustertest.Await(c, name, answered).Status
			if test.refusal != "" {
				failed := status.Conditions[len(status.Conditions)-1]
				expect(t, name, string(failed.Type)+" "+failed.Reason+": "+failed.Message,
					"Failed SignerValidationFailure: "+test.refusal)
				continue
			}
			pair, err := tls.X509KeyPair(status.Certificate, key)
			must(t, err)
			expect(t, name+": subject", pair.Leaf.Subject.String(), test.subject.String())
			expect(t, name+": hosts", slices.Equal(pair.Leaf.DNSNames, test.hosts), true)
			expect(t, name+": lifetime", pair.Leaf.NotAfter.Sub(pair.Leaf.NotBefore), test.lifetime)
			expect(t, name+": is an authority", pair.Leaf.IsCA, false)
		}
	})
}

func TestKubeletMayRenewOnlyItsOwnCertificate(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		self := "system:node:" + c.Namespace
		c.Create(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: $NAMESPACE},
			subjects: [{kind: User, name: "` + self + `"}],
			roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole,
			name: "system:certificates.k8s.io:certificatesigningrequests:selfnodeclient"}}`)
		request := func(suffix, user string) *unstructured.Unstructured {
			manifest, _ := c.SigningRequest(c.Namespace+suffix,
				`signerName: kubernetes.io/kube-apiserver-client-kubelet, usages: [digital signature, client auth]`,
				x509.CertificateRequest{Subject: pkix.Name{CommonName: user, Organization: []string{"system:nodes"}}})
			return c.Impersonate(self, "system:authenticated", c.Namespace).Create(manifest)
		}
		c.Create(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding,
			metadata: {name: $NAMESPACE-asks}, subjects: [{kind: Group, name: $NAMESPACE}],
			roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:node-bootstrapper"}}`)
		clustertest.Holds(c, "", time.Second, func([]*corev1.Pod) bool { return true }) // upstream's authorizer follows a watch
		other, own := request("-other", "system:node:other"), request("-own", self)
		defer c.Delete(other)
		defer c.Delete(own)
		approval := clustertest.Await(c, own.GetName(), answered).Status.Conditions[0]
		expect(t, "approval", approval.Reason+": "+approval.Message,
			"AutoApproved: Auto approving self kubelet client certificate after SubjectAccessReview.")
		expect(t, "conditions of the other", len(clustertest.Get[signingRequest](c, other.GetName()).Status.Conditions), 0)
	})
}
