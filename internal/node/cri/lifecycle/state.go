package lifecycle

import (
	"errors"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/internal/base/backoff"
	"github.com/setpoint/setpoint/internal/node/podstatus"
)

// WorkerState is what the agent knows of a Pod that neither the runtime nor the API holds. It is lost when the agent
// restarts. That only repeats some steps, and restarts a grace period or the back-off of a pull.
//
// It is not safe for concurrent use. The Pod's worker owns it, and Next only reads it.
type WorkerState struct {
	// Failure is why the node has rejected or evicted the Pod, or nil.
	Failure *podstatus.Failure
	// Gone says that the Pod is no longer in the API.
	Gone bool

	deleteBy, terminatingSince time.Time
	// mounted is true once the volumes have been set up. volumesCurrent is true if none of their sources has changed
	// since the last Mount began.
	mounted, volumesCurrent bool
	inFlight                map[Task]Step
	done                    map[Task]bool
	failures                map[Task]stepFailure
	instances               map[string]*instanceState
}

// instanceState is what the agent remembers of one container instance.
type instanceState struct {
	health    *Health // nil until it is probed
	killAt    time.Time
	lostAt    time.Time // when the runtime was first seen to have lost it
	restart   bool
	resources *corev1.ResourceRequirements // nil until it is resized
}

// Health is the result of an instance's probes and postStart hook.
type Health struct {
	Started, Ready bool
	// KillReason, if it is not empty, is why the instance must be stopped. GracePeriodSeconds, if it is set, then
	// overrides the Pod's.
	KillReason         string
	GracePeriodSeconds *int64
}

// A WaitingError is an error that is shown as the waiting state of a container.
type WaitingError struct {
	// Reason is the reason of the waiting state, such as ErrImagePull.
	Reason string
	Err    error
}

func (e WaitingError) Error() string { return e.Err.Error() }

func (e WaitingError) Unwrap() error { return e.Err }

// A stepFailure is the latest of a Task's consecutive failures.
type stepFailure struct {
	reason, message, image string
	at                     time.Time
	tries                  int
}

const (
	initialRetry, maxRetry = 500 * time.Millisecond, 30 * time.Second
	maxPullRetry           = 5 * time.Minute
)

func (f stepFailure) retryAt() time.Time {
	first, last := initialRetry, maxRetry
	if f.reason == podstatus.ErrImagePull {
		first, last = podstatus.InitialBackOff, maxPullRetry
	}
	return f.at.Add(backoff.Delay(first, last, f.tries-1))
}

// NewWorkerState returns the state for a Pod that the agent has not seen before.
func NewWorkerState() *WorkerState {
	return &WorkerState{
		inFlight:  map[Task]Step{},
		done:      map[Task]bool{},
		failures:  map[Task]stepFailure{},
		instances: map[string]*instanceState{},
	}
}

func (s *WorkerState) stateOf(id string) instanceState {
	if n := s.instances[id]; n != nil {
		return *n
	}
	return instanceState{}
}

func (s *WorkerState) editState(id string) *instanceState {
	if s.instances[id] == nil {
		s.instances[id] = &instanceState{}
	}
	return s.instances[id]
}

// MarkDeleted records that the Pod must be gone within the grace period. A later call can only shorten that. The
// deadline is by the node's clock, because the API server's may differ.
func (s *WorkerState) MarkDeleted(now time.Time, grace time.Duration) {
	s.deleteBy = earliest(s.deleteBy, now.Add(grace))
}

// SetHealth records an instance's health. Once that has a KillReason, it no longer changes.
func (s *WorkerState) SetHealth(id string, health Health) {
	if n := s.editState(id); n.health == nil || n.health.KillReason == "" {
		n.health = &health
	}
}

// SourcesChanged records that something has changed from which the Pod's volumes or environment are made. It ends the
// back-off of the steps that may now succeed.
func (s *WorkerState) SourcesChanged(now time.Time) {
	s.volumesCurrent = false
	for task, failure := range s.failures {
		if task.Action == Mount || failure.reason == podstatus.ConfigError {
			failure.at = now.Add(-maxRetry)
			s.failures[task] = failure
		}
	}
}

// Begin records that the steps of a plan are in flight.
func (s *WorkerState) Begin(plan Plan, now time.Time) {
	if plan.Terminating && s.terminatingSince.IsZero() {
		s.terminatingSince = now
	}
	for _, id := range plan.Lost {
		n := s.editState(id)
		n.lostAt = earliest(n.lostAt, now)
	}
	for _, step := range plan.Steps {
		s.inFlight[step.Task] = step
		switch step.Action {
		case Mount:
			s.volumesCurrent = true // set now and not at the end, so that a change during the step is not lost
		case PreStop, Stop:
			n := s.editState(step.Target)
			n.killAt, n.restart = step.KillAt, step.Restart
		}
	}
}

// End records the result of a step. It ignores a step that one with an earlier deadline has replaced, and then returns
// false. The caller must observe the runtime between End and the next plan.
func (s *WorkerState) End(step Step, err error, now time.Time) (counts bool) {
	counts = s.inFlight[step.Task].KillAt.Equal(step.KillAt)
	if counts {
		delete(s.inFlight, step.Task)
		s.recordResult(step, err, now)
	}
	return counts
}

func (s *WorkerState) recordResult(step Step, err error, now time.Time) {
	if err != nil && step.Action != PreStop { // a preStop hook is not retried
		waiting, _ := errors.AsType[WaitingError](err)
		last := s.failures[step.Task]
		if last.image != step.Image || last.reason != waiting.Reason {
			last.tries = 0
		}
		s.failures[step.Task] = stepFailure{waiting.Reason, err.Error(), step.Image, now, last.tries + 1}
		s.volumesCurrent = s.volumesCurrent && step.Action != Mount
		return
	}
	delete(s.failures, step.Task)
	switch step.Action {
	case Mount:
		s.mounted = true
	case Resize:
		s.editState(step.Target).resources = &step.Resources
	case PreStop, StopSandbox, Unmount, RemovePodDir:
		s.done[step.Task] = true
	case Remove, RemoveSandbox:
		delete(s.instances, step.Target)
		maps.DeleteFunc(s.done, func(task Task, _ bool) bool { return task.Target == step.Target })
	}
}

// findInFlight returns a step in flight that has one of the actions.
func (s *WorkerState) findInFlight(actions ...Action) (Step, bool) {
	for task, step := range s.inFlight {
		if slices.Contains(actions, task.Action) {
			return step, true
		}
	}
	return Step{}, false
}

// earliest returns the earlier of two times, where the zero time means never.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
