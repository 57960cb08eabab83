package explain

import (
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/diagnose/reader"
)

// The cluster changes between the reads for one report, and no API server offers a snapshot across kinds. So a
// conclusion that is drawn from two reads is checked by reading the first object again.

// reactionTime is how long a running controller is given to act on a change that it may only just have seen.
const reactionTime = 250 * time.Millisecond

// reread returns an object in a version that is no older than any list so far. It does not record an error in the
// report, because the caller then falls back on the first read.
func (s *readCache) reread(in reader.Collection, name string) (control.Object, error) {
	if s.later == nil {
		s.later = newReadCache(s.ctx, &Explainer{Client: s.client})
	}
	return s.later.object(in, name)
}

// lookUpReferenced is like lookUp, for an object that another one refers to. A cached list that lacks the object may
// be older than the reference, so it asks the server before it reports the object as absent.
func (s *readCache) lookUpReferenced(in reader.Collection, name string) (control.Object, presence) {
	if !in.Namespaced {
		in.Namespace = ""
	}
	obj, known := s.lookUp(in, name)
	if _, askedByName := s.gets[in][name]; known == absent && !askedByName {
		if created, err := s.reread(in, name); err == nil {
			return created, present
		}
	}
	return obj, known
}

// specChanged reports whether the object's spec has changed since it was read. The plan may then have compared the
// old spec with children that were made for the new one.
func (a *analysis) specChanged(c evaluation) bool {
	was := c.subject
	is, err := a.reread(reader.Collection{Resource: c.resource, Namespace: was.GetNamespace()}, was.GetName())
	if err != nil {
		return apierrors.IsNotFound(err)
	}
	return is.GetUID() != was.GetUID() || is.GetGeneration() != was.GetGeneration() || is.GetDeletionTimestamp() != nil
}

// isWrittenMeanwhile waits briefly, once for each report, and reports whether the object has been written since it
// was read. If so, its controller is at work. Without this check, a write that has only just become due, such as the
// replacement of a Pod, would seem to have been due since the object was last written.
func (a *analysis) isWrittenMeanwhile(c evaluation) bool {
	if !a.paused {
		a.paused, a.later = true, nil
		select {
		case <-time.After(reactionTime):
		case <-a.ctx.Done():
		}
	}
	is, err := a.reread(reader.Collection{Resource: c.resource, Namespace: c.subject.GetNamespace()}, c.subject.GetName())
	return apierrors.IsNotFound(err) || err == nil && is.GetResourceVersion() != c.subject.GetResourceVersion()
}
