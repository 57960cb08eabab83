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

// firstEagerTry is the shortest wait between two tries of a container that is expected to come up.
const firstEagerTry = 50 * time.Millisecond

// A Watch follows the health of one run.
type Watch struct {
	Spec      *corev1.Container
	StartedAt time.Time
	// Try is Target.Try.
	Try func(context.Context, *corev1.Probe) error
	// Health is what is known at first. Changed is told each later one, in order, and must not block.
	Health  lifecycle.Health
	Changed func(lifecycle.Health)
	// Failed is told the message of each failure that counts.
	Failed func(message string)

	mu sync.Mutex
}

// Run returns when the context ends, or when there is nothing more to find out.
func (w *Watch) Run(ctx context.Context) {
	if probe := w.Spec.StartupProbe; probe != nil && !w.Health.Started {
		w.follow(ctx, "Startup", probe, true, func(passed bool) (goOn bool) {
			w.change(func(h *lifecycle.Health) {
				if h.Started = passed; !passed {
					w.doom(h, "Startup", probe)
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
			w.follow(ctx, "Readiness", probe, eager, func(passed bool) bool {
				w.change(func(h *lifecycle.Health) { h.Ready = passed })
				return true
			})
		})
	}
	if probe := w.Spec.LivenessProbe; probe != nil {
		w.follow(ctx, "Liveness", probe, false, func(passed bool) bool {
			if !passed {
				w.change(func(h *lifecycle.Health) { w.doom(h, "Liveness", probe) })
			}
			return passed
		})
	}
	probing.Wait()
}

func (w *Watch) doom(h *lifecycle.Health, kind string, probe *corev1.Probe) {
	h.Doom, h.Grace = fmt.Sprintf("Container %s failed %s probe, will be restarted", w.Spec.Name, strings.ToLower(kind)), probe.TerminationGracePeriodSeconds
}

func (w *Watch) change(edit func(*lifecycle.Health)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	old := w.Health
	if edit(&w.Health); w.Health != old {
		w.Changed(w.Health)
	}
}

// follow tries a probe once a period, and gives a verdict whenever the results in a row reach their threshold.
//
// If it is eager it also tries in between, until the first success. Failures do not count then, so a container that
// is up in a moment is known to be, and one that is not has all the time that its spec allows.
func (w *Watch) follow(ctx context.Context, kind string, probe *corev1.Probe, eager bool, verdict func(passed bool) (goOn bool)) {
	delay, period := time.Duration(probe.InitialDelaySeconds)*time.Second, time.Duration(probe.PeriodSeconds)*time.Second
	due, early, gap := w.StartedAt.Add(max(delay, period)), w.StartedAt.Add(delay), firstEagerTry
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
		err := w.Try(ctx, probe)
		if ctx.Err() != nil {
			return
		}
		if early, gap = time.Now().Add(gap), min(gap*3/2, period); err != nil && !counts {
			continue
		}
		due = began.Add(period)
		switch {
		case err == nil:
			passes, failures, eager = passes+1, 0, false
		case errors.Is(err, ErrUntried):
			w.Failed(fmt.Sprintf("%s probe errored: %v", kind, err))
			continue
		default:
			passes, failures = 0, failures+1
			w.Failed(fmt.Sprintf("%s probe failed: %v", kind, err))
		}
		if (passes >= probe.SuccessThreshold || failures >= probe.FailureThreshold) && !verdict(err == nil) {
			return
		}
	}
}
