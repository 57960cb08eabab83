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

// A stepRunner executes one lifecycle.Step in a goroutine of its own. It must not touch the fields of the worker that
// belong to the worker's goroutine, and so has its own references to the Pod and its IP.
type stepRunner struct {
	worker *podWorker
	lifecycle.Step
	pod   *corev1.Pod
	podIP string
	// podGone is true if the Pod is no longer in the API, so that errors are logged instead of recorded as Events.
	podGone bool
}

func (s *stepRunner) run(ctx context.Context) error {
	w := s.worker
	var reason string
	var err error
	if s.KillMessage != "" {
		s.recordEvent(corev1.EventTypeNormal, "Killing", s.KillMessage)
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
		grace := max(time.Until(s.KillAt), minGracePeriod)
		reason = "FailedKillPod"
		err = ignoreNotFound(w.runtime.StopContainer(ctx, s.Target, int64(math.Ceil(grace.Seconds()))))
	case lifecycle.Remove:
		reason, err = "FailedCleanUp", s.remove(ctx)
	case lifecycle.StopSandbox:
		reason, err = "FailedKillPod", ignoreNotFound(w.runtime.StopPodSandbox(ctx, s.Target))
	case lifecycle.RemoveSandbox:
		reason, err = "FailedCleanUp", ignoreNotFound(w.runtime.RemovePodSandbox(ctx, s.Target))
	case lifecycle.Unmount:
		reason, err = "FailedUnMount", errors.Join(volumes.Remove(w.folder.SubPaths()), volumes.Remove(w.folder.Volumes()))
	case lifecycle.RemovePodDir:
		reason, err = "FailedCleanUp", volumes.Remove(string(w.folder))
	}
	if _, unsupported := errors.AsType[translate.Unsupported](err); unsupported {
		reason, err = "Unsupported", lifecycle.WaitingError{Reason: podstatus.ConfigError, Err: err}
	}
	switch {
	case err == nil || ctx.Err() != nil:
	case s.podGone:
		w.log.Warn("Cannot clean up after a Pod", "uid", w.uid, "step", s.Action, "err", err)
	default:
		s.recordEvent(corev1.EventTypeWarning, reason, s.eventMessage(err))
	}
	return err
}

// eventMessage words an error as the kubelet does, because tools search for these phrases.
func (s *stepRunner) eventMessage(err error) string {
	switch waiting, _ := errors.AsType[lifecycle.WaitingError](err); {
	case waiting.Reason == podstatus.ErrImagePull:
		return fmt.Sprintf("Failed to pull image %q: %v", s.Image, err)
	case s.Action == lifecycle.Start:
		return "Error: " + err.Error()
	case s.Action == lifecycle.CreateSandbox:
		return "Failed to create pod sandbox: " + err.Error()
	}
	return err.Error()
}

func (s *stepRunner) recordEvent(eventType, reason, message string) {
	event := lifecycle.Event{Type: eventType, Reason: reason, Message: message}
	if c, found := podstatus.FindContainer(s.pod, s.Container); found {
		event.FieldPath = c.FieldPath()
	}
	if !s.podGone {
		s.worker.events.recordEvent(s.pod, event)
	}
}

func (s *stepRunner) sandboxConfig(attempt int32) (*runtimeapi.PodSandboxConfig, error) {
	return s.worker.machine.Sandbox(s.pod, attempt, s.worker.folder.Logs(), hostResolver())
}

func (s *stepRunner) createSandbox(ctx context.Context) error {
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
	// The call is never cancelled, because an interrupted runtime can leave a sandbox half created.
	_, err = w.runtime.RunPodSandbox(context.WithoutCancel(ctx), config, handler)
	return unwrapGRPC(err)
}

// resize updates a container's resources in place. It refuses a memory limit below the current usage, which would get
// the container OOM-killed.
func (s *stepRunner) resize(ctx context.Context) error {
	w := s.worker
	resources := w.machine.Resources(s.pod, &s.Resources)
	stats, err := w.runtime.ContainerStats(ctx, s.Target)
	if err != nil {
		return unwrapGRPC(err)
	}
	used, limit := stats.GetMemory().GetWorkingSetBytes().GetValue(), resources.MemoryLimitInBytes
	if limit > 0 && used >= uint64(limit) {
		return fmt.Errorf("the container %s uses more memory than its new limit of %s", s.Container,
			s.Resources.Limits.Memory())
	}
	err = w.runtime.UpdateContainerResources(ctx, s.Target, &runtimeapi.ContainerResources{Linux: resources})
	if err != nil {
		return unwrapGRPC(err)
	}
	s.recordEvent(corev1.EventTypeNormal, "ResizeCompleted", "Pod resize completed")
	return nil
}

func (s *stepRunner) preStop(ctx context.Context) error {
	ctx, cancel := context.WithDeadline(ctx, s.KillAt)
	defer cancel()
	c, _ := podstatus.FindContainer(s.pod, s.Container)
	if err := s.worker.target(c.Spec, s.Target, s.podIP).RunHook(ctx, c.Spec.Lifecycle.PreStop); err != nil {
		return fmt.Errorf("PreStopHook failed: %w", err)
	}
	return nil
}

func (s *stepRunner) remove(ctx context.Context) error {
	w := s.worker
	if err := ignoreNotFound(w.runtime.RemoveContainer(ctx, s.Target)); err != nil {
		return err
	}
	return errors.Join(logs.Remove(w.folder.Log(s.Container, s.Attempt)),
		os.RemoveAll(w.folder.Message(s.Container, s.Attempt)))
}
