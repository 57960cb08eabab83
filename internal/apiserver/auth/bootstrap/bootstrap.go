// Package bootstrap authenticates bootstrap tokens.
package bootstrap

import (
	"context"
	"crypto/subtle"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/user"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"
	bootstraputil "k8s.io/cluster-bootstrap/token/util"
	"k8s.io/cluster-bootstrap/util/secrets"
	"k8s.io/cluster-bootstrap/util/tokens"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

// Authenticator accepts the tokens that Secrets in kube-system describe. They are for the API server alone, which
// has the given audiences.
func Authenticator(cache registry.Cache, audiences authenticator.Audiences) authenticator.Token {
	return authenticator.WrapAudienceAgnosticToken(audiences,
		authenticator.TokenFunc(func(_ context.Context, token string) (*authenticator.Response, bool, error) {
			id, key, err := tokens.ParseToken(token)
			if err != nil {
				return nil, false, nil // somebody else's kind of token
			}
			secret, found := registry.Get[*corev1.Secret](cache,
				metav1.NamespaceSystem, bootstraputil.BootstrapTokenSecretName(id))
			if !found || !inForce(secret, id, key) {
				return nil, false, nil
			}
			groups, err := secrets.GetGroups(secret)
			if err != nil {
				return nil, false, err
			}
			return &authenticator.Response{
				User: &user.DefaultInfo{Name: bootstrapapi.BootstrapUserPrefix + id, Groups: groups},
			}, true, nil
		}))
}

func inForce(secret *corev1.Secret, id, key string) bool {
	return subtle.ConstantTimeCompare(secret.Data[bootstrapapi.BootstrapTokenSecretKey], []byte(key)) == 1 &&
		secret.Type == corev1.SecretTypeBootstrapToken && secret.DeletionTimestamp == nil &&
		secrets.GetData(secret, bootstrapapi.BootstrapTokenIDKey) == id &&
		secrets.GetData(secret, bootstrapapi.BootstrapTokenUsageAuthentication) == "true" &&
		!secrets.HasExpired(secret, time.Now())
}
