package ui

import (
	"context"
	"errors"
	"net/url"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/setpoint/setpoint/control"
)

// maxSilence is how long the rows count as current after the server has last answered a probe.
const maxSilence = 4 * time.Second

const noAnswer = "the cluster does not answer"

// An outage is a time in which the rows are not known to be current.
type outage struct {
	Reason string `json:"reason"`
	// Milliseconds is how long ago they last were. It is no time of day, since the browser's clock may differ.
	Milliseconds int64 `json:"milliseconds"`
}

// A watchState says how well the mirror knows one kind.
type watchState struct {
	// isOpen is set while a watch runs that began at a fresh list.
	isOpen bool
	// For a kind that has no open watch, asOf is when its rows were last current, and err may say what has gone wrong.
	asOf time.Time
	err  error
}

func (w watchState) isForbidden() bool { return apierrors.IsForbidden(w.err) }

func (m *mirror) probed(err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.probeErr = err
	if err == nil {
		m.heard = time.Now()
	}
}

func (m *mirror) watchBegan(resource control.Resource, listed []control.Object) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.replace(resource, listed)
	m.watches[resource] = watchState{isOpen: true}
}

// watchEnded also records a watch that could not begin. After a refusal the kind's rows go, since nothing would
// update them.
func (m *mirror) watchEnded(resource control.Resource, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	last := m.watches[resource]
	if last.asOf.IsZero() || isRefusal(last.err) {
		last.asOf = m.heard
	}
	m.watches[resource] = watchState{asOf: last.asOf, err: err}
	if isRefusal(err) {
		m.replace(resource, nil)
	}
}

// outage returns nil if the server answers, and each kind is watched, refused or being listed for the first time. The
// caller holds mu.
func (m *mirror) outage() *outage {
	reason, asOf := "", m.heard
	for _, resource := range mirrored {
		w := m.watches[resource]
		if w.asOf.IsZero() || isRefusal(w.err) {
			continue
		}
		if w.asOf.Before(asOf) {
			asOf = w.asOf
		}
		if w.err != nil {
			reason = "cannot watch " + resource.Resource + ": " + describe(w.err)
		} else if reason == "" {
			reason = "the cluster is being read again"
		}
	}
	switch {
	case m.probeErr != nil:
		reason = describe(m.probeErr)
	case time.Since(m.heard) > maxSilence:
		reason = noAnswer
	case reason == "":
		return nil
	}
	return &outage{Reason: reason, Milliseconds: time.Since(asOf).Milliseconds()}
}

func describe(err error) string {
	var unreached *url.Error
	switch {
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled):
		return noAnswer
	case errors.As(err, &unreached):
		return noAnswer + " (" + unreached.Err.Error() + ")"
	case apierrors.IsUnauthorized(err):
		return "the cluster does not accept your credentials"
	}
	return err.Error()
}
