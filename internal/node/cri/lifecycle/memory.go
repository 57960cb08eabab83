package lifecycle

import (
	"errors"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/internal/node/podstatus"
)

// Memory is what the agent knows of a Pod that neither the runtime nor the API holds. Losing it costs some repeated
// steps, and starts a grace period or the back-off of a pull anew.
type Memory struct {
	// Failure is why the node has given the Pod up.
	Failure *podstatus.Failure
	// Gone says that the Pod is no longer in the API.
	Gone bool

	deleteBy, stoppingSince time.Time
	// mounted says that the volumes were in place once, and current that nothing in them has changed since.
	mounted, current bool
	busy             map[Task]Step
	done             map[Task]bool
	setbacks         map[Task]setback
	runs             map[string]*notes
}

// notes are about one run.
type notes struct {
	health    *Health // nil until it is probed
	killAt    time.Time
	missedAt  time.Time // when the runtime was first seen not to have it
	restart   bool
	resources *corev1.ResourceRequirements // nil until it is resized
}

// Health is what probes and hooks have found.
type Health struct {
	Started, Ready bool
	// Doom, if it is not empty, is why the run must be stopped. Grace optionally overrides the Pod's.
	Doom  string
	Grace *int64
}

// An Obstacle is an error that a container's status tells of.
type Obstacle struct {
	// Reason is that of the waiting state.
	Reason string
	Err    error
}

func (o Obstacle) Error() string { return o.Err.Error() }

func (o Obstacle) Unwrap() error { return o.Err }

// A setback is the last of some failures in a row.
type setback struct {
	reason, message, image string
	at                     time.Time
	tries                  int
}

const (
	firstRetry, lastRetry = 500 * time.Millisecond, 30 * time.Second
	lastPullRetry         = 5 * time.Minute
)

func (s setback) retryAt() time.Time {
	first, last := firstRetry, lastRetry
	if s.reason == podstatus.ErrImagePull {
		first, last = podstatus.FirstBackOff, lastPullRetry
	}
	return s.at.Add(min(first<<min(s.tries-1, 16), last))
}

// NewMemory returns that of a Pod that the agent has just met.
func NewMemory() *Memory {
	return &Memory{busy: map[Task]Step{}, done: map[Task]bool{}, setbacks: map[Task]setback{}, runs: map[string]*notes{}}
}

func (m *Memory) of(run string) notes {
	if n := m.runs[run]; n != nil {
		return *n
	}
	return notes{}
}

func (m *Memory) edit(run string) *notes {
	if m.runs[run] == nil {
		m.runs[run] = &notes{}
	}
	return m.runs[run]
}

// Deleted notes that the Pod has so long left. The node's own clock counts, since the server's may differ.
func (m *Memory) Deleted(now time.Time, grace time.Duration) {
	m.deleteBy = earliest(m.deleteBy, now.Add(grace))
}

// Probed notes a run's health. A doom stays.
func (m *Memory) Probed(run string, health Health) {
	if n := m.edit(run); n.health == nil || n.health.Doom == "" {
		n.health = &health
	}
}

// Outdated notes that something has changed which volumes or environments are made from.
func (m *Memory) Outdated(now time.Time) {
	m.current = false
	for task, s := range m.setbacks {
		if task.Action == Mount || s.reason == podstatus.ConfigError {
			s.at = now.Add(-lastRetry)
			m.setbacks[task] = s
		}
	}
}

// Begin notes that a plan's steps are being taken.
func (m *Memory) Begin(plan Plan, now time.Time) {
	if plan.Stopping && m.stoppingSince.IsZero() {
		m.stoppingSince = now
	}
	for _, run := range plan.Missed {
		n := m.edit(run)
		n.missedAt = earliest(n.missedAt, now)
	}
	for _, step := range plan.Steps {
		m.busy[step.Task] = step
		switch step.Action {
		case Mount:
			m.current = true // from now on, so that a change during the step is not lost
		case PreStop, Stop:
			n := m.edit(step.Target)
			n.killAt, n.restart = step.KillAt, step.Restart
		}
	}
}

// End notes how a step went, and reports whether it counts: not if one with less grace has taken its place.
// The runtime must be observed after this and before the next plan.
func (m *Memory) End(step Step, err error, now time.Time) (counts bool) {
	if counts = m.busy[step.Task].KillAt.Equal(step.KillAt); counts {
		delete(m.busy, step.Task)
		m.learn(step, err, now)
	}
	return counts
}

func (m *Memory) learn(step Step, err error, now time.Time) {
	if err != nil && step.Action != PreStop { // a hook is called once, however it goes
		obstacle, _ := errors.AsType[Obstacle](err)
		last := m.setbacks[step.Task]
		if last.image != step.Image || last.reason != obstacle.Reason {
			last.tries = 0
		}
		m.setbacks[step.Task] = setback{obstacle.Reason, err.Error(), step.Image, now, last.tries + 1}
		m.current = m.current && step.Action != Mount
		return
	}
	delete(m.setbacks, step.Task)
	switch step.Action {
	case Mount:
		m.mounted = true
	case Resize:
		m.edit(step.Target).resources = &step.Resources
	case PreStop, StopSandbox, Unmount, Erase:
		m.done[step.Task] = true
	case Remove, RemoveSandbox:
		delete(m.runs, step.Target)
		maps.DeleteFunc(m.done, func(task Task, _ bool) bool { return task.Target == step.Target })
	}
}

// underway returns a step that is being taken, of one of the actions.
func (m *Memory) underway(actions ...Action) (Step, bool) {
	for task, step := range m.busy {
		if slices.Contains(actions, task.Action) {
			return step, true
		}
	}
	return Step{}, false
}

// earliest takes the zero time for never.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
