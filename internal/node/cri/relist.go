//go:build linux

package cri

import (
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/internal/node/cri/translate"
)

// containerd before 1.7 has no event stream in the CRI, so the agent polls, like the kubelet's PLEG. It polls faster
// just after a container has started, when an init container or a short task is about to exit.
const (
	pollInterval, fastPollInterval = time.Second, 100 * time.Millisecond
	fastPollDuration               = 2 * time.Second
)

// relistLoop polls the runtime, and wakes the workers whose sandboxes or containers have changed. It also starts
// workers to clean up orphans, which are Pods that were deleted while no agent ran.
func (p *podWorkers) relistLoop(ctx context.Context) {
	errLog := errorLog{log: p.log, message: "Cannot list the containers"}
	var last map[types.UID][]string
	for delay := time.Duration(0); p.relistTrigger.wait(ctx, delay); {
		delay = pollInterval
		if time.Since(time.Unix(0, p.lastStart.Load())) < fastPollDuration {
			delay = fastPollInterval
		}
		states, err := p.relist(ctx, last == nil)
		if errLog.record(ctx, err) {
			p.caches.statusTrigger.fire()
			continue
		}
		p.mu.Lock()
		for uid, state := range states {
			switch old, seen := last[uid]; {
			case seen && slices.Equal(old, state):
			case p.workers[uid] != nil:
				p.workers[uid].wake.fire()
			default:
				p.startWorker(ctx, uid, podUpdate{})
			}
		}
		for uid := range last {
			if _, remains := states[uid]; !remains && p.workers[uid] != nil {
				p.workers[uid].wake.fire()
			}
		}
		p.mu.Unlock()
		last = states
	}
}

// relist returns, for each Pod, the sorted IDs and states of its sandboxes and containers. With withFolders it includes
// the Pods of which only a folder is left.
func (p *podWorkers) relist(ctx context.Context, withFolders bool) (map[types.UID][]string, error) {
	sandboxes, containers, err := p.runtime.list(ctx, map[string]string{translate.OwnerLabel: p.dir.Path})
	states := map[types.UID][]string{}
	if withFolders {
		for _, uid := range p.dir.PodUIDs() {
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
	return states, unwrapGRPC(err)
}
