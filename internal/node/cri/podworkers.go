//go:build linux

package cri

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/internal/node/admit"
	"github.com/setpoint/setpoint/internal/node/registration"
)

// podWorkers runs a podWorker for each Pod that is in the API, in the runtime or in the node's folder.
//
// A UID has at most one worker. A worker leaves the map only after its loop and all its goroutines have ended, so a
// successor never overlaps with it.
type podWorkers struct {
	*Agent
	// lastStart is when a container was last started, in Unix nanoseconds. Each start also fires relistTrigger.
	lastStart     atomic.Int64
	relistTrigger trigger

	running sync.WaitGroup
	// mu guards workers, allocations and each worker's lastUpdate. It is taken before a worker's inboxMu.
	mu          sync.Mutex
	workers     map[types.UID]*podWorker
	allocations admit.Allocations
}

func (a *Agent) podLoop(ctx context.Context) {
	p := &podWorkers{Agent: a, workers: map[types.UID]*podWorker{}, relistTrigger: newTrigger()}
	defer p.running.Wait()
	// The first dispatch must precede the first relist, which would otherwise take every running Pod for an orphan.
	for !p.dispatch(ctx) {
		if !a.caches.podTrigger.wait(ctx, time.Second) {
			return
		}
	}
	p.running.Go(func() { p.relistLoop(ctx) })
	p.running.Go(func() { p.housekeepingLoop(ctx) })
	for a.caches.podTrigger.wait(ctx, time.Hour) {
		p.dispatch(ctx)
	}
}

// dispatch runs admission, and sends each worker its Pod and allocation. It returns false, and does nothing, if the
// Node has never been in the cache.
func (p *podWorkers) dispatch(ctx context.Context) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	node, found := p.caches.nodes.get(p.Name())
	if !found && p.allocations == nil {
		return false
	} else if !found { // the Node was deleted, and its Pods soon will be
		node = &corev1.Node{}
	}
	node = new(*node)
	// The stored value may date from before the machine was resized.
	node.Status.Allocatable = p.machine.Allocatable
	pods := p.caches.pods.list()
	p.allocations = p.allocations.Next(node, pods)
	for _, pod := range pods {
		next := podUpdate{pod, p.allocations[pod.UID], nodeState{registration.IsReady(node), *p.health.podCIDR.Load()}}
		if w := p.workers[pod.UID]; w != nil {
			w.update(next)
		} else {
			p.startWorker(ctx, pod.UID, next)
		}
	}
	for uid, w := range p.workers {
		if _, exists := p.allocations[uid]; !exists {
			w.update(podUpdate{})
		}
	}
	return true
}

// startWorker starts the worker of a Pod. The caller must hold p.mu.
func (p *podWorkers) startWorker(ctx context.Context, uid types.UID, first podUpdate) {
	w := newPodWorker(p, uid)
	p.workers[uid] = w
	w.update(first)
	p.running.Go(func() {
		w.loop(ctx)
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.workers, uid)
		// Dispatch again, because a restored backup may have brought the Pod back while its worker was ending.
		p.caches.podTrigger.fire()
	})
}
