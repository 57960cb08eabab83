//go:build linux

package cri

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/node/admit"
	"github.com/setpoint/setpoint/internal/node/cri/lifecycle"
	"github.com/setpoint/setpoint/internal/node/cri/nodedir"
	"github.com/setpoint/setpoint/internal/node/podstatus"
)

// minGracePeriod is the shortest time that a container gets between SIGTERM and SIGKILL.
const minGracePeriod = 2 * time.Second

// A podUpdate is what podWorkers sends to a worker. The zero value means that the Pod is no longer in the API.
type podUpdate struct {
	// apiPod is the Pod as the API has it. Allocation.Pod is the same Pod with the resources that were allocated to it.
	apiPod *corev1.Pod
	admit.Allocation
	nodeState
}

// nodeState is the part of the node's state that a Pod's status and sandbox depend on.
type nodeState struct {
	nodeReady bool
	podCIDR   netip.Prefix
}

// A podWorker syncs one Pod. Each sync drains the inbox, observes the runtime, calls lifecycle.Next, and starts the
// planned steps and the status write in goroutines of their own. It waits for none of these, so a slow pull, a long
// grace period or an unreachable API server holds up nothing else.
//
// Invariants:
//   - Other goroutines change the worker's state only through post.
//   - A step's result is posted after its effect on the runtime, and the inbox is drained before the runtime is
//     observed. So a plan never sees a step as finished without seeing its effect.
//   - A lifecycle.Task has at most one step in flight, except that a Stop with an earlier deadline cancels and replaces
//     the previous one.
//   - At most one write to the Pod is in flight.
type podWorker struct {
	*podWorkers
	uid     types.UID
	folder  nodedir.Pod
	wake    trigger
	sources *sources
	// volumes are those that the Mount steps have set up, and snapshot is for housekeeping. Each value is replaced as a
	// whole, and never changed.
	volumes  atomic.Pointer[map[string]volume]
	snapshot atomic.Pointer[podSnapshot]

	// inboxMu guards inbox. No other lock is taken while it is held, and the functions run after it is released.
	inboxMu sync.Mutex
	inbox   []func()
	// lastUpdate is guarded by podWorkers.mu.
	lastUpdate podUpdate

	// The remaining fields belong to the worker's goroutine.
	podUpdate
	state        *lifecycle.WorkerState
	observer     observer
	statusWriter statusWriter
	steps        map[lifecycle.Task]context.CancelFunc
	probes       map[string]context.CancelFunc
	stateEvents  []lifecycle.Event
	goroutines   sync.WaitGroup
}

func newPodWorker(p *podWorkers, uid types.UID) *podWorker {
	w := &podWorker{
		podWorkers: p, uid: uid, folder: p.dir.Pod(uid), wake: newTrigger(), state: lifecycle.NewWorkerState(),
		steps: map[lifecycle.Task]context.CancelFunc{}, probes: map[string]context.CancelFunc{},
	}
	// Of an orphaned Pod, only the UID is ever known.
	w.Pod = &corev1.Pod{ObjectMeta: metav1.ObjectMeta{UID: uid}}
	w.observer = observer{runtime: p.runtime, owner: p.dir.Path, uid: uid, folder: w.folder}
	w.sources = newSources(p.client, w.sourcesChanged)
	return w
}

// post queues a function, which the worker's goroutine runs before it next observes the runtime. It never blocks.
func (w *podWorker) post(change func()) {
	w.inboxMu.Lock()
	w.inbox = append(w.inbox, change)
	w.inboxMu.Unlock()
	w.wake.fire()
}

func (w *podWorker) sourcesChanged() { w.post(func() { w.state.SourcesChanged(time.Now()) }) }

// update passes a podUpdate to the worker, unless it equals the last. It is called for every Pod whenever any Pod
// changes. The caller must hold podWorkers.mu.
func (w *podWorker) update(next podUpdate) {
	if next.apiPod == w.lastUpdate.apiPod && next.nodeState == w.lastUpdate.nodeState &&
		ptr.Equal(next.ResizePending, w.lastUpdate.ResizePending) {
		return
	}
	w.lastUpdate = next
	w.post(func() {
		w.apiPod, w.nodeState = next.apiPod, next.nodeState
		if next.apiPod == nil {
			return
		}
		if !maps.Equal(w.Pod.Labels, next.Pod.Labels) || !maps.Equal(w.Pod.Annotations, next.Pod.Annotations) ||
			!maps.Equal(admit.Requests(w.Pod), admit.Requests(next.Pod)) ||
			w.Pod.Generation != next.Pod.Generation && next.Pod.DeletionTimestamp == nil {
			w.state.SourcesChanged(time.Now())
		}
		w.Allocation = next.Allocation
		if next.Rejection != nil {
			w.state.Failure = next.Rejection
		}
		if w.Pod.DeletionTimestamp != nil {
			w.state.MarkDeleted(time.Now(), podstatus.Seconds(w.Pod.DeletionGracePeriodSeconds))
		}
	})
}

// loop syncs the Pod until nothing is left of it, or the context ends.
func (w *podWorker) loop(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	defer w.goroutines.Wait()
	defer w.sources.close()
	defer cancel()
	for delay := time.Duration(0); w.wake.wait(ctx, delay); {
		w.drainInbox()
		sandboxes, instances, err := w.observer.observe(ctx, w.Pod)
		if err != nil { // relistLoop logs that the runtime is unreachable
			delay = pollInterval
			continue
		}
		now := time.Now()
		plan := lifecycle.Next(w.Pod, lifecycle.Input{
			Now: now, Runtime: w.runtime.name, HostIP: w.machine.HostIP, NodeUnready: !w.nodeReady, PodCIDR: w.podCIDR,
			Sandboxes: sandboxes, Instances: instances, ResizePending: w.ResizePending, WorkerState: w.state,
		})
		if plan.CleanedUp {
			return
		}
		w.state.Begin(plan, now)
		w.execute(ctx, plan)
		w.snapshot.Store(&podSnapshot{w.Pod, instances, plan.Terminating})
		delay = time.Until(plan.WakeAt)
		if plan.WakeAt.IsZero() {
			delay = time.Hour
		}
	}
}

func (w *podWorker) drainInbox() {
	w.inboxMu.Lock()
	changes := w.inbox
	w.inbox = nil
	w.inboxMu.Unlock()
	for _, change := range changes {
		change()
	}
	if w.apiPod == nil {
		if w.Pod.Name == "" && !w.state.Gone {
			w.log.Warn("Removing what is left of a Pod that this cluster does not have", "uid", w.uid)
		}
		w.state.Gone = true
		w.state.MarkDeleted(time.Now(), minGracePeriod)
	}
}

func (w *podWorker) execute(ctx context.Context, plan lifecycle.Plan) {
	for task, cancel := range w.steps {
		if plan.Terminating && task.Action == lifecycle.Start {
			cancel()
		}
	}
	for _, step := range plan.Steps {
		w.startStep(ctx, step, plan.PodIP)
	}
	w.syncProbes(ctx, plan)
	if plan.Terminated {
		w.sources.close()
	}
	if w.state.Gone {
		return
	}
	for _, event := range plan.Events {
		if !slices.Contains(w.stateEvents, event) {
			w.events.recordEvent(w.Pod, event)
		}
	}
	w.stateEvents = plan.Events
	w.syncStatus(ctx, plan)
}

// startStep runs a step in a new goroutine. A Stop first cancels the container's preStop hook and any earlier Stop.
func (w *podWorker) startStep(ctx context.Context, step lifecycle.Step, podIP string) {
	for _, task := range []lifecycle.Task{step.Task, {Action: lifecycle.PreStop, Target: step.Target}} {
		if cancel := w.steps[task]; cancel != nil && step.Action == lifecycle.Stop {
			cancel()
		}
	}
	ctx, cancel := context.WithCancel(ctx)
	w.steps[step.Task] = cancel
	runner := &stepRunner{worker: w, Step: step, pod: w.Pod, podIP: podIP, podGone: w.state.Gone}
	w.goroutines.Go(func() {
		defer cancel()
		err := runner.run(ctx)
		w.post(func() {
			if w.state.End(step, err, time.Now()) {
				delete(w.steps, step.Task)
			}
		})
	})
}
