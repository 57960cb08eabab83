package engine

import (
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/setpoint/setpoint/internal/base/backoff"
	"github.com/setpoint/setpoint/internal/engine/cache"
	"github.com/setpoint/setpoint/internal/engine/object"
)

const (
	firstRetry   = 5 * time.Millisecond
	slowestRetry = 1000 * time.Second
)

// A retryState says when a failed reconcile is repeated. The zero value follows a success.
type retryState struct {
	retries int
	due     time.Time
}

// fail returns the time of the next try. Only a retry that fails lengthens the wait, because a burst of changes brings
// many reconciles in an instant, and their failures must not add up to minutes.
func (b *retryState) fail(now time.Time) time.Time {
	if !now.Before(b.due) {
		b.due = now.Add(backoff.Delay(firstRetry, slowestRetry, b.retries))
		b.retries++
	}
	return b.due
}

// admissionInputs are the resources by which admission decides. A change to one of them may lift a refusal, so a
// refused write is tried again then, and not only at the end of a back-off that has grown long.
var admissionInputs = []object.Resource{
	admissionInput("", "limitranges", true),
	admissionInput("", "resourcequotas", true),
	admissionInput("", "serviceaccounts", true),
	admissionInput("admissionregistration.k8s.io", "mutatingadmissionpolicies", false),
	admissionInput("admissionregistration.k8s.io", "mutatingadmissionpolicybindings", false),
	admissionInput("admissionregistration.k8s.io", "mutatingwebhookconfigurations", false),
	admissionInput("admissionregistration.k8s.io", "validatingadmissionpolicies", false),
	admissionInput("admissionregistration.k8s.io", "validatingadmissionpolicybindings", false),
	admissionInput("admissionregistration.k8s.io", "validatingwebhookconfigurations", false),
	admissionInput("node.k8s.io", "runtimeclasses", false),
	admissionInput("scheduling.k8s.io", "priorityclasses", false),
}

// Namespaces are an input too: their labels choose the Pod Security level, and the webhooks that apply.
var namespaces = admissionInput("", "namespaces", false)

func admissionInput(group, resource string, namespaced bool) object.Resource {
	return object.Resource{
		GroupVersionResource: schema.GroupVersionResource{Group: group, Resource: resource}, Namespaced: namespaced,
	}
}

// retriesAfterAdmissionChange is where the back-off resumes once an input has changed. Admission may see the change
// later than this cache does, so the first try can still fail, and the next should follow soon.
const retriesAfterAdmissionChange = 5

// An admissionWatch wakes a task whose writes were refused, when an input of admission changes.
type admissionWatch struct {
	subscriber cache.Subscriber
	changed    atomic.Bool // set by a table, and cleared by the task's worker
}

func newAdmissionWatch(wake func(revision uint64)) *admissionWatch {
	w := &admissionWatch{}
	w.subscriber.Wake = func(revision uint64) {
		w.changed.Store(true)
		wake(revision)
	}
	return w
}

// stop ends the watch, if there is one.
func (w *admissionWatch) stop() {
	if w != nil {
		w.subscriber.Unsubscribe()
	}
}

// renew watches the inputs that bear on the failed writes, as far as some controller has them cached, and reports
// whether one has changed since the last call. It runs before the writes are repeated, so that no change falls between
// a refusal and the watch.
func (w *admissionWatch) renew(c *cache.Cache, failures []Failure) (changed bool) {
	w.subscriber.Unsubscribe()
	watched := map[string]bool{}
	for _, failure := range failures {
		namespace := failure.Target.Namespace
		if watched[namespace] {
			continue
		}
		watched[namespace] = true
		c.Table(namespaces, "").Get(object.Key{Name: namespace}, &w.subscriber, nil)
		for _, resource := range admissionInputs {
			within := cache.Topic{Index: cache.ByNamespace}
			if resource.Namespaced {
				within.Value = namespace
			}
			c.Table(resource, namespace).Find([]cache.Topic{within}, &w.subscriber, cache.Filter{})
		}
	}
	return w.changed.Swap(false)
}
