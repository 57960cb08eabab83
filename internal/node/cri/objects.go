//go:build linux

package cri

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"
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

type object interface {
	runtime.Object
	metav1.Object
}

// A mirror holds the objects that a watch has told of.
type mirror[T object] struct {
	store cache.Store
	cache.Controller
}

// newMirror calls changed after each change. It does nothing until it is run.
func newMirror[T object](client cache.Getter, resource, namespace string, selector fields.Selector, empty T, changed func()) mirror[T] {
	store, controller := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(client, resource, namespace, selector), ObjectType: empty,
		Handler: cache.ResourceEventHandlerFuncs{AddFunc: func(any) { changed() }, UpdateFunc: func(_, _ any) { changed() }, DeleteFunc: func(any) { changed() }},
		Transform: func(obj any) (any, error) {
			obj.(metav1.Object).SetManagedFields(nil) // an update without them keeps them
			return obj, nil
		},
	})
	return mirror[T]{store, controller}
}

// get takes NAMESPACE/NAME, or NAME.
func (m mirror[T]) get(key string) (obj T, found bool) {
	item, _, _ := m.store.GetByKey(key)
	obj, found = item.(T)
	return obj, found
}

// all returns them in the order of their keys.
func (m mirror[T]) all() (objects []T) {
	for _, key := range slices.Sorted(slices.Values(m.store.ListKeys())) {
		if obj, found := m.get(key); found {
			objects = append(objects, obj)
		}
	}
	return objects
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
	o.nodes = newMirror(core, "nodes", "", everything, &corev1.Node{}, ring(o.forPods, o.forNetwork, o.forStatus, o.forVolumes))
	o.pods = newMirror(core, "pods", "", fields.OneTermEqualSelector("spec.nodeName", a.Name()), &corev1.Pod{}, ring(o.forPods, o.forNetwork))
	o.services = newMirror(core, "services", "", everything, &corev1.Service{}, ring(o.forNetwork))
	o.slices = newMirror(a.client.DiscoveryV1().RESTClient(), "endpointslices", "", everything, &discoveryv1.EndpointSlice{}, ring(o.forNetwork))
	var filled []cache.DoneChecker
	for _, controller := range []cache.Controller{o.nodes, o.pods, o.services, o.slices} {
		running.Go(func() error { controller.RunWithContext(ctx); return nil })
		filled = append(filled, controller.HasSyncedChecker())
	}
	if !cache.WaitFor(ctx, "", filled...) {
		return nil, ctx.Err()
	}
	return o, nil
}
