package control

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
)

// A Check is a fact that the server must confirm before a write that a stale cache would make harmful.
type Check struct {
	fact fact
	of   Ref // an object, or a resource in a namespace

	owner    Ref    // for unowned and unblocked
	edition  int    // for current
	version  string // for unchanged
	optional bool
}

type fact string

const (
	exists    fact = "there"
	alive     fact = "alive"
	gone      fact = "gone"
	cascading fact = "being deleted in the foreground"
	empty     fact = "empty"
	unowned   fact = "free of the owner's dependents"
	unblocked fact = "free of dependents that block the owner"
	current   fact = "current"
	unchanged fact = "as it was read"
)

// Exists holds if the object exists, even if it is being deleted.
func Exists(ref Ref) Check { return Check{fact: exists, of: ref} }

// Alive holds if the object exists and is not being deleted.
func Alive(ref Ref) Check { return Check{fact: alive, of: ref} }

// Gone holds if no object has the name, or one with another UID has.
func Gone(ref Ref) Check { return Check{fact: gone, of: ref} }

// Cascading holds if the object is being deleted in the foreground, or is gone.
func Cascading(ref Ref) Check { return Check{fact: cascading, of: ref} }

// Unchanged holds if obj is still the current version.
func (k Kind[T]) Unchanged(obj T) Check {
	return Check{fact: unchanged, of: k.Ref(obj), version: obj.GetResourceVersion()}
}

// Empty holds if the namespace has no objects of the resource.
func Empty(resource Resource, namespace string) Check {
	return Check{fact: empty, of: Ref{Resource: resource, Namespace: namespace}}
}

// NoDependents holds if no object of the resource is a dependent of owner.
func NoDependents(resource Resource, owner Ref) Check {
	return Check{fact: unowned, of: Ref{Resource: resource, Namespace: owner.Namespace}, owner: owner}
}

// NoBlockers holds if no object of the resource blocks the deletion of owner.
func NoBlockers(resource Resource, owner Ref) Check {
	return Check{fact: unblocked, of: Ref{Resource: resource, Namespace: owner.Namespace}, owner: owner}
}

// Current holds if discovery has nothing to add to the catalog, such as a kind defined a moment ago.
func (c Catalog) Current() Check {
	return Check{fact: current, of: Ref{Resource: anyResource}, edition: c.edition}
}

// IfAnswered lets the write go ahead also when the server cannot tell.
func (c Check) IfAnswered() Check {
	c.optional = true
	return c
}

// errCacheBehind says that the server contradicts what a plan went by.
var errCacheBehind = errors.New("the cache is behind")

func (h *Handle) confirm(ctx context.Context, check Check) error {
	if _, known := h.knownGone.Get(check); known {
		return nil
	}
	if err := h.uses.check(getVerb, check.of.Resource, ""); err != nil {
		return err
	}
	holds, err := h.ask(ctx, check)
	switch {
	case err != nil && check.optional:
		return ctx.Err()
	case err != nil:
		return err
	case !holds:
		signal(h.cache.table(check.of.Resource).stale)
		return fmt.Errorf("%w: %s %s/%s is not %s", errCacheBehind, check.of.Resource, check.of.Namespace, check.of.Name, check.fact)
	case check.fact == gone && check.of.UID != "":
		h.knownGone.Add(check, nil) // a UID never returns, and all of an owner's children ask
	}
	return nil
}

func (h *Handle) ask(ctx context.Context, check Check) (bool, error) {
	switch check.fact {
	case current:
		catalog, err := h.cache.rediscover(ctx)
		return catalog.edition == check.edition, err
	case empty:
		found, err := h.client.first(ctx, check.of, metav1.ListOptions{Limit: 1}, func(Object) bool { return true })
		return found == nil, err
	case unowned:
		return h.noneIs(ctx, check, check.owner.Owns)
	case unblocked:
		return h.noneIs(ctx, check, check.owner.IsBlockedBy)
	default:
		return h.askAboutObject(ctx, check)
	}
}

func (h *Handle) askAboutObject(ctx context.Context, check Check) (bool, error) {
	live, err := h.get(ctx, check.of)
	if err != nil && !isMissing(err) {
		return false, err
	}
	if err != nil || check.of.UID != "" && live.UID != check.of.UID {
		return check.fact == gone || check.fact == cascading, nil
	}
	switch check.fact {
	case alive:
		return live.DeletionTimestamp == nil, nil
	case unchanged:
		return live.ResourceVersion == check.version, nil
	case cascading:
		return live.DeletionTimestamp != nil && slices.Contains(live.Finalizers, metav1.FinalizerDeleteDependents), nil
	default:
		return check.fact == exists, nil
	}
}

// get reads an object's metadata from the server. Upstream's roles let many a controller list and not
// get, and an aggregated kind may have no get at all. The cache's identity then lists just that name.
func (h *Handle) get(ctx context.Context, ref Ref) (*metav1.PartialObjectMetadata, error) {
	live, err := h.client.get(ctx, ref)
	if !apierrors.IsForbidden(err) && !apierrors.IsMethodNotSupported(err) {
		return live, err
	}
	named := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", ref.Name).String()}
	// An aggregated server may ignore the selector.
	switch found, listErr := h.cache.client.first(ctx, ref, named, func(obj Object) bool { return obj.GetName() == ref.Name }); {
	case listErr != nil:
		return nil, err
	case found == nil:
		return nil, apierrors.NewNotFound(ref.Resource.GroupResource(), ref.Name)
	default:
		return found, nil
	}
}

// noneIs looks through the objects that a check is about. No selector finds them by their owner.
func (h *Handle) noneIs(ctx context.Context, check Check, dependent func(Object) bool) (bool, error) {
	if t := h.cache.table(check.of.Resource); t.direct.Load() { // it has all that a list would show
		return !slices.ContainsFunc(t.peekAll(topic{index: byOwner, value: string(check.owner.UID)}), dependent), nil
	}
	found, err := h.client.first(ctx, check.of, metav1.ListOptions{Limit: listPage}, dependent)
	return found == nil, err
}

// peekAll returns the objects of a topic without subscribing.
func (t *table) peekAll(of topic) []Object {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Values(t.bucket(of)))
}

// isMissing tells "there is no such object" from "nothing is served here", which is also a 404 and
// proves nothing about the object.
func isMissing(err error) bool {
	var status *apierrors.StatusError
	if !errors.As(err, &status) || !apierrors.IsNotFound(err) || apierrors.IsUnexpectedServerError(err) {
		return false
	}
	return status.ErrStatus.Details != nil && status.ErrStatus.Details.Name != ""
}
