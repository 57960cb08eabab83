//go:build linux

package cri

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	criclient "k8s.io/cri-client/pkg"
	utilexec "k8s.io/utils/exec"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/node/cri/lifecycle"
	"github.com/setpoint/setpoint/internal/node/cri/probe"
	"github.com/setpoint/setpoint/internal/node/podstatus"
)

// syncProbes starts and stops probe workers, so that exactly the instances in plan.ToProbe have one.
func (w *podWorker) syncProbes(ctx context.Context, plan lifecycle.Plan) {
	for id, cancel := range w.probes {
		if !slices.ContainsFunc(plan.ToProbe, func(instance lifecycle.Instance) bool { return instance.ID == id }) {
			cancel()
			delete(w.probes, id)
		}
	}
	pod := new(*w.Pod)
	pod.Status = plan.Status
	for _, instance := range plan.ToProbe {
		c, _ := podstatus.FindContainer(pod, instance.Container)
		if w.probes[instance.ID] != nil {
			continue
		}
		prober := &probe.Worker{
			Spec: c.Spec, StartedAt: instance.StartedAt, Probe: w.target(c.Spec, instance.ID, plan.PodIP).Probe,
			Health:   lifecycle.Health{Started: ptr.Deref(c.Status.Started, false), Ready: c.Status.Ready},
			OnChange: func(health lifecycle.Health) { w.post(func() { w.state.SetHealth(instance.ID, health) }) },
			OnFailure: func(message string) {
				w.events.recordEvent(pod, lifecycle.Event{
					Type: corev1.EventTypeWarning, FieldPath: c.FieldPath(), Reason: "Unhealthy", Message: message,
				})
			},
		}
		ctx, cancel := context.WithCancel(ctx)
		w.probes[instance.ID] = cancel
		w.goroutines.Go(func() { prober.Run(ctx) })
	}
}

func (w *podWorker) target(spec *corev1.Container, id, podIP string) probe.Target {
	exec := func(ctx context.Context, command []string, timeout time.Duration) error {
		stdout, stderr, err := w.runtime.ExecSync(ctx, id, command, timeout)
		if exit, exited := errors.AsType[utilexec.CodeExitError](err); exited {
			output := strings.TrimSpace(string(stdout) + string(stderr))
			return errors.New(strings.TrimSuffix(fmt.Sprintf("exit code %d: %s", exit.Code, output), ": "))
		}
		// An error of the runtime is not a failed probe, or a struggling runtime would get every container killed.
		if err != nil && !errors.Is(err, criclient.ErrCommandTimedOut) {
			return fmt.Errorf("%w: %w", probe.ErrNotRun, unwrapGRPC(err))
		}
		return unwrapGRPC(err)
	}
	return probe.Target{Spec: spec, PodIP: podIP, Exec: exec}
}
