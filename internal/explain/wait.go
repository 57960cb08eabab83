package explain

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/setpoint/setpoint/control"
)

// Wait asks ever less often, since a question costs the server a few lists.
const (
	firstPause   = 100 * time.Millisecond
	longestPause = 2 * time.Second
)

// A Question can be put again and again.
type Question func(context.Context) (*Report, error)

// Wait asks until the report is final, the time is up (never for 0) or the context ends, and returns the last answer.
// It tells progress of each change. Only the first question ends it by failing.
func Wait(ctx context.Context, timeout time.Duration, ask Question, progress func(line string)) (*Report, error) {
	report, err := ask(ctx) // however short the time, there must be something to tell
	if err != nil {
		return nil, err
	}
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	var told string
	for pause, line := firstPause, report.Progress(); !report.IsFinal(); pause = min(pause*3/2, longestPause) {
		if line != told {
			progress(line)
			told = line
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return report, err
		}
		next, askErr := ask(ctx)
		switch {
		case ctx.Err() != nil:
			return report, err
		case askErr != nil:
			line, err = askErr.Error(), askErr
		default:
			report, line, err = next, next.Progress(), nil
		}
	}
	return report, nil
}

// Following returns the question for Wait about one object. An object that has been seen, and is then gone, is settled if
// it was being deleted and has failed if not.
func (e *Explainer) Following(ref control.Ref) Question {
	var last *Report
	return func(ctx context.Context) (*Report, error) {
		report, err := e.Object(ctx, ref)
		if last == nil || !apierrors.IsNotFound(err) {
			if err == nil {
				last = report
			}
			return report, err
		}
		gone := findingFor(ref.Resource, ref.Namespace, ref.Name)
		if gone.say("it is gone"); !last.Findings[0].isLeaving {
			gone.say("it has been deleted")
			gone.State = Failed
		}
		return &Report{State: gone.State, Findings: []*Finding{gone}, namespace: ref.Namespace}, nil
	}
}
