package cluster

import (
	"crypto/ecdsa"
	"crypto/tls"
	"crypto/x509"
	"slices"

	coordinationv1 "k8s.io/api/coordination/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/defaultroles"
	"github.com/setpoint/setpoint/internal/app/builtin"
	"github.com/setpoint/setpoint/internal/node/simulated"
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

// components lists who can run beside the server, switched on or not, and what each may do. Runners
// with the same Component are one.
func components(extra []control.Runner) []defaultroles.Component {
	runners := slices.Clone(extra)
	for _, c := range builtin.All(builtin.Config{}) {
		runners = append(runners, c.Runners...)
	}
	sharing := map[string][]control.Runner{}
	for _, runner := range runners {
		id, _ := runner.Describe()
		sharing[id.Component] = append(sharing[id.Component], runner)
	}
	all := []defaultroles.Component{
		{Name: cacheAccount, Rules: cacheRules()}, {Name: simulated.Account, Rules: simulated.Rules()},
	}
	for name, runners := range sharing {
		all = append(all, defaultroles.Component{
			Name: name, Rules: control.ClusterRole(name, control.Options{}, runners...).Rules,
		})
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
