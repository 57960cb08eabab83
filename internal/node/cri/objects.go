//go:build linux

package cri

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/tools/cache"

	"github.com/setpoint/setpoint/internal/node/cri/membership"
)

// A bell tells a loop that there is something to look at. Many rings before it looks are one.
type bell chan struct{}

func newBell() bell { return make(bell, 1) }

func (b bell) ring() {
	select {
	case b <- struct{}{}:
	default:
	}
}

// await returns after a ring or the time, and reports whether the context goes on. A nil bell never rings.
func (b bell) await(ctx context.Context, most time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-b:
	case <-time.After(most):
	}
	return ctx.Err() == nil
}

// objects are all that the agent follows for the whole node, with a bell for each loop that reads them.
type objects struct {
	nodes    mirror[*corev1.Node]
	pods     mirror[*corev1.Pod]
	services mirror[*corev1.Service]
	slices   mirror[*discoveryv1.EndpointSlice]

	forPods, forNetwork, forStatus, forVolumes bell
}

// follow returns once it has them all. Before that, a Pod that is missing may not be gone.
func (a *Agent) follow(ctx context.Context, running *errgroup.Group) (*objects, error) {
	o := &objects{forPods: newBell(), forNetwork: newBell(), forStatus: newBell(), forVolumes: newBell()}
	core, everything := a.client.CoreV1().RESTClient(), fields.Everything()
	ring := func(bells ...bell) func() {
		return func() {
			for _, b := range bells {
				b.ring()
			}
		}
	}
	// A list ends every Pod that is not in it, and the server may have lost its data since the last one.
	confirm := func() error {
		err := a.confirmCluster(ctx)
		if errors.Is(err, membership.ErrOtherCluster) {
			running.Go(func() error { return err })
		}
		return err
	}
	o.nodes = newMirror(core, "nodes", "", everything, &corev1.Node{}, ring(o.forPods, o.forNetwork, o.forStatus, o.forVolumes), nil)
	o.pods = newMirror(core, "pods", "", fields.OneTermEqualSelector("spec.nodeName", a.Name()), &corev1.Pod{}, ring(o.forPods, o.forNetwork), confirm)
	o.services = newMirror(core, "services", "", everything, &corev1.Service{}, ring(o.forNetwork), nil)
	o.slices = newMirror(a.client.DiscoveryV1().RESTClient(), "endpointslices", "", everything, &discoveryv1.EndpointSlice{}, ring(o.forNetwork), nil)
	for _, reflector := range []*cache.Reflector{o.nodes.Reflector, o.pods.Reflector, o.services.Reflector, o.slices.Reflector} {
		running.Go(func() error { reflector.RunWithContext(ctx); return nil })
	}
	for _, filled := range []chan struct{}{o.nodes.filled, o.pods.filled, o.services.filled, o.slices.filled} {
		select {
		case <-filled:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return o, nil
}
