package control

import (
	"sync/atomic"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// gates are the kinds by which admission refuses a write. A change to one of them may lift a refusal,
// so the write is tried again then, and not only at the end of a back-off that has grown long.
var gates = []Resource{
	gate("", "limitranges", true),
	gate("", "resourcequotas", true),
	gate("", "serviceaccounts", true),
	gate("admissionregistration.k8s.io", "mutatingadmissionpolicies", false),
	gate("admissionregistration.k8s.io", "mutatingadmissionpolicybindings", false),
	gate("admissionregistration.k8s.io", "mutatingwebhookconfigurations", false),
	gate("admissionregistration.k8s.io", "validatingadmissionpolicies", false),
	gate("admissionregistration.k8s.io", "validatingadmissionpolicybindings", false),
	gate("admissionregistration.k8s.io", "validatingwebhookconfigurations", false),
	gate("node.k8s.io", "runtimeclasses", false),
	gate("scheduling.k8s.io", "priorityclasses", false),
}

// namespaces is a gate too: its labels choose the Pod Security level, and the webhooks that apply.
var namespaces = gate("", "namespaces", false)

func gate(group, resource string, namespaced bool) Resource {
	return Resource{GroupVersionResource: schema.GroupVersionResource{Group: group, Resource: resource}, Namespaced: namespaced}
}

// retriesAfterGate is where the back-off resumes once a gate has changed. Admission may hear of the
// change later than we do, so the first try can still fail, and the next should follow soon.
const retriesAfterGate = 5

// A gateWatch wakes a task whose writes were refused.
type gateWatch struct {
	reader  reader
	changed atomic.Bool
}

func newGateWatch(wake func(revision uint64)) *gateWatch {
	g := &gateWatch{}
	g.reader.wake = func(revision uint64) { g.changed.Store(true); wake(revision) }
	return g
}

// forget ends the watch, if there is one.
func (g *gateWatch) forget() {
	if g != nil {
		g.reader.forget()
	}
}

// renew watches the gates of the failed writes, as far as some controller has them cached, and reports
// whether one has changed since the last call. It runs before the writes are repeated, so that no change
// falls between a refusal and the watch.
func (g *gateWatch) renew(c *cache, failures []Failure) (changed bool) {
	g.reader.forget()
	watched := map[string]bool{}
	for _, failure := range failures {
		namespace := failure.Target.Namespace
		if watched[namespace] {
			continue
		}
		watched[namespace] = true
		c.table(namespaces).get(objectKey{name: namespace}, &g.reader, nil)
		for _, resource := range gates {
			within := topic{index: byNamespace}
			if resource.Namespaced {
				within.value = namespace
			}
			c.table(resource).find([]topic{within}, &g.reader, interest{})
		}
	}
	return g.changed.Swap(false)
}
