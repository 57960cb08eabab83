package namespace_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/testkit/faults"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
	"github.com/setpoint/setpoint/internal/testonly/controllertest"
)

var options = clustertest.Options{Controllers: []string{"namespace", "serviceaccount"}}

const (
	demo      = `{apiVersion: v1, kind: Namespace, metadata: {name: demo}}`
	lease     = `{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {namespace: demo, name: lock}}`
	heldLease = `{apiVersion: coordination.k8s.io/v1, kind: Lease,
		metadata: {namespace: demo, name: lock, finalizers: [example.com/hold]}}`
	pod = `{apiVersion: v1, kind: Pod, metadata: {namespace: demo, name: web},
		spec: {nodeName: far, containers: [{name: web, image: nginx}]}}`
)

// create makes the namespace and its contents, and returns the namespace.
func create(c *clustertest.Cluster, contents ...string) control.Object {
	ns := c.Create(demo)
	for _, manifest := range contents {
		c.Create(manifest)
	}
	c.Settle()
	return ns
}

func remove(c *clustertest.Cluster, obj control.Object) {
	c.Delete(obj)
	c.Settle()
}

func wantCondition(t *testing.T, c *clustertest.Cluster, reason, mention string) {
	t.Helper()
	conditions := clustertest.Get[*corev1.Namespace](c, "demo").Status.Conditions
	if !slices.ContainsFunc(conditions, func(c corev1.NamespaceCondition) bool {
		return c.Status == corev1.ConditionTrue && c.Reason == reason && strings.Contains(c.Message, mention)
	}) {
		t.Fatalf("no condition %s mentions %q: %+v", reason, mention, conditions)
	}
}

func TestOnlyItsOwnContentsGo(t *testing.T) {
	clustertest.Run(t, options, func(t *testing.T, c *clustertest.Cluster) {
		c.Create(strings.Replace(lease, "demo", "default", 1))
		remove(c, create(c, lease))
		controllertest.WantExists[*corev1.Namespace](t, c, "demo", false)
		controllertest.WantExists[*coordinationv1.Lease](t, c, "demo/lock", false)
		controllertest.WantExists[*corev1.ServiceAccount](t, c, "demo/default", false)
		controllertest.WantExists[*coordinationv1.Lease](t, c, "default/lock", true)
	})
}

func TestPodsGoFirstAndGracefully(t *testing.T) {
	clustertest.Run(t, options, func(t *testing.T, c *clustertest.Cluster) {
		remove(c, create(c, pod, lease)) // the Pod is made in the same instant as its namespace
		web := clustertest.Get[*corev1.Pod](c, "demo/web")
		if grace := web.DeletionGracePeriodSeconds; grace == nil || *grace != 30 {
			t.Errorf("the Pod is not terminating with its own grace period: %+v", web.ObjectMeta)
		}
		wantCondition(t, c, "SomeResourcesRemain", "pods. has 1 resource instances")
		controllertest.WantExists[*coordinationv1.Lease](t, c, "demo/lock", true)

		c.Delete(web, *metav1.NewDeleteOptions(0))
		c.Settle()
		controllertest.WantExists[*corev1.Namespace](t, c, "demo", false)
	})
}

func TestConditionsReportFinalizers(t *testing.T) {
	clustertest.Run(t, options, func(t *testing.T, c *clustertest.Cluster) {
		remove(c, create(c, heldLease))
		var got []string
		for _, condition := range clustertest.Get[*corev1.Namespace](c, "demo").Status.Conditions {
			got = append(got, fmt.Sprint(condition.Type, " ", condition.Status, " ", condition.Reason))
		}
		want := []string{
			"NamespaceDeletionDiscoveryFailure False ResourcesDiscovered",
			"NamespaceDeletionGroupVersionParsingFailure False ParsedGroupVersions",
			"NamespaceDeletionContentFailure False ContentDeleted",
			"NamespaceContentRemaining True SomeResourcesRemain",
			"NamespaceFinalizersRemaining True SomeFinalizersRemain",
		}
		if !slices.Equal(got, want) {
			t.Errorf("conditions are %q, want %q", got, want)
		}
		wantCondition(t, c, "SomeFinalizersRemain", "example.com/hold in 1 resource instances")

		c.StopControllers()
		clustertest.Edit(c, "demo/lock", func(l *coordinationv1.Lease) { l.Finalizers = nil })
		c.StartControllers()
		c.Settle()
		controllertest.WantExists[*corev1.Namespace](t, c, "demo", false)
	})
}

func TestForeignFinalizersStay(t *testing.T) {
	clustertest.Run(t, options, func(t *testing.T, c *clustertest.Cluster) {
		ns := c.Create(`{apiVersion: v1, kind: Namespace, metadata: {name: demo}, spec: {finalizers: [example.com/audit]}}`)
		c.Create(lease)
		remove(c, ns)
		left := clustertest.Get[*corev1.Namespace](c, "demo")
		if !slices.Equal(left.Spec.Finalizers, []corev1.FinalizerName{"example.com/audit"}) {
			t.Errorf("finalizers are %v", left.Spec.Finalizers)
		}
		for _, condition := range left.Status.Conditions {
			if condition.Status != corev1.ConditionFalse {
				t.Errorf("an empty namespace has %+v", condition)
			}
		}
	})
}

func TestNothingCreatedMeanwhileOutlivesIt(t *testing.T) {
	clustertest.Run(t, options, func(t *testing.T, c *clustertest.Cluster) {
		ns := create(c)
		started, refused := make(chan struct{}), make(chan error)
		go func() {
			for i := 0; ; i++ {
				next := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("lock-", i)}}
				_, err := c.Client.CoordinationV1().Leases("demo").Create(t.Context(), next, metav1.CreateOptions{})
				if i == 0 {
					close(started)
				}
				if err != nil {
					refused <- err
					return
				}
			}
		}()
		<-started
		c.Delete(ns)
		if err := <-refused; !apierrors.IsForbidden(err) && !apierrors.IsNotFound(err) {
			t.Errorf("creating ended with %v", err)
		}
		c.Settle()
		controllertest.WantExists[*corev1.Namespace](t, c, "demo", false)
		if left := clustertest.List[*coordinationv1.Lease](c, ""); len(left) > 0 {
			t.Errorf("%d Leases outlive their namespace", len(left))
		}
	})
}

func TestWaitsForWhatTheCacheHasNotSeen(t *testing.T) {
	clustertest.RunWith(t, clustertest.ClientGo, options, func(t *testing.T, c *clustertest.Cluster) {
		release := c.Lag("leases")
		remove(c, create(c, lease))
		c.Advance(10 * time.Minute)
		controllertest.WantExists[*corev1.Namespace](t, c, "demo", true)

		release()
		c.Settle()
		controllertest.WantExists[*corev1.Namespace](t, c, "demo", false)
		controllertest.WantExists[*coordinationv1.Lease](t, c, "demo/lock", false)
	})
}

func TestSparesANewNamespaceOfTheSameName(t *testing.T) {
	clustertest.RunWith(t, clustertest.ClientGo, options, func(t *testing.T, c *clustertest.Cluster) {
		remove(c, create(c, heldLease))
		c.Lag("namespaces")
		clustertest.Edit(c, "demo/lock", func(l *coordinationv1.Lease) { l.Finalizers = nil })
		c.Settle()
		create(c, lease)
		c.Advance(time.Minute)
		controllertest.WantExists[*coordinationv1.Lease](t, c, "demo/lock", true)
	})
}

func TestARefusedDeleteIsNamedAndRetried(t *testing.T) {
	clustertest.Run(t, options, func(t *testing.T, c *clustertest.Cluster) {
		allow := c.Intercept(func(r faults.Request) (*http.Response, error) {
			if r.Is("delete", "leases") {
				return faults.Refuse(apierrors.NewForbidden(coordinationv1.Resource("leases"), r.Name,
					errors.New("a webhook objects")))
			}
			return r.Send()
		})
		remove(c, create(c, lease))
		wantCondition(t, c, "ContentDeletionFailed", "a webhook objects")
		controllertest.WantExists[*corev1.ServiceAccount](t, c, "demo/default", false)

		allow()
		c.Advance(time.Second)
		controllertest.WantExists[*corev1.Namespace](t, c, "demo", false)
	})
}

func TestAnUnlistableKindIsNamed(t *testing.T) {
	clustertest.RunWith(t, clustertest.ClientGo, options, func(t *testing.T, c *clustertest.Cluster) {
		ns := create(c, lease)
		c.StopControllers()
		repair := c.Intercept(func(r faults.Request) (*http.Response, error) {
			if r.Resource == "leases" {
				return faults.Refuse(apierrors.NewServiceUnavailable("conversion is down"))
			}
			return r.Send()
		})
		c.StartControllers()
		remove(c, ns)
		wantCondition(t, c, "ContentDeletionFailed", "leases.coordination.k8s.io")
		controllertest.WantExists[*corev1.ServiceAccount](t, c, "demo/default", false)

		repair()
		c.Advance(time.Minute)
		controllertest.WantExists[*corev1.Namespace](t, c, "demo", false)
	})
}

// withStaleGroup adds a group to discovery in the way that an APIService which is down appears there.
func withStaleGroup(r faults.Request) (*http.Response, error) {
	response, err := r.Send()
	if err != nil || r.Path != "/apis" {
		return response, err
	}
	var groups apidiscoveryv2.APIGroupDiscoveryList
	if err := errors.Join(json.NewDecoder(response.Body).Decode(&groups), response.Body.Close()); err != nil {
		return nil, err
	}
	groups.Items = append(groups.Items, apidiscoveryv2.APIGroupDiscovery{
		ObjectMeta: metav1.ObjectMeta{Name: "metrics.example.com"},
		Versions:   []apidiscoveryv2.APIVersionDiscovery{{Version: "v1", Freshness: apidiscoveryv2.DiscoveryFreshnessStale}},
	})
	body, err := json.Marshal(groups)
	response.Body, response.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	return response, err
}

func TestAnUndiscoverableGroupIsNamedAndAwaited(t *testing.T) {
	clustertest.Run(t, options, func(t *testing.T, c *clustertest.Cluster) {
		ns := create(c, lease)
		c.Advance(10 * time.Minute) // by now discovery is seldom asked
		repair := c.Intercept(withStaleGroup)
		remove(c, ns)
		c.Advance(time.Minute)
		wantCondition(t, c, "DiscoveryFailed", "metrics.example.com/v1")
		controllertest.WantExists[*coordinationv1.Lease](t, c, "demo/lock", false)

		repair()
		c.Advance(10 * time.Second)
		controllertest.WantExists[*corev1.Namespace](t, c, "demo", false)
	})
}

func TestAnAPIServiceThatIsDownIsAwaitedUntilItIsRemoved(t *testing.T) {
	clustertest.Run(t, options, func(t *testing.T, c *clustertest.Cluster) {
		ns := create(c, lease)
		down := c.Create(`{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1.metrics.example.com},
			spec: {group: metrics.example.com, version: v1, groupPriorityMinimum: 1, versionPriority: 1,
			service: {namespace: default, name: absent}}}`)
		c.Settle()
		remove(c, ns)
		c.Advance(10 * time.Minute)
		wantCondition(t, c, "DiscoveryFailed", "metrics.example.com/v1")
		controllertest.WantExists[*coordinationv1.Lease](t, c, "demo/lock", false)

		c.Delete(down)
		c.Advance(10 * time.Second)
		controllertest.WantExists[*corev1.Namespace](t, c, "demo", false)
	})
}
