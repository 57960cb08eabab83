package engine

import (
	"bytes"
	"encoding/json"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/setpoint/setpoint/internal/api/writeoutcome"
	"github.com/setpoint/setpoint/internal/engine/cache"
	"github.com/setpoint/setpoint/internal/engine/object"
)

// Generated names have the server's own form.
const (
	randomLength  = 5
	longestPrefix = 63 - randomLength
)

// unknownWrites are one object's creates, updates and deletes with an unknown outcome: the server may have stored them,
// or may yet, though no answer said so. An update cannot be stored twice, but a plan that does not know of it may hand
// out the same capacity again.
type unknownWrites []unknownWrite

type unknownWrite struct {
	Write
	sent time.Time
}

// forgetShown drops the writes that the cache shows. It runs before a plan reads, so that each write is either still in
// this list or seen by the plan.
func (d *unknownWrites) forgetShown(c *cache.Cache) {
	*d = slices.DeleteFunc(*d, func(w unknownWrite) bool {
		cached := c.Table(w.Target.Resource, w.Target.Namespace).Peek(object.KeyOfRef(w.Target))
		switch w.Verb {
		case object.Delete:
			return w.deletionShown(cached)
		case object.Update:
			return cached == nil || cached.GetResourceVersion() != w.Read.GetResourceVersion()
		default:
			return cached != nil
		}
	})
}

// record notes how a write went. A refusal says nothing about an earlier attempt, which may be its very cause, as with
// a quota.
func (d *unknownWrites) record(w *Write, err error) {
	tracked := w.Verb == object.Delete && w.Read.GetDeletionTimestamp() == nil || w.creates() || w.updates()
	unknown := writeoutcome.IsUnknown(err)
	refused := err != nil && !unknown
	if !tracked || refused && !apierrors.IsAlreadyExists(err) {
		return
	}
	*d = slices.DeleteFunc(*d, func(earlier unknownWrite) bool {
		if earlier.updates() && err != nil {
			return earlier.isRepeatedBy(*w)
		}
		return earlier.Target == w.Target && earlier.Verb == w.Verb ||
			err == nil && slices.Contains(w.Checks, earlier.notMade())
	})
	if unknown {
		*d = append(*d, unknownWrite{*w, time.Now()})
	}
}

// resolve makes a plan's writes safe beside those with an unknown outcome, and names its creates. It changes the slice
// that it is given.
//
// A write that repeats an unknown one is safe if it has the same name, because the server stores one of the two at
// most. An unknown write that the plan does not repeat may meet a need that the plan now wants to meet in another way.
// So writes of the same sort are left out for as long as it may be in flight, which is until waitUntil. After that, one
// of them takes over its generated name, or else they first have the server confirm that it was not stored.
func (d unknownWrites) resolve(writes []Write, now time.Time, inFlight time.Duration) (safe []Write, waitUntil time.Time) {
	safe = writes
	open := slices.DeleteFunc(slices.Clone(d), func(earlier unknownWrite) bool {
		i := slices.IndexFunc(safe, earlier.isRepeatedBy)
		if i >= 0 && earlier.isGenerated() {
			safe[i] = safe[i].withName(earlier.Target.Name)
		}
		return i >= 0
	})
	for _, earlier := range open {
		if lands := earlier.sent.Add(inFlight); lands.After(now) {
			safe, waitUntil = slices.DeleteFunc(safe, earlier.mayDuplicate), lands
		}
	}
	for _, earlier := range open {
		for i, w := range safe {
			if earlier.mayDuplicate(w) && w.lacksName() {
				safe[i] = w.withName(earlier.Target.Name)
				break
			} else if earlier.mayDuplicate(w) {
				safe[i].Checks = append(slices.Clip(w.Checks), earlier.notMade())
			}
		}
	}
	for i, w := range safe {
		if w.lacksName() {
			prefix := w.Body.GetGenerateName()
			safe[i] = w.withName(prefix[:min(len(prefix), longestPrefix)] + rand.String(randomLength))
		}
	}
	return safe, waitUntil
}

// mayDuplicate reports whether w may be meant for the same need.
func (d unknownWrite) mayDuplicate(w Write) bool {
	switch {
	case w.Target.Resource != d.Target.Resource || w.Target.Namespace != d.Target.Namespace:
		return false
	case d.Verb == object.Delete:
		return w.Verb == object.Delete
	case d.isGenerated():
		return w.lacksName() && w.Body.GetGenerateName() == d.Body.GetGenerateName()
	}
	// Of two updates of one version, the server takes one at most.
	return w.creates() && !w.lacksName() || w.updates() && w.Target != d.Target
}

func (d unknownWrite) isGenerated() bool { return d.creates() && d.Body.GetGenerateName() != "" }

// notMade returns the check that holds if the write has not been stored.
func (d unknownWrite) notMade() Check {
	switch d.Verb {
	case object.Delete:
		return Check{Fact: Alive, Of: d.Target}
	case object.Update:
		return Check{Fact: Unchanged, Of: d.Target, Version: d.Read.GetResourceVersion()}
	default:
		return Check{Fact: Gone, Of: d.Target}
	}
}

func (d unknownWrite) isRepeatedBy(w Write) bool {
	if d.isGenerated() {
		return d.mayDuplicate(w) && equalObjects(w.withName(d.Target.Name).Body, d.Body)
	}
	return w.Target == d.Target && w.Verb == d.Verb && (!d.updates() || equalObjects(w.Body, d.Body))
}

// equalObjects compares custom types by their JSON, since apimachinery panics at an unexported field.
func equalObjects(a, b object.Object) bool {
	if object.IsBuiltIn(a) {
		return equality.Semantic.DeepEqual(a, b)
	}
	first, firstErr := json.Marshal(a)
	second, secondErr := json.Marshal(b)
	return firstErr == nil && secondErr == nil && bytes.Equal(first, second)
}
