package cluster

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"io"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/internal/api/defaultroles"
	"github.com/setpoint/setpoint/internal/apiserver/extension"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/node/kubeletclient"
	"github.com/setpoint/setpoint/internal/node/metrics"
	"github.com/setpoint/setpoint/internal/node/registration"
	"github.com/setpoint/setpoint/internal/node/simulated"
)

// nodes gives the API server the logs, streams and metrics of both real and simulated nodes.
type nodes struct {
	kubeletclient.Client
	simulated simulated.Logs
	settings  simulated.Settings
}

// reachNodes returns the server's access to nodes. It can be called before the server exists, since it connects on
// first use.
func (c *Cluster) reachNodes(authorities []*x509.Certificate, opts Options) nodes {
	certificate := sync.OnceValues(func() (tls.Certificate, error) {
		pair, err := c.authority.Client(defaultroles.NodeCaller)
		if err != nil {
			return tls.Certificate{}, err
		}
		return pair.TLS()
	})
	return nodes{
		kubeletclient.Client{Certificate: certificate, Authorities: authorities, Dial: opts.Dial},
		simulated.Logs{Config: func() *rest.Config { return c.asComponent(simulated.Account) }},
		opts.simulation(),
	}
}

func (nodes) Simulates(node *corev1.Node) bool { return simulated.IsSimulated(node) }

func (n nodes) StandIn(all []*corev1.Node) bool {
	return n.settings.StandIn && !slices.ContainsFunc(all, simulated.IsReal)
}

func (n nodes) Linger() time.Duration { return n.settings.Pace.Linger() }

func (n nodes) Log(
	ctx context.Context, node *corev1.Node, pod *corev1.Pod, options *corev1.PodLogOptions,
) (io.ReadCloser, error) {
	if n.Simulates(node) {
		return n.simulated.Log(ctx, node, pod, options)
	}
	return n.Client.Log(ctx, node, pod, options)
}

// metrics serves metrics.k8s.io for as long as there is a node that reports its usage.
func (n nodes) metrics(cache registry.Cache) []extension.StandIn {
	return []extension.StandIn{{
		Version: metrics.Version, Resources: metrics.Resources, Handler: metrics.Handler(stored{cache}, n.Usage),
		Offered: func() bool { return slices.ContainsFunc(registry.List[*corev1.Node](cache, ""), metrics.Reports) },
	}}
}

// NodeConfig configures the client of a node in the server's process, which need not join. The cluster must have a
// socket.
func (c *Cluster) NodeConfig(name string) (*rest.Config, error) {
	pair, err := c.authority.Client(registration.UserName(name), user.NodesGroup)
	config := c.endpoint.config()
	config.CertData, config.KeyData = pair.Certificate, pair.Key
	return config, err
}

// stored is a metrics.Source that reads the store's own objects.
type stored struct{ cache registry.Cache }

func (s stored) Nodes(context.Context) ([]*corev1.Node, error) {
	return registry.List[*corev1.Node](s.cache, ""), nil
}

func (s stored) Pods(_ context.Context, namespace string) ([]*corev1.Pod, error) {
	return registry.List[*corev1.Pod](s.cache, namespace), nil
}
