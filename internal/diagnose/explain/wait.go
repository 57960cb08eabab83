package explain

import (
	"context"
	"errors"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/jobstate"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
	"github.com/setpoint/setpoint/internal/diagnose/reader"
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
// it was being deleted and has failed if not. A Job, which may go as soon as it ends, is judged by that end.
func (e *Explainer) Following(ref control.Ref) Question {
	var last *Finding
	return func(ctx context.Context) (*Report, error) {
		report, err := e.Object(ctx, ref)
		if last == nil || !apierrors.IsNotFound(err) {
			if err == nil {
				last = report.Findings[0]
			}
			return report, err
		}
		gone, q := findingFor(ref.Resource, ref.Namespace, ref.Name), e.newInquiry(ctx)
		if job := e.endedJob(ctx, ref, last.version); job != nil {
			q.job(gone, job)
		} else if gone.say("it is gone"); !last.isLeaving {
			gone.say("it was deleted before it was seen to settle")
			gone.State = Failed
		}
		return q.report(ref.Namespace, gone)
	}
}

// endedJob returns a deleted Job as it was at its end, if it had one and the server can still tell.
func (e *Explainer) endedJob(ctx context.Context, ref control.Ref, seenVersion string) *batchv1.Job {
	if ref.Resource != kinds.Jobs.Resource {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, prompt)
	defer cancel()
	changes, err := e.Watch(ctx, reader.Collection{Resource: ref.Resource, Namespace: ref.Namespace},
		metav1.ListOptions{ResourceVersion: seenVersion, FieldSelector: fields.OneTermEqualSelector(metav1.ObjectNameField, ref.Name).String()})
	if err != nil {
		return nil
	}
	defer changes.Stop()
	for change := range changes.ResultChan() {
		if job, isJob := change.Object.(*batchv1.Job); isJob && jobstate.Finished(job) {
			return job
		} else if change.Type != watch.Modified {
			break
		}
	}
	return nil
}

// FollowingNamespace returns the question for Wait about a namespace, or for "" all. One that has gone meanwhile is settled.
func (e *Explainer) FollowingNamespace(name string) Question {
	var seen bool
	return func(ctx context.Context) (*Report, error) {
		report, err := e.Namespace(ctx, name)
		if seen && errors.Is(err, errNoNamespace) {
			gone := findingFor(kinds.Namespaces.Resource, "", name)
			gone.say("it is gone")
			return e.newInquiry(ctx).report("", gone)
		}
		seen = seen || err == nil
		return report, err
	}
}
