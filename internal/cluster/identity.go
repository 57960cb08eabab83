package cluster

import (
	"cmp"
	"context"
	"crypto/ecdsa"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"slices"
	"sync"

	coordinationv1 "k8s.io/api/coordination/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/apiserver"
	"github.com/setpoint/setpoint/internal/auth/rbac"
	"github.com/setpoint/setpoint/internal/builtin"
	"github.com/setpoint/setpoint/internal/datadir"
	"github.com/setpoint/setpoint/internal/node/simulated"
	"github.com/setpoint/setpoint/internal/pki"
)

// cacheAccount reads for the controllers' shared cache, and holds their Leases.
const cacheAccount = "shared-cache"

func cacheRules() []rbacv1.PolicyRule {
	return []rbacv1.PolicyRule{
		{Verbs: []string{"list", "watch"}, APIGroups: []string{rbacv1.APIGroupAll}, Resources: []string{rbacv1.ResourceAll}},
		{Verbs: []string{"get"}, NonResourceURLs: []string{"/api", "/api/*", "/apis", "/apis/*"}},
		{Verbs: []string{"create"}, APIGroups: []string{coordinationv1.GroupName}, Resources: []string{"leases"}},
		{
			Verbs: []string{"get", "update"}, APIGroups: []string{coordinationv1.GroupName}, Resources: []string{"leases"},
			ResourceNames: []string{builtin.ManagerLease.Name, builtin.SchedulerLease.Name, replicaLease.Name},
		},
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

// keyFiles are the keys that a cluster makes for itself, by their names in a data folder.
var keyFiles = []struct {
	file   datadir.File
	create func() ([]byte, error)
}{
	{datadir.Authority, pki.NewAuthority},
	{datadir.SigningKey, pki.NewSigningKey},
	{datadir.FrontProxyAuthority, pki.NewFrontProxyAuthority},
}

// A keyring reads each key when it is first asked for, and makes it if it is missing.
type keyring map[datadir.File]func() ([]byte, error)

// newKeyring keeps the keys with the data: in etcd, in the durable folder, or nowhere.
func (c *Cluster) newKeyring(ctx context.Context, durable *datadir.Dir) keyring {
	ring := keyring{}
	for _, k := range keyFiles {
		ring[k.file] = sync.OnceValues(func() ([]byte, error) {
			switch {
			case c.store.IsShared():
				return c.store.Secret(context.WithoutCancel(ctx), string(k.file), k.create)
			case durable != nil:
				return durable.ReadOrCreate(k.file, k.create)
			}
			return k.create()
		})
	}
	return ring
}

func (ring keyring) identity(durable *datadir.Dir, given Credentials) (*pki.Authority, apiserver.IdentityConfig, error) {
	authority, err := loadKey(ring, durable, datadir.Authority, pki.LoadAuthority)
	if err != nil {
		return nil, apiserver.IdentityConfig{}, err
	}
	signingKey, err := loadKey(ring, durable, datadir.SigningKey, pki.LoadSigningKey)
	return authority, apiserver.IdentityConfig{
		SigningKey: cmp.Or(given.SigningKey, signingKey),
		Issuer:     given.Issuer,
		ClientCAs:  append([]*x509.Certificate{authority.Certificate}, given.ClientCAs...),
		FrontProxy: sync.OnceValues(func() (pki.FrontProxy, error) {
			return loadKey(ring, durable, datadir.FrontProxyAuthority, pki.LoadFrontProxy)
		}),
	}, err
}

func loadKey[K any](ring keyring, durable *datadir.Dir, file datadir.File, parse func([]byte) (K, error)) (key K, err error) {
	text, err := ring[file]()
	if err != nil {
		return key, err
	}
	if key, err = parse(text); err != nil {
		name := string(file)
		if durable != nil {
			name = durable.Path(file)
		}
		err = fmt.Errorf("the key file %s is damaged (%w): restore it, or remove it to have new credentials made", name, err)
	}
	return key, err
}

// components lists who can run beside the server, switched on or not, and what each may do. Runners
// with the same Component are one.
func components(extra []control.Runner) []rbac.Component {
	runners := slices.Clone(extra)
	for _, c := range builtin.All(builtin.Config{}) {
		runners = append(runners, c.Runners...)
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
