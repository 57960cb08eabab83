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

// Wait polls at growing intervals, because each report costs the server a few lists.
const (
	firstPause   = 100 * time.Millisecond
	longestPause = 2 * time.Second
)

// A Question produces a fresh report each time that it is called.
type Question func(context.Context) (*Report, error)

// Wait calls ask until the report is final, the timeout is over or the context ends, and returns the last report. A
// timeout of 0 means none. It calls progress whenever the report's summary changes. An error from the first call ends
// the wait. A later one is retried, and returned only if the wait ends before a call succeeds.
func Wait(ctx context.Context, timeout time.Duration, ask Question, progress func(line string)) (*Report, error) {
	// The timeout does not apply to the first call, so that there is always a report to return.
	report, err := ask(ctx)
	if err != nil {
		return nil, err
	}
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	var text string
	for pause, line := firstPause, report.Progress(); !report.IsFinal(); pause = min(pause*3/2, longestPause) {
		if line != text {
			progress(line)
			text = line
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

// Following returns the Question that explains one object. If the object disappears, it counts as settled if it was
// seen being deleted, and as failed otherwise. A Job may be deleted as soon as it ends, so it is judged by how it
// ended.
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
		gone, a := findingFor(ref.Resource, ref.Namespace, ref.Name), e.newAnalysis(ctx)
		if job := e.endedJob(ctx, ref, last.version); job != nil {
			a.job(gone, job)
		} else if last.isDeleting {
			gone.setSummary("it is gone")
		} else {
			gone.setSummary("it was deleted before it was seen to settle")
			gone.State = Failed
		}
		return a.report(ref.Namespace, gone)
	}
}

// endedJob returns the final state of a deleted Job from the server's watch history. It returns nil if the Job never
// finished, or if the history is gone.
func (e *Explainer) endedJob(ctx context.Context, ref control.Ref, seenVersion string) *batchv1.Job {
	if ref.Resource != kinds.Jobs.Resource {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, shortGrace)
	defer cancel()
	changes, err := e.Watch(ctx, reader.Collection{Resource: ref.Resource, Namespace: ref.Namespace},
		metav1.ListOptions{
			ResourceVersion: seenVersion,
			FieldSelector:   fields.OneTermEqualSelector(metav1.ObjectNameField, ref.Name).String(),
		})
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

// FollowingNamespace returns the Question that explains a namespace, or all namespaces for "". A namespace that
// disappears counts as settled.
func (e *Explainer) FollowingNamespace(name string) Question {
	var seen bool
	return func(ctx context.Context) (*Report, error) {
		report, err := e.Namespace(ctx, name)
		if seen && errors.Is(err, errNoNamespace) {
			gone := findingFor(kinds.Namespaces.Resource, "", name)
			gone.setSummary("it is gone")
			return e.newAnalysis(ctx).report("", gone)
		}
		seen = seen || err == nil
		return report, err
	}
}
