package explain

import (
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/diagnose/reader"
)

// The cluster moves between the reads of one inquiry, and no server offers a snapshot across kinds. So what is
// concluded from two reads is checked by a third: the object that was read first is read again.

// reactsWithin is how long a running controller gets to act on what it may only just have seen.
const reactsWithin = 250 * time.Millisecond

// reread returns an object as it is after all lists so far. It notes no error: the caller then goes by the first read.
func (s *sight) reread(in reader.Collection, name string) (control.Object, error) {
	if s.later == nil {
		s.later = newSight(s.ctx, &Explainer{Client: s.client})
	}
	return s.later.object(in, name)
}

// lookUpReferenced is lookUp for an object that another one names. A list that lacks it may be older than that other one.
func (s *sight) lookUpReferenced(in reader.Collection, name string) (control.Object, presence) {
	if !in.Namespaced {
		in.Namespace = ""
	}
	obj, known := s.lookUp(in, name)
	if _, askedByName := s.singles[in][name]; known == absent && !askedByName {
		if created, err := s.reread(in, name); err == nil {
			return created, present
		}
	}
	return obj, known
}

// specChanged reports whether a plan may have compared a spec with children that were made for a later one.
func (q *inquiry) specChanged(c consultation) bool {
	was := c.subject
	is, err := q.reread(reader.Collection{Resource: c.resource, Namespace: was.GetNamespace()}, was.GetName())
	if err != nil {
		return apierrors.IsNotFound(err)
	}
	return is.GetUID() != was.GetUID() || is.GetGeneration() != was.GetGeneration() || is.GetDeletionTimestamp() != nil
}

// isWrittenMeanwhile reports whether an object's controller turns out to be at work. A step that has been due for an
// instant, such as the replacement of a Pod, looks just like one that has been due since the object was last written.
func (q *inquiry) isWrittenMeanwhile(c consultation) bool {
	if !q.paused {
		q.paused, q.later = true, nil
		select {
		case <-time.After(reactsWithin):
		case <-q.ctx.Done():
		}
	}
	is, err := q.reread(reader.Collection{Resource: c.resource, Namespace: c.subject.GetNamespace()}, c.subject.GetName())
	return apierrors.IsNotFound(err) || err == nil && is.GetResourceVersion() != c.subject.GetResourceVersion()
}
