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

// namespaceQuotas has an entry for each namespace in which a request that costs quota is under way. Its mu guards open
// and the counts of requests. It is never held while waiting for a namespace's lock.
type namespaceQuotas struct {
	mu   sync.Mutex
	open map[string]*namespaceQuota
}

// A namespaceQuota serialises the quota checks of one namespace, and remembers the objects that have been admitted and
// may not be stored yet.
//
// Every admitted object is in reserved, or in the store, or never will be stored: a reservation is made under lock,
// and is dropped only after its request has ended. So a recount under lock misses nothing, and concurrent creates
// cannot exceed a quota together. The lock is held across the write of the quota's status, so it comes before all
// locks of the store. It covers one replica only. Between replicas, the conditional write of the status decides.
type namespaceQuota struct {
	requests int           // guarded by namespaceQuotas.mu
	lock     chan struct{} // a lock that can be held across a request, and waited for with a deadline
	reserved []reservation // guarded by lock
}

// A reservation lasts as long as its request. By then the object is stored, or never will be.
type reservation struct {
	request  context.Context
	resource schema.GroupResource
	object   runtime.Object
}

// acquire takes a namespace's lock for the request that ctx belongs to. The caller must release it.
func (l *namespaceQuotas) acquire(ctx context.Context, namespace string) (*namespaceQuota, error) {
	ns := l.retain(ctx, namespace)
	select {
	case ns.lock <- struct{}{}:
		return ns, nil
	case <-ctx.Done():
		return nil, apierrors.NewTimeoutError("the request ended while it waited for the quotas of namespace "+namespace, 0)
	}
}

// retain returns a namespace's entry, and keeps it until the request ends.
func (l *namespaceQuotas) retain(ctx context.Context, namespace string) *namespaceQuota {
	l.mu.Lock()
	defer l.mu.Unlock()
	ns := l.open[namespace]
	if ns == nil {
		ns = &namespaceQuota{lock: make(chan struct{}, 1)}
		l.open[namespace] = ns
	}
	ns.requests++
	context.AfterFunc(ctx, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		ns.requests--
		if ns.requests == 0 {
			delete(l.open, namespace)
		}
	})
	return ns
}

func (b *namespaceQuota) release() { <-b.lock }

func (b *namespaceQuota) reserve(ctx context.Context, r request) {
	b.reserved = append(b.reserved, reservation{ctx, r.resource(), r.GetObject().DeepCopyObject()})
}

// recount raises the usage in the quotas to what is stored and reserved, where their status says less.
func (b *namespaceQuota) recount(ctx context.Context, env *Env, r request, quotas []corev1.ResourceQuota) error {
	// Before the list, so that an object is never missing from both.
	b.reserved = slices.DeleteFunc(b.reserved, func(held reservation) bool { return held.request.Err() != nil })
	stored, err := storedObjects(ctx, env, r)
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
			if at := slices.IndexFunc(stored,
				func(obj runtime.Object) bool { return nameOf(obj) == nameOf(held.object) }); at >= 0 {
				extra = quotamath.SubtractWithNonNegativeResult(extra, cost(stored[at]))
			}
			used = quotamath.Add(used, extra)
		}
		q.Status.Used = quotamath.Max(q.Status.Used, used)
	}
	return nil
}

// storedObjects lists the objects of the request's resource and namespace.
func storedObjects(ctx context.Context, env *Env, r request) ([]runtime.Object, error) {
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
