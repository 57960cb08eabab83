package engine

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/setpoint/setpoint/internal/api/objectwalk"
	"github.com/setpoint/setpoint/internal/engine/apiclient"
	"github.com/setpoint/setpoint/internal/engine/events"
	"github.com/setpoint/setpoint/internal/engine/object"
)

// A Write is one request that a plan wants made.
type Write struct {
	Verb        object.Verb
	Target      object.Ref
	Subresource string
	WriteDetails
}

// WriteDetails are the part of a Write that control.Write hides.
type WriteDetails struct {
	apiclient.Payload
	// Applied is the object that a server-side apply was made from.
	Applied object.Object
	// PatchedFields names what Patch sets, and DropsFinalizer says that it removes a finalizer.
	PatchedFields  []string
	DropsFinalizer bool
	// Effect is a change outside the cluster, which is made in place of a request.
	Effect func(context.Context) error
	// Refusal is why the write must fail without being sent.
	Refusal error

	Checks               []Check
	OnSuccess, OnFailure []events.Event
	// Memory replaces the plan's once the write has succeeded.
	Memory  *Memory
	Replica *Replica
}

// In the message of a write's event, these stand for what only the runtime knows.
const (
	TargetName = "\x00name\x00"
	Cause      = "\x00cause\x00"
)

func (w Write) creates() bool { return w.Read == nil && w.Verb == object.Create }

func (w Write) updates() bool {
	return w.Verb == object.Update && w.Subresource == "" && !w.isOutside()
}

func (w Write) isOutside() bool { return w.Effect != nil }

func (w Write) lacksName() bool { return w.creates() && w.Target.Name == "" }

func (w Write) withName(name string) Write {
	w.Target.Name, w.Body = name, objectwalk.ShallowCopy(w.Body)
	w.Body.SetName(name)
	return w
}

func (w Write) removesFinalizer() bool {
	if w.Read == nil || w.Body == nil || w.Verb == object.Create {
		return w.DropsFinalizer
	}
	return slices.ContainsFunc(w.Read.GetFinalizers(), func(name string) bool {
		return !slices.Contains(w.Body.GetFinalizers(), name)
	})
}

// send makes one write. If a create finds its name taken, the answer is the object that has the name. That may be from
// an earlier create whose answer was lost, and the next reconcile must see it either way.
func (h *Handle) send(ctx context.Context, w *Write) (object.Object, error) {
	if err := h.checkWrite(w); err != nil || h.opts.DryRun != nil {
		return nil, err
	}
	if w.isOutside() {
		return nil, h.changeOutside(ctx, w)
	}
	answer, err := h.write(ctx, w)
	if err == nil {
		return answer, nil
	}
	if w.creates() && apierrors.IsAlreadyExists(err) {
		if existing, getErr := h.get(ctx, w.Target); getErr == nil {
			return existing, err
		} else if !apiclient.IsMissing(getErr) {
			return nil, fmt.Errorf("the name %s is taken, and looking at its object failed: %w", w.Target.Name, getErr)
		}
	}
	if w.Read != nil && apiclient.IsMissing(err) {
		return nil, fmt.Errorf("%w: %w", apiclient.ErrCacheBehind, err)
	}
	return nil, err
}

// checkWrite returns the reason for which a write must not be sent, if there is one.
func (h *Handle) checkWrite(w *Write) error {
	if w.isOutside() {
		return nil
	}
	err := cmp.Or(w.Refusal, h.uses.Check(w.Verb, w.Target.Resource, w.Subresource))
	if err != nil || h.replica == nil {
		return err
	}
	return h.cache.CheckNamespace(w.Target.Resource, w.Target.Namespace)
}

func (h *Handle) write(ctx context.Context, w *Write) (object.Object, error) {
	if err := h.keepUnknownFields(ctx, w); err != nil {
		return nil, err
	}
	return h.client.Write(ctx, &apiclient.Write{
		Verb: w.Verb, Target: w.Target, Subresource: w.Subresource, Payload: w.Payload,
	})
}

// recordOutcome records the events that a write has for its success, or for a failure that is not routine.
func (h *Handle) recordOutcome(subject object.Ref, w *Write, err error) {
	due, cause := w.OnSuccess, ""
	if err != nil {
		if apiclient.IsRoutine(err) {
			return
		}
		due, cause = w.OnFailure, err.Error()
	}
	for _, event := range due {
		event.Message = strings.ReplaceAll(strings.ReplaceAll(event.Message, TargetName, w.Target.Name), Cause, cause)
		h.Record(subject, event)
	}
}
