package deployment_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

const (
	revision = "deployment.kubernetes.io/revision"
	// A Pod turns ready five seconds after it starts, so rolloutTime is enough for five steps of a rollout.
	rolloutTime = 30 * time.Second
)

// A fixture is a cluster with one Deployment, "web". An image that starts with "bad" never turns ready.
type fixture struct {
	*clustertest.Cluster
	t *testing.T
}

var withNodes = clustertest.Options{Nodes: 1}

func run(t *testing.T, test func(f fixture)) {
	t.Helper()
	clustertest.Run(t, withNodes, func(t *testing.T, c *clustertest.Cluster) { test(fixture{c, t}) })
}

const selectorAndTemplate = `selector: {matchLabels: {app: web}}, template: {metadata: {labels: {app: web}},
	spec: {containers: [{name: web, image: v1, readinessProbe: {tcpSocket: {port: 80}, initialDelaySeconds: 5}}]}}`

// deploy creates the Deployment with image v1 and more fields of its spec, and lets it roll out.
func (f fixture) deploy(spec string) {
	f.Create(fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {%s, %s}}`, spec,
		selectorAndTemplate))
	f.Advance(rolloutTime)
}

func (f fixture) web() *appsv1.Deployment {
	return clustertest.Get[*appsv1.Deployment](f.Cluster, "web")
}

func (f fixture) edit(change func(*appsv1.Deployment)) {
	clustertest.Edit(f.Cluster, "web", change)
	f.Settle()
}

func (f fixture) setImage(image string) {
	f.edit(func(d *appsv1.Deployment) {
		pod := &d.Spec.Template.Spec
		pod.Containers[0].Image, pod.ReadinessGates = image, nil
		if strings.HasPrefix(image, "bad") {
			pod.ReadinessGates = []corev1.PodReadinessGate{{ConditionType: "example.com/never"}}
		}
	})
}

func (f fixture) rollOut(images ...string) {
	for _, image := range images {
		f.setImage(image)
		f.Advance(rolloutTime)
	}
}

func (f fixture) scale(replicas int32) {
	f.edit(func(d *appsv1.Deployment) { d.Spec.Replicas = &replicas })
}

func (f fixture) pause(paused bool) { f.edit(func(d *appsv1.Deployment) { d.Spec.Paused = paused }) }

func (f fixture) replicaSets() []*appsv1.ReplicaSet {
	return clustertest.List[*appsv1.ReplicaSet](f.Cluster, "app=web")
}

func imageOf(rs *appsv1.ReplicaSet) string { return rs.Spec.Template.Spec.Containers[0].Image }

func (f fixture) replicaSet(image string) *appsv1.ReplicaSet {
	f.t.Helper()
	for _, rs := range f.replicaSets() {
		if imageOf(rs) == image {
			return rs
		}
	}
	f.t.Fatalf("no ReplicaSet has the image %s", image)
	return nil
}

func expect[T comparable](f fixture, what string, got, want T) {
	f.t.Helper()
	if got != want {
		f.t.Fatalf("%s:\n got %v\nwant %v", what, got, want)
	}
}

// expectSets takes "revision:image=size" for each ReplicaSet.
func (f fixture) expectSets(want string) {
	f.t.Helper()
	var got []string
	for _, rs := range f.replicaSets() {
		got = append(got, fmt.Sprintf("%s:%s=%d", rs.Annotations[revision], imageOf(rs), *rs.Spec.Replicas))
	}
	slices.Sort(got)
	expect(f, "ReplicaSets", strings.Join(got, " "), want)
}

func conditionOf(d *appsv1.Deployment, kind appsv1.DeploymentConditionType) appsv1.DeploymentCondition {
	for _, c := range d.Status.Conditions {
		if c.Type == kind {
			return c
		}
	}
	return appsv1.DeploymentCondition{}
}

func (f fixture) expectProgress(want string) {
	f.t.Helper()
	c := conditionOf(f.web(), appsv1.DeploymentProgressing)
	expect(f, "Progressing", string(c.Status)+" "+c.Reason, want)
}

func (f fixture) expectComplete() {
	f.t.Helper()
	f.expectProgress("True NewReplicaSetAvailable")
	d := f.web()
	n, status := *d.Spec.Replicas, d.Status
	expect(f, "observed generation", status.ObservedGeneration, d.Generation)
	expect(f, "all, updated, ready, available and unavailable",
		[...]int32{
			status.Replicas, status.UpdatedReplicas, status.ReadyReplicas, status.AvailableReplicas,
			status.UnavailableReplicas,
		},
		[...]int32{n, n, n, n, 0})
	expect(f, "Available", conditionOf(d, appsv1.DeploymentAvailable).Reason, "MinimumReplicasAvailable")
	expect(f, "conditions", len(status.Conditions), 2)
}

// follow calls see for each event of a watch until the test ends.
func (f fixture) follow(w watch.Interface, err error, see func(watch.Event)) {
	if err != nil {
		f.t.Fatal(err)
	}
	done := make(chan struct{})
	f.t.Cleanup(func() { w.Stop(); <-done })
	go func() {
		defer close(done)
		for event := range w.ResultChan() {
			if event.Type != watch.Error {
				see(event)
			}
		}
	}()
}

// always checks the Pods after every change from now on.
func (f fixture) always(check func(pods map[string]*corev1.Pod)) {
	client := f.Client.CoreV1().Pods(metav1.NamespaceDefault)
	list, err := client.List(f.t.Context(), metav1.ListOptions{})
	if err != nil {
		f.t.Fatal(err)
	}
	pods := map[string]*corev1.Pod{}
	for _, pod := range list.Items {
		pods[pod.Name] = &pod
	}
	w, err := client.Watch(f.t.Context(), metav1.ListOptions{ResourceVersion: list.ResourceVersion})
	f.follow(w, err, func(event watch.Event) {
		pod := event.Object.(*corev1.Pod)
		pods[pod.Name] = pod
		if event.Type == watch.Deleted {
			delete(pods, pod.Name)
		}
		check(pods)
	})
}

func (f fixture) alwaysWithin(minAvailable, maxTotal int) {
	minReadySeconds := f.web().Spec.MinReadySeconds
	f.always(func(pods map[string]*corev1.Pod) {
		var total, available int
		for _, pod := range pods {
			if !podstate.Active(pod) {
				continue
			}
			total++
			if at, due := podstate.AvailableAt(pod, minReadySeconds); due && !at.After(time.Now()) {
				available++
			}
		}
		if total > maxTotal || available < minAvailable {
			f.t.Errorf("%d Pods exist and %d are available; the limits are %d and %d", total, available, maxTotal,
				minAvailable)
		}
	})
}
