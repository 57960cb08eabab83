//go:build linux

package cri

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/internal/node/admit"
	"github.com/setpoint/setpoint/internal/node/cri/translate"
	"github.com/setpoint/setpoint/internal/node/cri/usage"
	"github.com/setpoint/setpoint/internal/node/registration"
)

// containerd before 1.7 cannot be watched, so the runtime is asked what has changed: more often just after a start,
// when an init container or a short task is about to exit.
const (
	pollInterval, eagerPollInterval = time.Second, 100 * time.Millisecond
	eagerPolling                    = 2 * time.Second
)

// A dispatcher keeps a worker for each Pod of which the API, the runtime or the node's folder knows.
type dispatcher struct {
	*Agent
	// lastStart is that of a container, in nanoseconds since 1970.
	lastStart atomic.Int64
	started   bell

	running sync.WaitGroup
	mu      sync.Mutex // guards what follows
	workers map[types.UID]*worker
	grants  admit.Grants
}

func (a *Agent) runPods(ctx context.Context) {
	d := &dispatcher{Agent: a, workers: map[types.UID]*worker{}, started: newBell()}
	defer d.running.Wait()
	for !d.assign(ctx) { // first, or every Pod that runs would be taken for one that is gone
		if !a.known.forPods.await(ctx, time.Second) {
			return
		}
	}
	d.running.Go(func() { d.pollRuntime(ctx) })
	d.running.Go(func() { d.keepHouse(ctx) })
	for a.known.forPods.await(ctx, time.Hour) {
		d.assign(ctx)
	}
}

// assign tells each worker what the API says of its Pod, and what the node grants it. It reports whether it could.
func (d *dispatcher) assign(ctx context.Context) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	node, found := d.known.nodes.get(d.Name())
	if !found && d.grants == nil {
		return false
	} else if !found { // its Pods are about to be deleted
		node = &corev1.Node{}
	}
	node = new(*node)
	node.Status.Allocatable = d.machine.Allocatable // the stored one may be from before the machine changed
	pods := d.known.pods.all()
	d.grants = d.grants.Next(node, pods)
	for _, pod := range pods {
		next := assignment{pod, d.grants[pod.UID], surroundings{registration.IsReady(node), *d.health.podRange.Load()}}
		if w := d.workers[pod.UID]; w != nil {
			w.assign(next)
		} else {
			d.startWorker(ctx, pod.UID, next)
		}
	}
	for uid, w := range d.workers {
		if _, exists := d.grants[uid]; !exists {
			w.assign(assignment{})
		}
	}
	return true
}

// startWorker is called under the lock.
func (d *dispatcher) startWorker(ctx context.Context, uid types.UID, first assignment) {
	w := newWorker(d, uid)
	d.workers[uid] = w
	w.assign(first)
	d.running.Go(func() {
		w.run(ctx)
		d.mu.Lock()
		defer d.mu.Unlock()
		delete(d.workers, uid)
		d.known.forPods.ring() // a restored backup can bring a Pod back
	})
}

// pollRuntime wakes the workers whose sandboxes or containers have changed, and starts those of Pods that went while no agent ran.
func (d *dispatcher) pollRuntime(ctx context.Context) {
	trouble := complaint{log: d.log, about: "Cannot list the containers"}
	var last map[types.UID][]string
	for delay := time.Duration(0); d.started.await(ctx, delay); {
		if delay = pollInterval; time.Since(time.Unix(0, d.lastStart.Load())) < eagerPolling {
			delay = eagerPollInterval
		}
		states, err := d.survey(ctx, last == nil)
		if trouble.note(ctx, err) {
			d.known.forStatus.ring()
			continue
		}
		d.mu.Lock()
		for uid, state := range states {
			switch old, seen := last[uid]; {
			case seen && slices.Equal(old, state):
			case d.workers[uid] != nil:
				d.workers[uid].wake.ring()
			default:
				d.startWorker(ctx, uid, assignment{})
			}
		}
		for uid := range last {
			if _, remains := states[uid]; !remains && d.workers[uid] != nil {
				d.workers[uid].wake.ring()
			}
		}
		d.mu.Unlock()
		last = states
	}
}

// survey returns the IDs and states of what each Pod has in the runtime. It can add the Pods that have only a folder.
func (d *dispatcher) survey(ctx context.Context, withFolders bool) (map[types.UID][]string, error) {
	sandboxes, containers, err := d.runtime.list(ctx, map[string]string{translate.OwnerLabel: d.dir.Path})
	states := map[types.UID][]string{}
	if withFolders {
		for _, uid := range d.dir.PodUIDs() {
			states[uid] = nil
		}
	}
	add := func(labels map[string]string, id string, state fmt.Stringer) {
		uid := types.UID(labels[translate.UIDLabel])
		states[uid] = append(states[uid], id+state.String())
	}
	for _, sandbox := range sandboxes {
		add(sandbox.Labels, sandbox.Id, sandbox.State)
	}
	for _, c := range containers {
		add(c.Labels, c.Id, c.State)
	}
	for _, state := range states {
		slices.Sort(state)
	}
	return states, plainly(err)
}

// keepHouse measures usage, and has each worker do what falls due with time.
func (d *dispatcher) keepHouse(ctx context.Context) {
	trouble := complaint{log: d.log, about: "Cannot measure usage"}
	for delay := time.Duration(0); bell(nil).await(ctx, delay); delay = usage.Interval {
		trouble.note(ctx, plainly(d.meter.Sample(ctx)))
		d.mu.Lock()
		workers := slices.Collect(maps.Values(d.workers))
		d.mu.Unlock()
		for _, w := range workers {
			w.keepHouse(ctx)
		}
	}
}
