package engine

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/setpoint/setpoint/internal/engine/apiclient"
	"github.com/setpoint/setpoint/internal/engine/cache"
	"github.com/setpoint/setpoint/internal/engine/object"
)

// A Check is a fact that the server must confirm before a write is sent.
type Check struct {
	Fact Fact
	// Of is an object, or a resource in a namespace.
	Of object.Ref

	Owner   object.Ref // for NoDependents and NoBlockers
	Edition int        // of the catalog, for Current
	Version string     // for Unchanged
	// Optional lets the write go ahead also when the server does not answer.
	Optional bool
}

// A Fact completes the sentence "the object is not …" in an error.
type Fact string

// The facts. Package control describes each at the function of the same name.
const (
	Exists       Fact = "there"
	Alive        Fact = "alive"
	Gone         Fact = "gone"
	Cascading    Fact = "being deleted in the foreground"
	Empty        Fact = "empty"
	NoDependents Fact = "free of the owner's dependents"
	NoBlockers   Fact = "free of dependents that block the owner"
	Current      Fact = "current"
	Unchanged    Fact = "as it was read"
)

// confirm returns nil if a check holds, and ErrCacheBehind if the server contradicts it.
func (h *Handle) confirm(ctx context.Context, check Check) error {
	if _, known := h.knownGone.Get(check); known {
		return nil
	}
	if err := h.uses.Check(object.Get, check.Of.Resource, ""); err != nil {
		return err
	}
	holds, err := h.ask(ctx, check)
	switch {
	case err != nil && check.Optional:
		return ctx.Err()
	case err != nil:
		return err
	case !holds:
		h.cache.Table(check.Of.Resource, check.Of.Namespace).RequestList()
		return fmt.Errorf("%w: %s %s/%s is not %s",
			apiclient.ErrCacheBehind, check.Of.Resource, check.Of.Namespace, check.Of.Name, check.Fact)
	case check.Fact == Gone && check.Of.UID != "":
		h.knownGone.Add(check, nil) // a UID never comes back, and each of an owner's children asks
	}
	return nil
}

func (h *Handle) ask(ctx context.Context, check Check) (bool, error) {
	switch check.Fact {
	case Current:
		catalog, err := h.cache.Rediscover(ctx)
		return catalog.Edition == check.Edition, err
	case Empty:
		found, err := h.client.FindFirst(ctx, check.Of, metav1.ListOptions{Limit: 1}, func(object.Object) bool { return true })
		return found == nil, err
	case NoDependents:
		return h.noneIs(ctx, check, check.Owner.Owns)
	case NoBlockers:
		return h.noneIs(ctx, check, check.Owner.IsBlockedBy)
	default:
		return h.askAboutObject(ctx, check)
	}
}

func (h *Handle) askAboutObject(ctx context.Context, check Check) (bool, error) {
	live, err := h.get(ctx, check.Of)
	if err != nil && !apiclient.IsMissing(err) {
		return false, err
	}
	if err != nil || check.Of.UID != "" && live.UID != check.Of.UID {
		return check.Fact == Gone || check.Fact == Cascading, nil
	}
	switch check.Fact {
	case Alive:
		return live.DeletionTimestamp == nil, nil
	case Unchanged:
		return live.ResourceVersion == check.Version, nil
	case Cascading:
		return live.DeletionTimestamp != nil && slices.Contains(live.Finalizers, metav1.FinalizerDeleteDependents), nil
	default:
		return check.Fact == Exists, nil
	}
}

// get reads an object's metadata from the server. Upstream's roles let many controllers list but not get, and an
// aggregated kind may have no get at all. In those cases it lists just that name, with the cache's credentials.
func (h *Handle) get(ctx context.Context, ref object.Ref) (*metav1.PartialObjectMetadata, error) {
	live, err := h.client.GetMetadata(ctx, ref)
	if !apierrors.IsForbidden(err) && !apierrors.IsMethodNotSupported(err) {
		return live, err
	}
	named := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", ref.Name).String()}
	// An aggregated server may ignore the selector.
	hasName := func(obj object.Object) bool { return obj.GetName() == ref.Name }
	switch found, listErr := h.cache.Client.FindFirst(ctx, ref, named, hasName); {
	case listErr != nil:
		return nil, err
	case found == nil:
		return nil, apierrors.NewNotFound(ref.Resource.GroupResource(), ref.Name)
	default:
		return found, nil
	}
}

// noneIs reports whether no object that a check is about is a dependent. No selector finds objects by their owner, so
// it reads all of them.
func (h *Handle) noneIs(ctx context.Context, check Check, dependent func(object.Object) bool) (bool, error) {
	if t := h.cache.Table(check.Of.Resource, check.Of.Namespace); t.IsCurrent() { // it has all that a list would show
		owned := t.PeekAll(cache.Topic{Index: cache.ByOwner, Value: string(check.Owner.UID)})
		return !slices.ContainsFunc(owned, dependent), nil
	}
	found, err := h.client.FindFirst(ctx, check.Of, metav1.ListOptions{Limit: apiclient.PageSize}, dependent)
	return found == nil, err
}
