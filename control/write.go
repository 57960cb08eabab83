package control

import (
	"cmp"
	"encoding/json"
	"slices"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/api/objectwalk"
	"github.com/setpoint/setpoint/internal/engine"
	"github.com/setpoint/setpoint/internal/engine/object"
)

// A Write is one request that a plan wants made. It is only a value: nothing is sent unless the plan returns it. Get
// one from a method of [Kind], such as [Kind.Ensure] or [Kind.Delete].
type Write struct {
	Verb        Verb
	Target      Ref
	Subresource string

	details engine.WriteDetails
}

func (w Write) untyped() engine.Write {
	return engine.Write{Verb: w.Verb, Target: w.Target, Subresource: w.Subresource, WriteDetails: w.details}
}

func writeOf(w engine.Write) Write { return Write{w.Verb, w.Target, w.Subresource, w.WriteDetails} }

// newWrite returns a write that sends body. Read is the version that it is based on, or nil for a new object.
func newWrite(verb Verb, target Ref, subresource string, read, body Object) Write {
	w := Write{Verb: verb, Target: target, Subresource: subresource}
	w.details.Read, w.details.Body = read, body
	return w
}

// String names the verb, the target and the fields that change, and none of their values.
func (w Write) String() string { return engine.DescribeWithFields(w.untyped()) }

// Object returns what a create, an update or [Kind.Ensure] sends, and nil for any other write. It is for a test to look
// at, and must not be changed.
func (w Write) Object() Object { return cmp.Or(w.details.Body, w.details.Applied) }

// OnSuccess records the events once the write is made.
func (w Write) OnSuccess(events ...Event) Write {
	w.details.OnSuccess = append(slices.Clip(w.details.OnSuccess), events...)
	return w
}

// OnFailure records the events if the write is refused, unless that is just because the cache was
// behind or the namespace is being deleted.
func (w Write) OnFailure(events ...Event) Write {
	w.details.OnFailure = append(slices.Clip(w.details.OnFailure), events...)
	return w
}

// Provided makes the write only if the server confirms all checks just before. If not, the reconcile is retried. The
// checks and the write are separate requests, so they narrow a race and do not exclude it.
func (w Write) Provided(checks ...Check) Write {
	all := slices.Grow(slices.Clip(w.details.Checks), len(checks))
	for _, check := range checks {
		all = append(all, check.check)
	}
	w.details.Checks = all
	return w
}

// Remembering replaces the plan's Memory once the write is made. It is for a write whose object may be
// gone again before the next reconcile can see it.
func (w Write) Remembering(memory Memory) Write {
	w.details.Memory = &memory.memory
	return w
}

// AsPatch sends an update as a JSON merge patch, for a controller whose role has only that verb.
func (w Write) AsPatch() Write {
	if w.Verb != Update {
		return w
	}
	before := objectwalk.ShallowCopy(w.details.Read)
	before.SetResourceVersion("") // so that the patch names it, and is as conditional as the update
	old, oldErr := json.Marshal(before)
	cur, curErr := json.Marshal(w.details.Body)
	patch, err := jsonpatch.CreateMergePatch(old, cur)
	w.Verb, w.details.Patch, w.details.Refusal = Patch, patch, cmp.Or(w.details.Refusal, oldErr, curErr, err)
	return w
}

// Ensure returns the write, if any is needed, after which an object has all that want sets. It needs [Kind.Own].
//
// It is a server-side apply, which is sent only if the cached object lacks something. Fields that want leaves out
// belong to others, such as the server's defaults, and a field that want no longer sets is removed. Every field that
// want has in JSON counts as set, also a zero without omitempty.
//
// An object of that name with another controller than want's is never taken over: the write fails instead.
func (k Kind[T]) Ensure(v View, want T) []Write {
	var have Object
	if cached, found := k.Get(v, want.GetNamespace(), want.GetName()); found {
		have = cached
	}
	if w, needed := engine.Apply(k.Resource, have, want); needed {
		return []Write{writeOf(w)}
	}
	return nil
}

// Create makes an object. For one with only a generateName the runtime picks the name, and uses it again after a create
// whose answer was lost, so that no second object is made.
func (k Kind[T]) Create(obj T) Write { return newWrite(Create, k.Ref(obj), "", nil, obj) }

// Update applies edit to a copy of obj, and stores that if obj is still the current version. Fields that the server has
// and T lacks are kept.
func (k Kind[T]) Update(obj T, edit func(T)) Write { return k.UpdateSubresource(obj, "", edit) }

// UpdateSubresource is Update through a subresource, such as "status" or "finalize".
func (k Kind[T]) UpdateSubresource(obj T, subresource string, edit func(T)) Write {
	edited := object.Clone(obj)
	edit(edited)
	return newWrite(Update, k.Ref(obj), subresource, obj, edited)
}

// UpdateStatus writes the status of another object than the planned one, if obj is still the current version. Wanted is
// an otherwise empty T, which must not be changed afterwards. Its status is written as it is.
func (k Kind[T]) UpdateStatus(obj, wanted T) Write {
	return newWrite(Update, k.Ref(obj), "status", obj, engine.ReplaceStatus(obj, wanted))
}

// CreateSubresource posts body to a subresource that changes obj, such as "binding".
func (k Kind[T]) CreateSubresource(obj T, subresource string, body Object) Write {
	return newWrite(Create, k.Ref(obj), subresource, obj, body)
}

// Delete removes obj, and never a later object of the same name.
func (k Kind[T]) Delete(obj T) Write { return k.DeleteWith(obj, metav1.DeleteOptions{}) }

// DeleteWith is Delete with a grace period, a propagation policy or a version precondition.
func (k Kind[T]) DeleteWith(obj T, options metav1.DeleteOptions) Write {
	preconditions := metav1.NewUIDPreconditions(string(obj.GetUID()))
	if options.Preconditions != nil {
		preconditions.ResourceVersion = options.Preconditions.ResourceVersion
	}
	options.Preconditions = preconditions
	w := newWrite(Delete, k.Ref(obj), "", obj, nil)
	w.details.Deletion = options
	return w
}

// DeleteAll removes all objects of a namespace. Unlike with other writes, the next reconcile may not see that yet.
func (k Kind[T]) DeleteAll(namespace string) Write {
	return Write{Verb: DeleteCollection, Target: Ref{Resource: k.Resource, Namespace: namespace}}
}
