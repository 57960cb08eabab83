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

// leastGrace is what a container gets between SIGTERM and SIGKILL, whatever the hurry.
const leastGrace = 2 * time.Second

// An assignment is a Pod as the API has it, and as the node grants it. The zero value says that it is gone.
type assignment struct {
	stored *corev1.Pod
	admit.Grant
	surroundings
}

// surroundings are what a Pod's status and sandbox depend on, of the node.
type surroundings struct {
	nodeReady bool
	podRange  netip.Prefix
}

// A worker is the loop of one Pod: observe, plan, begin the steps. It waits for no step and no request, so a slow pull,
// a long grace period or an API server that is away holds nothing else up.
type worker struct {
	*dispatcher
	uid     types.UID
	folder  nodedir.Pod
	wake    bell
	sources *sources
	// volumes are those of the last Mount that succeeded, and house what keepHouse needs.
	volumes atomic.Pointer[map[string]volume]
	house   atomic.Pointer[household]

	mail  sync.Mutex
	inbox []func()
	// told is the last assignment, and is guarded by the dispatcher's lock.
	told assignment

	// The rest is the loop's alone. Others change it through post.
	assignment
	memory   *lifecycle.Memory
	observer observer
	reporter reporter
	steps    map[lifecycle.Task]context.CancelFunc
	probes   map[string]context.CancelFunc
	notices  []lifecycle.Notice
	helpers  sync.WaitGroup
}

func newWorker(d *dispatcher, uid types.UID) *worker {
	w := &worker{
		dispatcher: d, uid: uid, folder: d.dir.Pod(uid), wake: newBell(), memory: lifecycle.NewMemory(),
		steps: map[lifecycle.Task]context.CancelFunc{}, probes: map[string]context.CancelFunc{},
	}
	w.Pod = &corev1.Pod{ObjectMeta: metav1.ObjectMeta{UID: uid}} // all that is known of one that went while no agent ran
	w.observer = observer{runtime: d.runtime, owner: d.dir.Path, uid: uid, folder: w.folder}
	w.sources = newSources(d.client, w.outdate)
	return w
}

// post has the loop run a function before it next observes.
func (w *worker) post(change func()) {
	w.mail.Lock()
	w.inbox = append(w.inbox, change)
	w.mail.Unlock()
	w.wake.ring()
}

func (w *worker) outdate() { w.post(func() { w.memory.Outdated(time.Now()) }) }

// assign is called under the dispatcher's lock, for every Pod whenever one changes.
func (w *worker) assign(next assignment) {
	if next.stored == w.told.stored && next.surroundings == w.told.surroundings && ptr.Equal(next.ResizePending, w.told.ResizePending) {
		return
	}
	w.told = next
	w.post(func() {
		if w.stored, w.surroundings = next.stored, next.surroundings; next.stored == nil {
			return
		}
		if !maps.Equal(w.Pod.Labels, next.Pod.Labels) || !maps.Equal(w.Pod.Annotations, next.Pod.Annotations) ||
			!maps.Equal(admit.Requests(w.Pod), admit.Requests(next.Pod)) || w.Pod.Generation != next.Pod.Generation && next.Pod.DeletionTimestamp == nil {
			w.memory.Outdated(time.Now())
		}
		if w.Grant = next.Grant; next.Rejection != nil {
			w.memory.Failure = next.Rejection
		}
		if w.Pod.DeletionTimestamp != nil {
			w.memory.Deleted(time.Now(), podstatus.Seconds(w.Pod.DeletionGracePeriodSeconds))
		}
	})
}

// run returns when nothing is left of the Pod, or when the context ends.
func (w *worker) run(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	defer w.helpers.Wait()
	defer w.sources.close()
	defer cancel()
	for delay := time.Duration(0); w.wake.await(ctx, delay); {
		w.readMail()
		sandboxes, runs, err := w.observer.observe(ctx, w.Pod)
		if delay = pollInterval; err != nil { // the dispatcher tells of a runtime that is away
			continue
		}
		now := time.Now()
		plan := lifecycle.Next(w.Pod, lifecycle.World{
			Now: now, Runtime: w.runtime.name, HostIP: w.machine.HostIP, NodeUnready: !w.nodeReady, PodRange: w.podRange,
			Sandboxes: sandboxes, Runs: runs, ResizePending: w.ResizePending, Memory: w.memory,
		})
		if plan.Erased {
			return
		}
		w.memory.Begin(plan, now)
		w.carryOut(ctx, plan)
		w.house.Store(&household{w.Pod, runs, plan.Stopping})
		if delay = time.Until(plan.WakeAt); plan.WakeAt.IsZero() {
			delay = time.Hour
		}
	}
}

func (w *worker) readMail() {
	w.mail.Lock()
	changes := w.inbox
	w.inbox = nil
	w.mail.Unlock()
	for _, change := range changes {
		change()
	}
	if w.stored == nil {
		if w.Pod.Name == "" && !w.memory.Gone {
			w.log.Warn("Removing what is left of a Pod that this cluster does not have", "uid", w.uid)
		}
		w.memory.Gone = true
		w.memory.Deleted(time.Now(), leastGrace)
	}
}

func (w *worker) carryOut(ctx context.Context, plan lifecycle.Plan) {
	for task, cancel := range w.steps {
		if plan.Stopping && task.Action == lifecycle.Start {
			cancel()
		}
	}
	for _, step := range plan.Steps {
		w.begin(ctx, step, plan.PodIP)
	}
	w.syncProbes(ctx, plan)
	if plan.Idle {
		w.sources.close()
	}
	if w.memory.Gone {
		return
	}
	for _, notice := range plan.Notices {
		if !slices.Contains(w.notices, notice) {
			w.events.tell(w.Pod, notice)
		}
	}
	w.notices = plan.Notices
	w.report(ctx, plan)
}

// begin takes a step in the background. One that is under way for the same task gives way.
func (w *worker) begin(ctx context.Context, step lifecycle.Step, podIP string) {
	for _, task := range []lifecycle.Task{step.Task, {Action: lifecycle.PreStop, Target: step.Target}} {
		if cancel := w.steps[task]; cancel != nil && step.Action == lifecycle.Stop {
			cancel()
		}
	}
	ctx, cancel := context.WithCancel(ctx)
	w.steps[step.Task] = cancel
	taking := &stepper{worker: w, Step: step, pod: w.Pod, podIP: podIP, quiet: w.memory.Gone}
	w.helpers.Go(func() {
		defer cancel()
		err := taking.take(ctx)
		w.post(func() {
			if w.memory.End(step, err, time.Now()) {
				delete(w.steps, step.Task)
			}
		})
	})
}
