package probe

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/internal/node/cri/lifecycle"
)

// firstEarlyInterval is the first interval between the early probes of a container that is starting.
const firstEarlyInterval = 50 * time.Millisecond

// A Worker runs the probes of one container instance.
type Worker struct {
	Spec      *corev1.Container
	StartedAt time.Time
	// Probe is Target.Probe.
	Probe func(context.Context, *corev1.Probe) error
	// Health is the initial health, which Run then updates. OnChange is called with each new value, in order. It is
	// called with mu held, and must not block.
	Health   lifecycle.Health
	OnChange func(lifecycle.Health)
	// OnFailure is called with the message for an Unhealthy event.
	OnFailure func(message string)

	// mu guards Health while the readiness and liveness probes run concurrently.
	mu sync.Mutex
}

// Run runs the startup probe until it succeeds, and then the other two. It returns when the context ends, or when no
// probe is left to run.
func (w *Worker) Run(ctx context.Context) {
	if probe := w.Spec.StartupProbe; probe != nil && !w.Health.Started {
		w.probeLoop(ctx, "Startup", probe, true, func(passed bool) (again bool) {
			w.change(func(h *lifecycle.Health) {
				h.Started = passed
				if !passed {
					w.setKillReason(h, "Startup", probe)
				}
			})
			return false
		})
		if !w.Health.Started {
			return
		}
	}
	var probing sync.WaitGroup
	if probe := w.Spec.ReadinessProbe; probe != nil {
		eager := !w.Health.Ready
		probing.Go(func() {
			w.probeLoop(ctx, "Readiness", probe, eager, func(passed bool) bool {
				w.change(func(h *lifecycle.Health) { h.Ready = passed })
				return true
			})
		})
	}
	if probe := w.Spec.LivenessProbe; probe != nil {
		w.probeLoop(ctx, "Liveness", probe, false, func(passed bool) bool {
			if !passed {
				w.change(func(h *lifecycle.Health) { w.setKillReason(h, "Liveness", probe) })
			}
			return passed
		})
	}
	probing.Wait()
}

func (w *Worker) setKillReason(h *lifecycle.Health, kind string, probe *corev1.Probe) {
	h.KillReason = fmt.Sprintf("Container %s failed %s probe, will be restarted", w.Spec.Name, strings.ToLower(kind))
	h.GracePeriodSeconds = probe.TerminationGracePeriodSeconds
}

func (w *Worker) change(edit func(*lifecycle.Health)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	old := w.Health
	edit(&w.Health)
	if w.Health != old {
		w.OnChange(w.Health)
	}
}

// probeLoop runs a probe once a period, and calls onResult whenever the consecutive results have reached their
// threshold. It ends when onResult returns false.
//
// If eager is true, it also probes between the periods, until the first success. These early failures do not count. So
// a container that starts quickly is ready quickly, and a slow one still gets all the time that its spec allows.
func (w *Worker) probeLoop(
	ctx context.Context, kind string, probe *corev1.Probe, eager bool, onResult func(passed bool) (again bool),
) {
	delay, period := time.Duration(probe.InitialDelaySeconds)*time.Second, time.Duration(probe.PeriodSeconds)*time.Second
	due, early, gap := w.StartedAt.Add(max(delay, period)), w.StartedAt.Add(delay), firstEarlyInterval
	var passes, failures int32
	for {
		at, counts := due, true
		if eager && early.Before(due) {
			at, counts = early, false
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Until(at)):
		}
		began := time.Now()
		err := w.Probe(ctx, probe)
		if ctx.Err() != nil {
			return
		}
		early, gap = time.Now().Add(gap), min(gap*3/2, period)
		if err != nil && !counts {
			continue
		}
		due = began.Add(period)
		switch {
		case err == nil:
			passes, failures, eager = passes+1, 0, false
		case errors.Is(err, ErrNotRun):
			w.OnFailure(fmt.Sprintf("%s probe errored: %v", kind, err))
			continue
		default:
			passes, failures = 0, failures+1
			w.OnFailure(fmt.Sprintf("%s probe failed: %v", kind, err))
		}
		if (passes >= probe.SuccessThreshold || failures >= probe.FailureThreshold) && !onResult(err == nil) {
			return
		}
	}
}
