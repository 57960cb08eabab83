package admission

import (
	"context"
	"reflect"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	quotamath "k8s.io/apiserver/pkg/quota/v1"

	"github.com/setpoint/setpoint/internal/api/quota"
)

// ledgers has a ledger for each namespace in which a request that costs quota is under way.
type ledgers struct {
	mu   sync.Mutex
	open map[string]*ledger
}

// A ledger remembers the objects that quota has admitted and that may not be stored yet.
type ledger struct {
	requests int           // guarded by ledgers.mu
	turn     chan struct{} // a lock that can be held across a request, and waited for with a deadline
	reserved []reservation // guarded by turn
}

// A reservation lasts as long as its request. By then the object is stored, or never will be.
type reservation struct {
	request  context.Context
	resource schema.GroupResource
	object   runtime.Object
}

// take waits for the turn of the request that ctx belongs to.
func (l *ledgers) take(ctx context.Context, namespace string) (*ledger, error) {
	book := l.keepOpen(ctx, namespace)
	select {
	case book.turn <- struct{}{}:
		return book, nil
	case <-ctx.Done():
		return nil, apierrors.NewTimeoutError("the request ended while it waited for the quotas of namespace "+namespace, 0)
	}
}

func (l *ledgers) keepOpen(ctx context.Context, namespace string) *ledger {
	l.mu.Lock()
	defer l.mu.Unlock()
	book := l.open[namespace]
	if book == nil {
		book = &ledger{turn: make(chan struct{}, 1)}
		l.open[namespace] = book
	}
	book.requests++
	context.AfterFunc(ctx, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if book.requests--; book.requests == 0 {
			delete(l.open, namespace)
		}
	})
	return book
}

func (b *ledger) release() { <-b.turn }

func (b *ledger) reserve(ctx context.Context, r request) {
	b.reserved = append(b.reserved, reservation{ctx, r.resource(), r.GetObject().DeepCopyObject()})
}

// recount raises the usage in the quotas to what is stored and reserved, where their status says less.
func (b *ledger) recount(ctx context.Context, env *Env, r request, quotas []corev1.ResourceQuota) error {
	// Before the list, so that an object is never missing from both.
	b.reserved = slices.DeleteFunc(b.reserved, func(held reservation) bool { return held.request.Err() != nil })
	stored, err := siblings(ctx, env, r)
	if err != nil {
		return err
	}
	for i := range quotas {
		q := &quotas[i]
		cost := func(objects ...runtime.Object) corev1.ResourceList {
			return quota.Used(q, quotamath.ResourceNames(q.Status.Used), r.resource(), objects, reached)
		}
		used := cost(stored...)
		for _, held := range b.reserved {
			// Of two writes to one name, only one will count.
			if held.resource != r.resource() || nameOf(held.object) == nameOf(r.GetObject()) {
				continue
			}
			extra := cost(held.object)
			if at := slices.IndexFunc(stored, func(obj runtime.Object) bool { return nameOf(obj) == nameOf(held.object) }); at >= 0 {
				extra = quotamath.SubtractWithNonNegativeResult(extra, cost(stored[at]))
			}
			used = quotamath.Add(used, extra)
		}
		q.Status.Used = quotamath.Max(q.Status.Used, used)
	}
	return nil
}

// siblings lists the objects of the request's resource and namespace.
func siblings(ctx context.Context, env *Env, r request) ([]runtime.Object, error) {
	if _, custom := r.GetObject().(runtime.Unstructured); !custom {
		return env.Cache.List(reflect.TypeOf(r.GetObject()), r.GetNamespace()), nil
	}
	list, err := env.Dynamic.Resource(r.GetResource()).Namespace(r.GetNamespace()).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	return meta.ExtractList(list)
}

func nameOf(obj runtime.Object) string { return obj.(metav1.Object).GetName() }
