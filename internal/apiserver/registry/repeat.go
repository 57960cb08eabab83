package registry

import (
	"context"
	"errors"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Never is the pause of a step that runs again only when it is triggered.
const Never time.Duration = -1

const (
	firstRetry   = 10 * time.Millisecond
	slowestRetry = 10 * time.Second
)

// ErrNotYet makes Repeat try again without logging.
var ErrNotYet = errors.New("not yet")

// A Trigger is a change to a resource, perhaps only in one namespace or under one name.
type Trigger struct {
	Resource        schema.GroupResource
	Namespace, Name string
}

// Repeat runs step now, after each trigger, after the pause that it asks for, and ever more slowly while it fails.
func (e *Env) Repeat(ctx context.Context, failure string, step func() (time.Duration, error), triggers ...Trigger) {
	changed := make(chan struct{}, 1)
	for _, t := range triggers {
		defer e.Subscribe(t.Resource, func(obj metav1.Object) {
			if (t.Namespace == "" || t.Namespace == obj.GetNamespace()) && (t.Name == "" || t.Name == obj.GetName()) {
				select {
				case changed <- struct{}{}:
				default:
				}
			}
		})()
	}
	for retry := firstRetry; ctx.Err() == nil; {
		pause, err := step()
		if err == nil {
			retry = firstRetry
		} else {
			// Only the last of the quick retries is worth a line.
			if retry < slowestRetry && 2*retry >= slowestRetry && !errors.Is(err, ErrNotYet) && ctx.Err() == nil {
				e.Log.Warn(failure, "err", err)
			}
			pause, retry = retry, min(2*retry, slowestRetry)
		}
		var due <-chan time.Time
		if pause != Never {
			due = time.After(pause)
		}
		select {
		case <-ctx.Done():
		case <-changed:
		case <-due:
		}
	}
}
