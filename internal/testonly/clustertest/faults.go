package clustertest

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/inprocess"
	"github.com/setpoint/setpoint/internal/app/cluster"
	"github.com/setpoint/setpoint/internal/engine/apiclient"
	"github.com/setpoint/setpoint/internal/testkit/faults"
)

// SendMutated acts as a mutating webhook: it changes the object of a create or an update, and sends that.
func SendMutated[T control.Object](r faults.Request, mutate func(T)) (*http.Response, error) {
	body, err := io.ReadAll(r.Raw.Body)
	if err != nil {
		return nil, err
	}
	obj, codec := newObject[T](), protobuf.NewSerializer(scheme.Scheme, scheme.Scheme)
	_, kind, err := codec.Decode(body, nil, obj)
	if err != nil {
		return nil, err
	}
	mutate(obj)
	obj.GetObjectKind().SetGroupVersionKind(*kind)
	var mutated bytes.Buffer
	if err := codec.Encode(obj, &mutated); err != nil {
		return nil, err
	}
	r.Raw.Body, r.Raw.ContentLength = io.NopCloser(&mutated), int64(mutated.Len())
	return r.Send()
}

// Intercept passes the requests of all controllers through f until stop is called.
func (c *Cluster) Intercept(f faults.Interceptor) (stop func()) { return c.faults.Add(f) }

// CountWrites counts the requests that controllers make from now on with a verb, for a resource.
func (c *Cluster) CountWrites(verb, resource string) (count func() int) {
	var n atomic.Int64
	c.Intercept(func(r faults.Request) (*http.Response, error) {
		if r.Is(verb, resource) {
			n.Add(1)
		}
		return r.Send()
	})
	return func() int { return int(n.Load()) }
}

// ForbidBadWrites fails the test if the server finds a controller's write invalid, or beyond its rights.
func (c *Cluster) ForbidBadWrites() {
	c.Intercept(func(r faults.Request) (*http.Response, error) {
		response, err := r.Send()
		if err != nil {
			return response, err
		}
		invalid := response.StatusCode == http.StatusBadRequest || response.StatusCode == http.StatusUnprocessableEntity
		if invalid || r.DeniedByRBAC(response) {
			c.t.Errorf("the server refused %s %s from %s: %q", r.Verb, r.Path, r.Controller, faults.Peek(response))
		}
		return response, err
	})
}

// Lag holds back the controllers' watch of a resource until release is called. Only the ClientGo feed can lag.
func (c *Cluster) Lag(resource string) (release func()) {
	c.t.Helper()
	if c.controlConfig.Local != nil {
		c.t.Fatal("the embedded feed cannot lag: use RunWith(t, ClientGo, …)")
	}
	return c.faults.Hold(resource)
}

func (c *Cluster) withFaults(config cluster.Control, feed Feed) cluster.Control {
	through := func(client *rest.Config, controller string) *rest.Config {
		client.Transport = c.faults.Before(client.Transport, controller)
		return client
	}
	writer := config.Writer
	fastPathOf := config.FastPath
	config.FastPath = func(component, manager string) apiclient.FastPath {
		fastPath := fastPathOf(component, manager)
		return func(ctx context.Context, w inprocess.TypedWrite) (runtime.Object, bool, error) {
			if feed == ClientGo || !c.faults.IsEmpty() { // it would bypass the faults
				return nil, false, nil
			}
			return fastPath(ctx, w)
		}
	}
	config.Reader = through(config.Reader, "")
	config.Writer = func(controller, component string) *rest.Config {
		return through(writer(controller, component), controller)
	}
	if feed == ClientGo {
		config.Local = nil
	}
	return config
}
