package cluster

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"slices"
	"sync"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/apiserver"
	"github.com/setpoint/setpoint/internal/auth/rbac"
	"github.com/setpoint/setpoint/internal/datadir"
	"github.com/setpoint/setpoint/internal/node/simulated"
	"github.com/setpoint/setpoint/internal/pki"
)

// cacheAccount reads for the controllers' shared cache.
const cacheAccount = "shared-cache"

func cacheRules() []rbacv1.PolicyRule {
	return []rbacv1.PolicyRule{
		{Verbs: []string{"list", "watch"}, APIGroups: []string{rbacv1.APIGroupAll}, Resources: []string{rbacv1.ResourceAll}},
		{Verbs: []string{"get"}, NonResourceURLs: []string{"/api", "/api/*", "/apis", "/apis/*"}},
	}
}

// Credentials are those that somebody else has made for a cluster. It makes the others itself.
type Credentials struct {
	// Serving is what the server presents.
	Serving *tls.Certificate
	// ClientCAs are trusted beside the cluster's own authority.
	ClientCAs []*x509.Certificate
	// SigningKey signs service-account tokens, in the name of Issuer.
	SigningKey *ecdsa.PrivateKey
	Issuer     string
}

// keys are what the controllers that issue credentials sign with.
type keys struct {
	authority  *pki.Authority
	signingKey *ecdsa.PrivateKey
}

// loadKeys reads the keys from dir, where it puts those that are missing. With a nil dir they are all new.
func loadKeys(dir *datadir.Dir, given Credentials) (*pki.Authority, apiserver.IdentityConfig, error) {
	authority, err := loadKey(dir, datadir.Authority, pki.NewAuthority, pki.LoadAuthority)
	if err != nil {
		return nil, apiserver.IdentityConfig{}, err
	}
	signingKey, err := loadKey(dir, datadir.SigningKey, pki.NewSigningKey, pki.LoadSigningKey)
	return authority, apiserver.IdentityConfig{
		SigningKey: cmp.Or(given.SigningKey, signingKey),
		Issuer:     given.Issuer,
		ClientCAs:  append([]*x509.Certificate{authority.Certificate}, given.ClientCAs...),
		FrontProxy: sync.OnceValues(func() (pki.FrontProxy, error) {
			return loadKey(dir, datadir.FrontProxyAuthority, pki.NewFrontProxyAuthority, pki.LoadFrontProxy)
		}),
	}, err
}

func loadKey[K any](dir *datadir.Dir, file datadir.File, create func() ([]byte, error), parse func([]byte) (K, error)) (key K, err error) {
	var text []byte
	if dir == nil {
		text, err = create()
	} else {
		text, err = dir.ReadOrCreate(file, create)
	}
	if err != nil {
		return key, err
	}
	if key, err = parse(text); err != nil && dir != nil {
		err = fmt.Errorf("the key file %s is damaged (%w): restore it, or remove it to have new credentials made", dir.Path(file), err)
	}
	return key, err
}

// components lists who can run beside the server, switched on or not, and what each may do. Runners
// with the same Component are one.
func components(extra []control.Runner) []rbac.Component {
	runners := slices.Clone(extra)
	for _, c := range builtIn(keys{}) {
		runners = append(runners, c.runners...)
	}
	sharing := map[string][]control.Runner{}
	for _, runner := range runners {
		id, _ := runner.Describe()
		sharing[id.Component] = append(sharing[id.Component], runner)
	}
	all := []rbac.Component{{Name: cacheAccount, Rules: cacheRules()}, {Name: simulated.Account, Rules: simulated.Rules()}}
	for name, runners := range sharing {
		all = append(all, rbac.Component{Name: name, Rules: control.ClusterRole(name, control.Options{}, runners...).Rules})
	}
	return all
}

// asComponent configures the in-process client of one of the components.
func (c *Cluster) asComponent(name string) *rest.Config {
	return c.server.InProcess(accountOf(name))
}

func accountOf(component string) user.Info {
	return serviceaccount.UserInfo(metav1.NamespaceSystem, component, "")
}

// WithToken configures a client that needs no socket, and presents a bearer token, or nothing for "".
func (c *Cluster) WithToken(token string) *rest.Config {
	config := c.server.InProcess(nil)
	config.BearerToken = token
	return config
}
