package cluster

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/internal/extension"
	"github.com/setpoint/setpoint/internal/node/metrics"
	"github.com/setpoint/setpoint/internal/node/simulated"
	"github.com/setpoint/setpoint/internal/registry"
)

// simulatedLogs answers the server's questions to the nodes. It is first used once the server exists.
func (c *Cluster) simulatedLogs() registry.Nodes {
	return simulated.Logs{Config: func() *rest.Config { return c.asComponent(simulated.Account) }}
}

// simulatedMetrics serves metrics.k8s.io for as long as there is a simulated node.
func simulatedMetrics(cache registry.Cache) []extension.StandIn {
	return []extension.StandIn{{
		Version: metrics.Version, Resources: metrics.Resources, Handler: metrics.Handler(stored{cache}),
		Offered: func() bool { return slices.ContainsFunc(registry.List[*corev1.Node](cache, ""), simulated.IsSimulated) },
	}}
}

// stored is a metrics.Source that reads the store's own objects.
type stored struct{ cache registry.Cache }

func (s stored) Nodes(context.Context) ([]*corev1.Node, error) {
	return registry.List[*corev1.Node](s.cache, ""), nil
}

func (s stored) Pods(_ context.Context, namespace string) ([]*corev1.Pod, error) {
	return registry.List[*corev1.Pod](s.cache, namespace), nil
}
