// Package delegatedauth lets a component's HTTPS server delegate authentication and authorization to the API server.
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

// reviewTTL is how long the result of a review is cached. It is also the timeout of a TokenReview.
const reviewTTL = 10 * time.Second

func retries() *wait.Backoff {
	return &wait.Backoff{Duration: 500 * time.Millisecond, Factor: 2, Steps: 3}
}

// Authenticator verifies client certificates against the authorities, and bearer tokens by a TokenReview.
func Authenticator(
	cluster kubernetes.Interface, authorities dynamiccertificates.CAContentProvider, anonymous bool,
) (authenticator.Request, error) {
	auth, _, err := authenticatorfactory.DelegatingAuthenticatorConfig{
		Anonymous:                          &apiserver.AnonymousAuthConfig{Enabled: anonymous},
		ClientCertificateCAContentProvider: authorities,
		TokenAccessReviewClient:            cluster.AuthenticationV1(),
		TokenAccessReviewTimeout:           reviewTTL,
		CacheTTL:                           reviewTTL,
		WebhookRetryBackoff:                retries(),
	}.New()
	return auth, err
}

// Authorizer authorizes requests by a SubjectAccessReview.
func Authorizer(cluster kubernetes.Interface) (authorizer.Authorizer, error) {
	return authorizerfactory.DelegatingAuthorizerConfig{
		SubjectAccessReviewClient: cluster.AuthorizationV1(),
		AllowCacheTTL:             reviewTTL,
		DenyCacheTTL:              reviewTTL,
		WebhookRetryBackoff:       retries(),
	}.New()
}
