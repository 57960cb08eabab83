//go:build linux

package cri

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"time"

	corev1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/node/cri/lifecycle"
	"github.com/setpoint/setpoint/internal/node/cri/logs"
	"github.com/setpoint/setpoint/internal/node/cri/translate"
	"github.com/setpoint/setpoint/internal/node/cri/volumes"
	"github.com/setpoint/setpoint/internal/node/podstatus"
)

// A stepper takes one step, beside the worker's loop. Of the worker it uses only what is not the loop's alone.
type stepper struct {
	worker *worker
	lifecycle.Step
	pod   *corev1.Pod
	podIP string
	// quiet says that there is no Pod left for an event to be about.
	quiet bool
}

func (s *stepper) take(ctx context.Context) error {
	w := s.worker
	var reason string
	var err error
	if s.Why != "" {
		s.tell(corev1.EventTypeNormal, "Killing", s.Why)
	}
	switch s.Action {
	case lifecycle.Mount:
		reason, err = "FailedMount", s.mount(ctx)
	case lifecycle.CreateSandbox:
		reason, err = "FailedCreatePodSandBox", s.createSandbox(ctx)
	case lifecycle.Start:
		reason, err = "Failed", s.start(ctx)
	case lifecycle.Resize:
		reason, err = "ResizeError", s.resize(ctx)
	case lifecycle.PreStop:
		reason, err = "FailedPreStopHook", s.preStop(ctx)
	case lifecycle.Stop:
		grace := max(time.Until(s.KillAt), leastGrace)
		reason, err = "FailedKillPod", unlessGone(w.runtime.StopContainer(ctx, s.Target, int64(math.Ceil(grace.Seconds()))))
	case lifecycle.Remove:
		reason, err = "FailedCleanUp", s.remove(ctx)
	case lifecycle.StopSandbox:
		reason, err = "FailedKillPod", unlessGone(w.runtime.StopPodSandbox(ctx, s.Target))
	case lifecycle.RemoveSandbox:
		reason, err = "FailedCleanUp", unlessGone(w.runtime.RemovePodSandbox(ctx, s.Target))
	case lifecycle.Unmount:
		reason, err = "FailedUnMount", errors.Join(volumes.Remove(w.folder.SubPaths()), volumes.Remove(w.folder.Volumes()))
	case lifecycle.Erase:
		reason, err = "FailedCleanUp", volumes.Remove(string(w.folder))
	}
	if _, unsupported := errors.AsType[translate.Unsupported](err); unsupported {
		reason, err = "Unsupported", lifecycle.Obstacle{Reason: podstatus.ConfigError, Err: err}
	}
	switch {
	case err == nil || ctx.Err() != nil:
	case s.quiet:
		w.log.Warn("Cannot clean up after a Pod", "uid", w.uid, "step", s.Action, "err", err)
	default:
		s.tell(corev1.EventTypeWarning, reason, s.describe(err))
	}
	return err
}

// describe has upstream's words where tools look for them.
func (s *stepper) describe(err error) string {
	switch obstacle, _ := errors.AsType[lifecycle.Obstacle](err); {
	case obstacle.Reason == podstatus.ErrImagePull:
		return fmt.Sprintf("Failed to pull image %q: %v", s.Image, err)
	case s.Action == lifecycle.Start:
		return "Error: " + err.Error()
	case s.Action == lifecycle.CreateSandbox:
		return "Failed to create pod sandbox: " + err.Error()
	}
	return err.Error()
}

func (s *stepper) tell(eventType, reason, message string) {
	notice := lifecycle.Notice{Type: eventType, Reason: reason, Message: message}
	if c, found := podstatus.Named(s.pod, s.Container); found {
		notice.FieldPath = c.FieldPath()
	}
	if !s.quiet {
		s.worker.events.tell(s.pod, notice)
	}
}

func (s *stepper) sandboxConfig(attempt int32) (*runtimeapi.PodSandboxConfig, error) {
	return s.worker.machine.Sandbox(s.pod, attempt, s.worker.folder.Logs(), machineResolver())
}

func (s *stepper) createSandbox(ctx context.Context) error {
	w := s.worker
	config, err := s.sandboxConfig(s.Attempt)
	if err := errors.Join(err, os.MkdirAll(w.folder.Logs(), 0o700)); err != nil {
		return err
	}
	var handler string
	if name := ptr.Deref(s.pod.Spec.RuntimeClassName, ""); name != "" {
		if handler, err = w.sources.runtimeHandler(ctx, name); err != nil {
			return err
		}
	}
	// A runtime that is interrupted can leave half a sandbox.
	_, err = w.runtime.RunPodSandbox(context.WithoutCancel(ctx), config, handler)
	return plainly(err)
}

// resize does not set a limit that would have the kernel kill the container.
func (s *stepper) resize(ctx context.Context) error {
	w := s.worker
	resources := w.machine.Resources(s.pod, &s.Resources)
	stats, err := w.runtime.ContainerStats(ctx, s.Target)
	if err != nil {
		return plainly(err)
	}
	if used, limit := stats.GetMemory().GetWorkingSetBytes().GetValue(), resources.MemoryLimitInBytes; limit > 0 && used >= uint64(limit) {
		return fmt.Errorf("the container %s uses more memory than its new limit of %s", s.Container, s.Resources.Limits.Memory())
	}
	if err := w.runtime.UpdateContainerResources(ctx, s.Target, &runtimeapi.ContainerResources{Linux: resources}); err != nil {
		return plainly(err)
	}
	s.tell(corev1.EventTypeNormal, "ResizeCompleted", "Pod resize completed")
	return nil
}

func (s *stepper) preStop(ctx context.Context) error {
	ctx, cancel := context.WithDeadline(ctx, s.KillAt)
	defer cancel()
	c, _ := podstatus.Named(s.pod, s.Container)
	if err := s.worker.target(c.Spec, s.Target, s.podIP).Call(ctx, c.Spec.Lifecycle.PreStop); err != nil {
		return fmt.Errorf("PreStopHook failed: %w", err)
	}
	return nil
}

func (s *stepper) remove(ctx context.Context) error {
	w := s.worker
	if err := unlessGone(w.runtime.RemoveContainer(ctx, s.Target)); err != nil {
		return err
	}
	return errors.Join(logs.Remove(w.folder.Log(s.Container, s.Attempt)), os.RemoveAll(w.folder.Message(s.Container, s.Attempt)))
}
