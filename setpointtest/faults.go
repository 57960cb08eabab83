package setpointtest

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/internal/node/simulated"
	"github.com/setpoint/setpoint/internal/testkit/faults"
)

// Requests chooses among the requests of operators. A fault that meets none by the end of the test fails it.
type Requests struct {
	// Verb is RBAC's, such as "create" or "list". The default is all writes, other than of events and Leases.
	Verb string
	// Resource is RBAC's too, such as "deployments" or "apps/status". The default is all.
	Resource string
	// Name chooses one object. A create has no name.
	Name string
	// Times is how many requests the fault meets. The default is all, until it is ended.
	Times int
}

func (r Requests) include(request faults.Request) bool {
	named := r.Resource == request.FullResource()
	return (r.Verb == request.Verb || r.Verb == "" && (request.Writes() || named && request.Raw.Method != http.MethodGet)) &&
		(r.Resource == "" || named) && (r.Name == "" || r.Name == request.Name)
}

// Fail answers the requests with an internal error, and they do not reach the server.
func (c *Cluster) Fail(requests Requests) (end func()) {
	return c.inject(requests, func(faults.Request) (*http.Response, error) {
		return faults.Refuse(apierrors.NewInternalError(errors.New("the test has failed this request")))
	})
}

// Conflict answers the requests as if somebody else had changed the object first.
func (c *Cluster) Conflict(requests Requests) (end func()) {
	return c.inject(requests, func(r faults.Request) (*http.Response, error) {
		resource := schema.GroupResource{Group: r.APIGroup, Resource: r.Resource}
		return faults.Refuse(apierrors.NewConflict(resource, r.Name, errors.New("the test says that the object has been modified")))
	})
}

// LoseResponse lets the server carry the requests out, and gives the operator a network error.
func (c *Cluster) LoseResponse(requests Requests) (end func()) {
	return c.inject(requests, func(r faults.Request) (*http.Response, error) {
		if response, err := r.Send(); err == nil {
			_ = response.Body.Close()
		}
		return nil, faults.ErrLost
	})
}

func (c *Cluster) inject(requests Requests, fault faults.Interceptor) (end func()) {
	var met atomic.Int64
	c.atFinish = append(c.atFinish, func() {
		if met.Load() == 0 && c.sweep.fault == nil {
			c.ledger.Trouble(fmt.Sprintf("a fault has met no request, so it has tested nothing: %+v", requests), false)
		}
	})
	return c.faults.Add(func(r faults.Request) (*http.Response, error) {
		if requests.include(r) {
			if n := met.Add(1); requests.Times <= 0 || n <= int64(requests.Times) {
				return fault(r)
			}
		}
		return r.Send()
	})
}

// LagWatch holds back what the operators' watches of a resource show, such as "pods", so that their caches
// go stale. End lets them catch up.
func (c *Cluster) LagWatch(resource string) (end func()) {
	c.t.Helper()
	served, err := c.objects.resourceNamed(resource)
	c.must(err)
	return c.faults.Hold(served.Resource)
}

// SilenceNode cuts a node off, such as "node-2". It turns Unknown after 50 s, and loses its Pods five
// minutes later. End brings it back.
func (c *Cluster) SilenceNode(name string) (end func()) {
	c.t.Helper()
	c.Patch("node/"+name, fmt.Sprintf(`metadata: {annotations: {%q: "true"}}`, simulated.Silent))
	return func() { c.Patch("node/"+name, fmt.Sprintf(`metadata: {annotations: {%q: null}}`, simulated.Silent)) }
}

// CrashImage makes every container of an image exit with code 1 as soon as it runs, and so end in
// CrashLoopBackOff. After end, each recovers when its back-off is over.
func (c *Cluster) CrashImage(image string) (end func()) {
	c.t.Helper()
	return c.listImage(simulated.CrashingImages, image)
}

// FailPull keeps containers of an image from starting, with ImagePullBackOff. Those that run go on.
func (c *Cluster) FailPull(image string) (end func()) {
	c.t.Helper()
	return c.listImage(simulated.UnpullableImages, image)
}

func (c *Cluster) listImage(annotation, image string) (end func()) {
	c.t.Helper()
	if image == "" || strings.ContainsAny(image, ", ") {
		c.t.Fatalf("%q is not the name of an image", image)
	}
	edit := func(change func(images []string) []string) {
		c.annotateNodes(annotation, func(list string) string {
			return strings.Join(change(strings.FieldsFunc(list, func(r rune) bool { return r == ',' })), ",")
		})
	}
	edit(func(images []string) []string { return append(images, image) })
	return sync.OnceFunc(func() {
		edit(func(images []string) []string {
			return slices.DeleteFunc(images, func(other string) bool { return other == image })
		})
	})
}

func (c *Cluster) annotateNodes(annotation string, change func(string) string) {
	c.t.Helper()
	nodes := c.objects.client.Resource(corev1.SchemeGroupVersion.WithResource("nodes"))
	list, err := nodes.List(context.Background(), metav1.ListOptions{})
	c.must(err)
	for _, node := range list.Items {
		patch := fmt.Appendf(nil, `{"metadata": {"annotations": {%q: %q}}}`, annotation, change(node.GetAnnotations()[annotation]))
		_, err := nodes.Patch(context.Background(), node.GetName(), types.MergePatchType, patch, metav1.PatchOptions{})
		c.must(err)
	}
}
