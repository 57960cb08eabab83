package controllertest

import (
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/controllers/daemonset"
	"github.com/setpoint/setpoint/internal/controllers/statefulset"
	"github.com/setpoint/setpoint/internal/testkit/faults"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

// WorkloadFixture is a cluster with three nodes, for one StatefulSet or DaemonSet named "app".
type WorkloadFixture struct {
	*clustertest.Cluster
	T *testing.T

	// Reconciles and why record what the plans did, which no client can see.
	Reconciles atomic.Int64
	why        atomic.Pointer[string]
}

// RunWorkload runs test on a WorkloadFixture.
func RunWorkload(t *testing.T, feed clustertest.Feed, test func(f *WorkloadFixture)) {
	t.Helper()
	f := &WorkloadFixture{}
	opts := clustertest.Options{
		Nodes:       3,
		Controllers: []string{"scheduler", "serviceaccount", "nodelifecycle", "garbagecollector", "pvc-protection"},
		Extra:       []control.Runner{observed(f, statefulset.Controller), observed(f, daemonset.Controller)},
	}
	clustertest.RunWith(t, feed, opts, func(t *testing.T, c *clustertest.Cluster) {
		f.Cluster, f.T = c, t
		c.ForbidBadWrites()
		test(f)
	})
}

// observed wraps a controller so that the fixture counts its reconciles and sees its Why.
func observed[T control.Object](f *WorkloadFixture, c control.Controller[T]) control.Controller[T] {
	plan := c.Plan
	c.Name += "-observed"
	c.Plan = func(v control.View, obj T) control.Plan[T] {
		p := plan(v, obj)
		f.Reconciles.Add(1)
		f.why.Store(&p.Why)
		return p
	}
	return c
}

// AppManifest returns the StatefulSet or DaemonSet "app", with more fields of its spec in YAML flow style.
func AppManifest(kind, spec string) string {
	return `{apiVersion: apps/v1, kind: ` + kind + `, metadata: {name: app}, spec: {selector: {matchLabels: {app: app}},
		template: {metadata: {labels: {app: app}}, spec: {containers: [{name: main, image: v1}]}}, ` + spec + `}}`
}

// Start creates the workload from AppManifest, and waits until the cluster has settled.
func (f *WorkloadFixture) Start(kind, spec string) {
	f.Create(AppManifest(kind, spec))
	f.Settle()
}

// EditStatefulSet changes the StatefulSet, and waits until the cluster has settled.
func (f *WorkloadFixture) EditStatefulSet(edit func(*appsv1.StatefulSetSpec)) {
	clustertest.Edit(f, "app", func(set *appsv1.StatefulSet) { edit(&set.Spec) })
	f.Settle()
}

// EditDaemonSet changes the DaemonSet, and waits until the cluster has settled.
func (f *WorkloadFixture) EditDaemonSet(edit func(*appsv1.DaemonSetSpec)) {
	clustertest.Edit(f, "app", func(ds *appsv1.DaemonSet) { edit(&ds.Spec) })
	f.Settle()
}

// SetImage changes the image of either kind. Pods of the image "bad" never get ready.
func (f *WorkloadFixture) SetImage(image string) {
	edit := func(template *corev1.PodTemplateSpec) {
		template.Spec.Containers[0].Image, template.Annotations = image, nil
		if image == "bad" {
			template.Annotations = map[string]string{"simulate.setpoint.dev/ready": "false"}
		}
	}
	if _, found := clustertest.Find[*appsv1.StatefulSet](f, "app"); found {
		f.EditStatefulSet(func(spec *appsv1.StatefulSetSpec) { edit(&spec.Template) })
	} else {
		f.EditDaemonSet(func(spec *appsv1.DaemonSetSpec) { edit(&spec.Template) })
	}
}

// Pods returns the workload's Pods, in the order of their ordinals, or else of their nodes and images.
func (f *WorkloadFixture) Pods() []*corev1.Pod {
	pods := clustertest.List[*corev1.Pod](f, "app=app")
	place := func(pod *corev1.Pod) string {
		return pod.Spec.Hostname + pod.Spec.NodeName + pod.Spec.Containers[0].Image
	}
	slices.SortFunc(pods, func(a, b *corev1.Pod) int { return strings.Compare(place(a), place(b)) })
	return pods
}

// WantPods takes images, as in "v1 v2? v1†": the second is not ready, and the third is terminating.
func (f *WorkloadFixture) WantPods(want string) {
	f.T.Helper()
	var got []string
	for _, pod := range f.Pods() {
		switch image := pod.Spec.Containers[0].Image; {
		case pod.DeletionTimestamp != nil:
			got = append(got, image+"†")
		case !podstate.Ready(pod):
			got = append(got, image+"?")
		default:
			got = append(got, image)
		}
	}
	f.Want("Pods", strings.Join(got, " "), want)
}

// Want ends the test unless two strings are equal.
func (f *WorkloadFixture) Want(what, got, want string) {
	f.T.Helper()
	if got != want {
		f.T.Fatalf("%s: got %q, want %q", what, got, want)
	}
}

// WantWhy checks the Why of the latest reconcile.
func (f *WorkloadFixture) WantWhy(want string) {
	f.T.Helper()
	f.Want("why", *f.why.Load(), want)
}

// Simulate sets one of the annotations that tell a simulated node how a Pod behaves.
func (f *WorkloadFixture) Simulate(pod *corev1.Pod, behaviour, value string) {
	clustertest.Edit(f, pod.Name, func(pod *corev1.Pod) {
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, "simulate.setpoint.dev/"+behaviour, value)
	})
	f.Settle()
}

// Refuse makes the controllers' requests with a verb and a resource fail, until allow is called.
func (f *WorkloadFixture) Refuse(verb, resource string) (allow func()) {
	return f.Intercept(func(request faults.Request) (*http.Response, error) {
		if request.Is(verb, resource) {
			return faults.Refuse(apierrors.NewInternalError(errors.New("the webhook is down")))
		}
		return request.Send()
	})
}

// AdvanceTo goes to a time since the start of the test.
func (f *WorkloadFixture) AdvanceTo(d time.Duration) {
	f.Advance(time.Until(time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC).Add(d)))
}
