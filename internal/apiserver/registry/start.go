package registry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/endpoints/request"
)

// A startHook writes some of the objects that every cluster has. It may run any number of times.
type startHook struct {
	run func(context.Context) error
	// essential are the objects whose absence makes it run again, and anyMissing tells whether one is absent.
	essential  []Trigger
	anyMissing func() bool
	// namespaced says that its objects go with the namespaces default and kube-system.
	namespaced bool
	// pending says that it has yet to succeed. Only Start and then Maintain use this.
	pending bool
	backOff RepairBackOff
}

// OnStart adds to what Start runs.
func (e *Env) OnStart(run func(context.Context) error) {
	e.startHooks = append(e.startHooks, &startHook{run: run})
}

func (s *Storage[T]) newStartHook() *startHook {
	k := s.kind
	hook := &startHook{run: func(ctx context.Context) error { return k.Start(ctx, s) }, namespaced: !k.ClusterScoped}
	for _, name := range k.Essential {
		hook.essential = append(hook.essential, Trigger{s.DefaultQualifiedResource, name.Namespace, name.Name})
	}
	hook.anyMissing = func() bool {
		return slices.ContainsFunc(k.Essential, func(name types.NamespacedName) bool {
			_, found := Get[T](s.Env.Cache, name.Namespace, name.Name)
			return !found
		})
	}
	return hook
}

// Start runs the Start functions of the opened kinds, in order, before the server takes requests.
//
// A write that is refused because of what is stored, or for lack of room, is logged and left to Maintain.
// It must not stop the server, since only a running server can remove the cause.
func (e *Env) Start(ctx context.Context) error {
	for _, hook := range e.startHooks {
		err := hook.run(ctx)
		if err != nil && (ctx.Err() != nil || !isRefusal(err)) {
			return err
		}
		if err != nil {
			hook.pending = true
			e.Log.Warn("Starting without one of the built-in objects as it should be", "err", err)
		}
	}
	return nil
}

// isRefusal tells an answer about one object from a store that cannot be reached, and from a missing key.
func isRefusal(err error) bool {
	var refusal apierrors.APIStatus
	return errors.As(err, &refusal) &&
		refusal.Status().Code != http.StatusServiceUnavailable && refusal.Status().Code != http.StatusGatewayTimeout
}

// Maintain brings back essential objects as they are deleted, and finishes what Start could not, until the
// context ends. Changes in the store wake it, so it has no timer while all is well.
func (e *Env) Maintain(ctx context.Context) {
	var triggers []Trigger
	for _, hook := range e.startHooks {
		triggers = append(triggers, hook.essential...)
	}
	known := e.systemNamespaces()
	e.Repeat(ctx, "Cannot restore a built-in object", func() (pause time.Duration, failures error) {
		current := e.systemNamespaces()
		pause = Never
		for _, hook := range e.startHooks {
			due := hook.pending || hook.namespaced && current != known
			if !due && len(hook.essential) > 0 && hook.anyMissing() {
				wait := hook.backOff.Wait()
				due = wait == 0
				if !due && (pause == Never || wait < pause) {
					pause = wait
				}
			}
			if due {
				err := hook.run(ctx)
				hook.pending, failures = err != nil, errors.Join(failures, err)
			}
		}
		known = current
		return pause, failures
	}, triggers...)
}

// systemNamespaces identifies the namespaces that hold built-in objects. A terminating one counts as none.
// Only a server without the NamespaceLifecycle plugin lets them be deleted.
func (e *Env) systemNamespaces() (uids [2]types.UID) {
	for i, name := range []string{metav1.NamespaceDefault, metav1.NamespaceSystem} {
		if namespace, found := Get[*corev1.Namespace](e.Cache, "", name); found && namespace.DeletionTimestamp == nil {
			uids[i] = namespace.UID
		}
	}
	return uids
}

// namespaceIsActive reports whether objects can be created in a namespace, which is "" for cluster-scoped ones.
func (e *Env) namespaceIsActive(name string) bool {
	if name == "" {
		return true
	}
	namespace, found := Get[*corev1.Namespace](e.Cache, "", name)
	return found && namespace.DeletionTimestamp == nil
}

// Ensure creates those of the objects that do not exist, with defaults and validation but no admission.
// It passes over those whose namespace is being deleted: Maintain comes back to them once that has returned.
func (s *Storage[T]) Ensure(ctx context.Context, objects ...T) error {
	var creates errgroup.Group // all at once, to share a commit
	for _, obj := range objects {
		if _, found := Get[T](s.Env.Cache, obj.GetNamespace(), obj.GetName()); found ||
			!s.Env.namespaceIsActive(obj.GetNamespace()) {
			continue
		}
		creates.Go(func() error {
			obj = clone(obj)
			s.Env.Scheme.Default(obj)
			OwnAs(cmp.Or(s.kind.Manager, ServerManager), obj, s.version)
			_, err := s.Create(request.WithNamespace(ctx, obj.GetNamespace()), obj, nil, &metav1.CreateOptions{})
			if err != nil && !apierrors.IsAlreadyExists(err) { // another replica may be starting too
				return fmt.Errorf("creating the %s %s: %w", kindName[T](), obj.GetName(), err)
			}
			return nil
		})
	}
	return creates.Wait()
}
