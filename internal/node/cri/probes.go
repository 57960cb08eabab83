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

// syncProbes has exactly the plan's runs watched.
func (w *worker) syncProbes(ctx context.Context, plan lifecycle.Plan) {
	for id, cancel := range w.probes {
		if !slices.ContainsFunc(plan.Probed, func(run lifecycle.Run) bool { return run.ID == id }) {
			cancel()
			delete(w.probes, id)
		}
	}
	pod := new(*w.Pod)
	pod.Status = plan.Status
	for _, run := range plan.Probed {
		c, _ := podstatus.Named(pod, run.Container)
		if w.probes[run.ID] != nil {
			continue
		}
		watch := &probe.Watch{
			Spec: c.Spec, StartedAt: run.StartedAt, Try: w.target(c.Spec, run.ID, plan.PodIP).Try,
			Health:  lifecycle.Health{Started: ptr.Deref(c.Status.Started, false), Ready: c.Status.Ready},
			Changed: func(health lifecycle.Health) { w.post(func() { w.memory.Probed(run.ID, health) }) },
			Failed: func(message string) {
				w.events.tell(pod, lifecycle.Notice{Type: corev1.EventTypeWarning, FieldPath: c.FieldPath(), Reason: "Unhealthy", Message: message})
			},
		}
		ctx, cancel := context.WithCancel(ctx)
		w.probes[run.ID] = cancel
		w.helpers.Go(func() { watch.Run(ctx) })
	}
}

func (w *worker) target(spec *corev1.Container, id, podIP string) probe.Target {
	return probe.Target{Spec: spec, PodIP: podIP, Exec: func(ctx context.Context, command []string, timeout time.Duration) error {
		stdout, stderr, err := w.runtime.ExecSync(ctx, id, command, timeout)
		if exit, exited := errors.AsType[utilexec.CodeExitError](err); exited {
			return errors.New(strings.TrimSuffix(fmt.Sprintf("exit code %d: %s", exit.Code, strings.TrimSpace(string(stdout)+string(stderr))), ": "))
		}
		if err != nil && !errors.Is(err, criclient.ErrCommandTimedOut) { // a runtime in trouble must not get every container killed
			return fmt.Errorf("%w: %w", probe.ErrUntried, plainly(err))
		}
		return plainly(err)
	}}
}
