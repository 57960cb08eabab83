// Package delegatedauth has a cluster say who is calling one of its components, and whether they may.
package delegatedauth

import (
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/apis/apiserver"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/authenticatorfactory"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/authorization/authorizerfactory"
	"k8s.io/apiserver/pkg/server/dynamiccertificates"
	"k8s.io/client-go/kubernetes"
)

// reviewsLast is how long the cluster's verdict on a caller is remembered.
const reviewsLast = 10 * time.Second

func retries() *wait.Backoff {
	return &wait.Backoff{Duration: 500 * time.Millisecond, Factor: 2, Steps: 3}
}

// Authenticator checks certificates itself, and has tokens reviewed.
func Authenticator(cluster kubernetes.Interface, authorities dynamiccertificates.CAContentProvider, anonymous bool) (authenticator.Request, error) {
	identify, _, err := authenticatorfactory.DelegatingAuthenticatorConfig{
		Anonymous: &apiserver.AnonymousAuthConfig{Enabled: anonymous}, ClientCertificateCAContentProvider: authorities,
		TokenAccessReviewClient: cluster.AuthenticationV1(), TokenAccessReviewTimeout: reviewsLast, CacheTTL: reviewsLast, WebhookRetryBackoff: retries(),
	}.New()
	return identify, err
}

// Authorizer has access reviewed.
func Authorizer(cluster kubernetes.Interface) (authorizer.Authorizer, error) {
	return authorizerfactory.DelegatingAuthorizerConfig{
		SubjectAccessReviewClient: cluster.AuthorizationV1(), AllowCacheTTL: reviewsLast, DenyCacheTTL: reviewsLast, WebhookRetryBackoff: retries(),
	}.New()
}
