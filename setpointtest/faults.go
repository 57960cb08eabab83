package setpointtest

import (
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/setpoint/setpoint/internal/testkit/faults"
)

// Requests selects which requests a fault applies to. Only the requests of operators, started by
// [Cluster.StartOperator] or package crtest, can match. A fault that has matched no request by the end of the test
// fails the test, because it has tested nothing.
type Requests struct {
	// Verb is an RBAC verb, such as "create" or "list". If it is empty, all writes match. Writes of Events and Leases
	// then match only if Resource names them.
	Verb string
	// Resource is a resource as RBAC names it, such as "deployments" or "deployments/status". If it is empty, all
	// resources match.
	Resource string
	// Name selects the requests for one object. A create request has no name, and so never matches one.
	Name string
	// Times limits the fault to the first so many matching requests. If it is 0, the fault lasts until it is ended.
	Times int
}

func (r Requests) match(request faults.Request) bool {
	named := r.Resource == request.FullResource()
	return (r.Verb == request.Verb || r.Verb == "" && (request.Writes() || named && request.Raw.Method != http.MethodGet)) &&
		(r.Resource == "" || named) && (r.Name == "" || r.Name == request.Name)
}

// Fail answers the selected requests with an internal server error. They do not reach the API server. The returned
// function ends the fault.
func (c *Cluster) Fail(requests Requests) (end func()) {
	return c.inject(requests, func(faults.Request) (*http.Response, error) {
		return faults.Refuse(apierrors.NewInternalError(errors.New("the test has failed this request")))
	})
}

// Conflict answers the selected requests with a conflict, as if another client had changed the object first. They do
// not reach the API server. The returned function ends the fault.
func (c *Cluster) Conflict(requests Requests) (end func()) {
	return c.inject(requests, func(r faults.Request) (*http.Response, error) {
		resource := schema.GroupResource{Group: r.APIGroup, Resource: r.Resource}
		return faults.Refuse(apierrors.NewConflict(resource, r.Name,
			errors.New("the test says that the object has been modified")))
	})
}

// LoseResponse lets the API server carry out the selected requests, and then gives the operator a network error in
// place of the response. The returned function ends the fault.
func (c *Cluster) LoseResponse(requests Requests) (end func()) {
	return c.inject(requests, func(r faults.Request) (*http.Response, error) {
		if response, err := r.Send(); err == nil {
			_ = response.Body.Close()
		}
		return nil, faults.ErrLost
	})
}

func (c *Cluster) inject(requests Requests, fault faults.Interceptor) (end func()) {
	var matched atomic.Int64
	c.atFinish = append(c.atFinish, func() {
		if matched.Load() == 0 && c.sweep.fault == nil {
			c.tracker.AddFailure(fmt.Sprintf("a fault has matched no request, so it has tested nothing: %+v", requests), false)
		}
	})
	return c.faults.Add(func(r faults.Request) (*http.Response, error) {
		if requests.match(r) {
			if n := matched.Add(1); requests.Times <= 0 || n <= int64(requests.Times) {
				return fault(r)
			}
		}
		return r.Send()
	})
}

// LagWatch holds back the events of the operators' watches of a resource, such as "pods", so that their caches go
// stale. The returned function delivers the held events and ends the fault.
func (c *Cluster) LagWatch(resource string) (end func()) {
	c.t.Helper()
	served, err := c.objects.resourceNamed(resource)
	c.must(err)
	return c.faults.Hold(served.Resource)
}
