package apiserver

import (
	"cmp"
	"context"
	"crypto/ecdsa"
	"crypto/x509"
	"net/http"

	rbacv1 "k8s.io/api/rbac/v1"
	apiserverapi "k8s.io/apiserver/pkg/apis/apiserver"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/group"
	"k8s.io/apiserver/pkg/authentication/request/anonymous"
	"k8s.io/apiserver/pkg/authentication/request/bearertoken"
	"k8s.io/apiserver/pkg/authentication/request/union"
	"k8s.io/apiserver/pkg/authentication/request/websocket"
	tokenunion "k8s.io/apiserver/pkg/authentication/token/union"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/server/mux"

	"github.com/setpoint/setpoint/internal/api/defaultroles"
	"github.com/setpoint/setpoint/internal/apiserver/auth/bootstrap"
	"github.com/setpoint/setpoint/internal/apiserver/auth/clientcert"
	"github.com/setpoint/setpoint/internal/apiserver/auth/nodes"
	"github.com/setpoint/setpoint/internal/apiserver/auth/rbac"
	"github.com/setpoint/setpoint/internal/apiserver/auth/token"
	"github.com/setpoint/setpoint/internal/base/pki"
)

// IdentityConfig holds the keys by which the server knows its callers, and is known to others.
type IdentityConfig struct {
	// SigningKey signs service-account tokens.
	SigningKey *ecdsa.PrivateKey
	// Issuer names the server in those tokens. The default is its name inside the cluster.
	Issuer string
	// Audiences are the names by which tokens say that they are for the server. The default is Issuer.
	Audiences []string
	// ClientCAs sign the certificates of clients.
	ClientCAs []*x509.Certificate
	// FrontProxy is for aggregated servers. It always gives the same answer.
	FrontProxy func() (pki.FrontProxy, error)
	// Components each get a ClusterRole and a binding.
	Components []defaultroles.Component
	// OnlyRBAC leaves out the Node authorizer.
	OnlyRBAC bool
	// Tokens are tried after the cluster's own.
	Tokens []authenticator.Token
	// Anonymous decides which requests without credentials go on to authorization. The default is publicPaths.
	Anonymous *apiserverapi.AnonymousAuthConfig
}

type identity struct {
	authenticator authenticator.Request
	authorizer    authorizer.Authorizer
	tokens        *token.Issuer
}

func (s *Server) setUpIdentity() error {
	config := s.config.Identity
	tokens, err := token.NewIssuer(config.Issuer, config.Audiences, config.SigningKey, s.env.Cache)
	if err != nil {
		return err
	}
	tokens.RecordUse = token.RecordUse(s.env)
	policy := rbac.NewPolicy()
	own := []authenticator.Token{tokens, bootstrap.Authenticator(s.env.Cache, tokens.Audiences())}
	bearers := tokenunion.New(append(own, config.Tokens...)...)
	s.identity = identity{s.newAuthenticator(bearers), s.newAuthorizer(policy), tokens}
	s.env.Authorizer, s.env.Policy, s.env.Tokens, s.env.Bearers = s.authorizer, policy, tokens, bearers
	s.env.DefaultRoles = defaultroles.New(s.config.Identity.Components, s.config.Features)
	s.env.OnStart(func(context.Context) error {
		for _, resource := range []string{"roles", "clusterroles", "rolebindings", "clusterrolebindings"} {
			stop := s.Stored(rbacv1.Resource(resource)).Subscribe(policy)
			s.background.Go(func() {
				<-s.running.Done()
				stop()
			})
		}
		return nil
	})
	return nil
}

func (s *Server) newAuthorizer(policy *rbac.Policy) authorizer.AuthorizerFunc {
	if s.config.Identity.OnlyRBAC {
		return policy.Authorize
	}
	asNode := nodes.Authorizer(s.env.Cache, s.env.Features)
	return func(ctx context.Context, a authorizer.Attributes) (authorizer.Decision, string, error) {
		decision, nodeReason, _ := asNode(ctx, a)
		if decision == authorizer.DecisionAllow {
			return decision, "", nil
		}
		decision, reason, err := policy.Authorize(ctx, a)
		return decision, cmp.Or(reason, nodeReason), err
	}
}

// publicPaths need no credentials. Elsewhere, not even a binding lets an anonymous caller in, unless
// IdentityConfig.Anonymous says so.
var publicPaths = []string{"/healthz", "/livez", "/readyz", "/version", "/version/"}

func (s *Server) newAuthenticator(tokens authenticator.Token) authenticator.Request {
	known := group.NewAuthenticatedGroupAdder(union.New(
		authenticator.RequestFunc(authenticateInProcess),
		clientcert.New(s.config.Identity.ClientCAs...),
		bearertoken.New(tokens),
		websocket.NewProtocolAuthenticator(tokens),
	))
	config := s.config.Identity.Anonymous
	if config == nil {
		config = &apiserverapi.AnonymousAuthConfig{Enabled: true}
		for _, path := range publicPaths {
			config.Conditions = append(config.Conditions, apiserverapi.AnonymousAuthCondition{Path: path})
		}
	}
	if !config.Enabled {
		return known
	}
	anonymousAuth := anonymous.NewAuthenticator(config.Conditions)
	return authenticator.RequestFunc(func(req *http.Request) (*authenticator.Response, bool, error) {
		response, ok, err := known.AuthenticateRequest(req)
		if ok || err != nil {
			return response, ok, err
		}
		return anonymousAuth.AuthenticateRequest(req)
	})
}

func (s *Server) routeIdentity(router *mux.PathRecorderMux) {
	s.handleDocument(router, token.ConfigurationPath, s.tokens.Configuration(s.config.Address))
	s.handleDocument(router, token.KeysPath, s.lazily(s.tokens.Keys))
}
