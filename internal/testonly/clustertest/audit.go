package clustertest

import (
	"reflect"
	"sync"
	"testing"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/diff"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/inprocess"
	"github.com/setpoint/setpoint/internal/app/cluster"
)

// auditInputs fails a test in which anyone changes an object that the embedded feed gave to the controllers.
func auditInputs(t *testing.T, config cluster.Control) cluster.Control {
	feed, a := config.Local, &audit{copies: map[runtime.Object]runtime.Object{}}
	config.Local = func(resource schema.GroupResource, into inprocess.Subscriber) (func(), bool) {
		return feed(resource, auditedSubscriber{into, a})
	}
	t.Cleanup(func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		for shared, original := range a.copies {
			if !reflect.DeepEqual(shared, original) {
				t.Errorf("the cached %T %s was changed:\n%s", original, keyOf(original.(control.Object)),
					diff.Diff(original, shared))
			}
		}
	})
	return config
}

type audit struct {
	mu     sync.Mutex
	copies map[runtime.Object]runtime.Object
}

func (a *audit) note(objects ...runtime.Object) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, obj := range objects {
		if a.copies[obj] == nil {
			a.copies[obj] = obj.DeepCopyObject()
		}
	}
}

type auditedSubscriber struct {
	inprocess.Subscriber
	audit *audit
}

func (s auditedSubscriber) Reset(objects []runtime.Object, revision uint64) {
	s.audit.note(objects...)
	s.Subscriber.Reset(objects, revision)
}

func (s auditedSubscriber) Put(obj runtime.Object, revision uint64) {
	s.audit.note(obj)
	s.Subscriber.Put(obj, revision)
}
