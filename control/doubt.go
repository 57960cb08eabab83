package control

import (
	"bytes"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/setpoint/setpoint/internal/api/objectwalk"
)

// Generated names have the server's own form.
const (
	randomLength  = 5
	longestPrefix = 63 - randomLength
)

// doubts are the creates, updates and deletes that may have been made, or may yet be, though no answer said so.
// An update cannot be made twice, but a plan that does not know of it may hand out the same room again.
type doubts []doubt

type doubt struct {
	Write
	sent time.Time
}

// settle forgets the writes that the cache shows. It runs before a plan reads, so that each is either
// still in doubt or seen by the plan.
func (d *doubts) settle(c *cache) {
	*d = slices.DeleteFunc(*d, func(w doubt) bool {
		cached := c.table(w.Target.Resource).peek(w.Target.key())
		switch w.Verb {
		case Delete:
			return w.deletionShown(cached)
		case Update:
			return cached == nil || cached.GetResourceVersion() != w.read.GetResourceVersion()
		default:
			return cached != nil
		}
	})
}

// learn notes how a write went. A refusal settles nothing: the earlier attempt may be its very cause,
// as with a quota.
func (d *doubts) learn(w *Write, err error) {
	tracked := w.Verb == Delete && w.read.GetDeletionTimestamp() == nil || w.creates() || w.updates()
	if !tracked || isRefusal(err) && !apierrors.IsAlreadyExists(err) {
		return
	}
	unanswered := err != nil && !isRefusal(err)
	*d = slices.DeleteFunc(*d, func(earlier doubt) bool {
		if earlier.updates() && err != nil {
			return earlier.isRepeatedBy(*w)
		}
		return earlier.Target == w.Target && earlier.Verb == w.Verb || err == nil && slices.Contains(w.checks, earlier.notMade())
	})
	if unanswered {
		*d = append(*d, doubt{*w, time.Now()})
	}
}

// isRefusal reports whether the server certainly stored nothing.
func isRefusal(err error) bool {
	var status apierrors.APIStatus
	return errors.As(err, &status) && status.Status().Code < http.StatusInternalServerError &&
		status.Status().Code != http.StatusRequestTimeout
}

// resolve makes a plan's writes safe beside those in doubt, and names its creates.
//
// A write that repeats one in doubt is safe, given the same name: the server takes one of the two at most.
// One in doubt that the plan does not repeat may meet a need that the plan now means to meet otherwise.
// So writes of the same sort are left out for as long as it may be in flight, which is until doubtEnds.
// After that one of them takes over its generated name, or else they have the server confirm that it was not made.
func (d doubts) resolve(writes []Write, now time.Time, inFlight time.Duration) (safe []Write, doubtEnds time.Time) {
	safe = slices.Clone(writes)
	open := slices.DeleteFunc(slices.Clone(d), func(earlier doubt) bool {
		i := slices.IndexFunc(safe, earlier.isRepeatedBy)
		if i >= 0 && earlier.isGenerated() {
			safe[i] = safe[i].withName(earlier.Target.Name)
		}
		return i >= 0
	})
	for _, earlier := range open {
		if lands := earlier.sent.Add(inFlight); lands.After(now) {
			safe, doubtEnds = slices.DeleteFunc(safe, earlier.isRivalledBy), lands
		}
	}
	for _, earlier := range open {
		for i, w := range safe {
			if earlier.isRivalledBy(w) && w.lacksName() {
				safe[i] = w.withName(earlier.Target.Name)
				break
			} else if earlier.isRivalledBy(w) {
				safe[i] = w.Provided(earlier.notMade())
			}
		}
	}
	for i, w := range safe {
		if w.lacksName() {
			prefix := w.body.GetGenerateName()
			safe[i] = w.withName(prefix[:min(len(prefix), longestPrefix)] + rand.String(randomLength))
		}
	}
	return safe, doubtEnds
}

// isRivalledBy reports whether w may be meant for the same need.
func (d doubt) isRivalledBy(w Write) bool {
	switch {
	case w.Target.Resource != d.Target.Resource || w.Target.Namespace != d.Target.Namespace:
		return false
	case d.Verb == Delete:
		return w.Verb == Delete
	case d.isGenerated():
		return w.lacksName() && w.body.GetGenerateName() == d.body.GetGenerateName()
	}
	// Of two updates of one version, the server takes one at most.
	return w.creates() && !w.lacksName() || w.updates() && w.Target != d.Target
}

func (d doubt) isGenerated() bool { return d.creates() && d.body.GetGenerateName() != "" }

func (d doubt) notMade() Check {
	switch d.Verb {
	case Delete:
		return Alive(d.Target)
	case Update:
		return Check{fact: unchanged, of: d.Target, version: d.read.GetResourceVersion()}
	default:
		return Gone(d.Target)
	}
}

func (d doubt) isRepeatedBy(w Write) bool {
	if d.isGenerated() {
		return d.isRivalledBy(w) && equalObjects(w.withName(d.Target.Name).body, d.body)
	}
	return w.Target == d.Target && w.Verb == d.Verb && (!d.updates() || equalObjects(w.body, d.body))
}

// equalObjects compares custom types by their JSON, since apimachinery panics at an unexported field.
func equalObjects(a, b Object) bool {
	if isBuiltIn(a) {
		return equality.Semantic.DeepEqual(a, b)
	}
	first, firstErr := json.Marshal(a)
	second, secondErr := json.Marshal(b)
	return firstErr == nil && secondErr == nil && bytes.Equal(first, second)
}

func (w Write) updates() bool { return w.Verb == Update && w.Subresource == "" && !w.isOutside() }

func (w Write) lacksName() bool { return w.creates() && w.Target.Name == "" }

func (w Write) withName(name string) Write {
	w.Target.Name, w.body = name, objectwalk.ShallowCopy(w.body)
	w.body.SetName(name)
	return w
}
