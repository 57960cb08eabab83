//go:build linux

package cri

import (
	"context"
	"errors"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/tools/cache"

	"github.com/setpoint/setpoint/internal/node/cri/membership"
)

// caches hold the objects that the agent watches for the node as a whole, with a trigger for each loop that reads them.
type caches struct {
	nodes    objectCache[*corev1.Node]
	pods     objectCache[*corev1.Pod]
	services objectCache[*corev1.Service]
	slices   objectCache[*discoveryv1.EndpointSlice]

	podTrigger, networkTrigger, statusTrigger, volumeTrigger trigger
}

// startCaches starts the reflectors, and returns once all caches have synced. Before that, a Pod that is missing from
// the cache may still exist.
func (a *Agent) startCaches(ctx context.Context, running *errgroup.Group) (*caches, error) {
	c := &caches{
		podTrigger: newTrigger(), networkTrigger: newTrigger(), statusTrigger: newTrigger(), volumeTrigger: newTrigger(),
	}
	core, everything := a.client.CoreV1().RESTClient(), fields.Everything()
	fireAll := func(triggers ...trigger) func() {
		return func() {
			for _, t := range triggers {
				t.fire()
			}
		}
	}
	// The agent removes every Pod that a list lacks, and the API server may have lost its data since the last list. So
	// each list of Pods confirms the cluster again.
	confirm := func() error {
		err := a.confirmCluster(ctx)
		if errors.Is(err, membership.ErrOtherCluster) {
			running.Go(func() error { return err })
		}
		return err
	}
	c.nodes = newObjectCache(core, "nodes", "", everything, &corev1.Node{},
		fireAll(c.podTrigger, c.networkTrigger, c.statusTrigger, c.volumeTrigger), nil)
	c.pods = newObjectCache(core, "pods", "", fields.OneTermEqualSelector("spec.nodeName", a.Name()), &corev1.Pod{},
		fireAll(c.podTrigger, c.networkTrigger), confirm)
	c.services = newObjectCache(core, "services", "", everything, &corev1.Service{}, fireAll(c.networkTrigger), nil)
	c.slices = newObjectCache(a.client.DiscoveryV1().RESTClient(), "endpointslices", "", everything,
		&discoveryv1.EndpointSlice{}, fireAll(c.networkTrigger), nil)
	for _, reflector := range []*cache.Reflector{
		c.nodes.Reflector, c.pods.Reflector, c.services.Reflector, c.slices.Reflector,
	} {
		running.Go(func() error { reflector.RunWithContext(ctx); return nil })
	}
	for _, synced := range []chan struct{}{c.nodes.synced, c.pods.synced, c.services.synced, c.slices.synced} {
		select {
		case <-synced:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return c, nil
}
