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
	// A Pod turns ready five seconds after it starts, so ample is enough for five steps of a rollout.
	ample = 30 * time.Second
)

// A scenario is a cluster with one Deployment, "web". An image that starts with "bad" never turns ready.
type scenario struct {
	*clustertest.Cluster
	t *testing.T
}

var withNodes = clustertest.Options{Nodes: 1}

func run(t *testing.T, test func(s scenario)) {
	t.Helper()
	clustertest.Run(t, withNodes, func(t *testing.T, c *clustertest.Cluster) { test(scenario{c, t}) })
}

const selectorAndTemplate = `selector: {matchLabels: {app: web}}, template: {metadata: {labels: {app: web}},
	spec: {containers: [{name: web, image: v1, readinessProbe: {tcpSocket: {port: 80}, initialDelaySeconds: 5}}]}}`

// deploy creates the Deployment with image v1 and more fields of its spec, and lets it roll out.
func (s scenario) deploy(spec string) {
	s.Create(fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {%s, %s}}`, spec, selectorAndTemplate))
	s.Advance(ample)
}

func (s scenario) web() *appsv1.Deployment {
	return clustertest.Get[*appsv1.Deployment](s.Cluster, "web")
}

func (s scenario) edit(change func(*appsv1.Deployment)) {
	clustertest.Edit(s.Cluster, "web", change)
	s.Settle()
}

func (s scenario) setImage(image string) {
	s.edit(func(d *appsv1.Deployment) {
		pod := &d.Spec.Template.Spec
		pod.Containers[0].Image, pod.ReadinessGates = image, nil
		if strings.HasPrefix(image, "bad") {
			pod.ReadinessGates = []corev1.PodReadinessGate{{ConditionType: "example.com/never"}}
		}
	})
}

func (s scenario) rollOut(images ...string) {
	for _, image := range images {
		s.setImage(image)
		s.Advance(ample)
	}
}

func (s scenario) scale(replicas int32) {
	s.edit(func(d *appsv1.Deployment) { d.Spec.Replicas = &replicas })
}

func (s scenario) pause(paused bool) { s.edit(func(d *appsv1.Deployment) { d.Spec.Paused = paused }) }

func (s scenario) replicaSets() []*appsv1.ReplicaSet {
	return clustertest.List[*appsv1.ReplicaSet](s.Cluster, "app=web")
}

func imageOf(rs *appsv1.ReplicaSet) string { return rs.Spec.Template.Spec.Containers[0].Image }

func (s scenario) replicaSet(image string) *appsv1.ReplicaSet {
	s.t.Helper()
	for _, rs := range s.replicaSets() {
		if imageOf(rs) == image {
			return rs
		}
	}
	s.t.Fatalf("no ReplicaSet has the image %s", image)
	return nil
}

func expect[T comparable](s scenario, what string, got, want T) {
	s.t.Helper()
	if got != want {
		s.t.Fatalf("%s:\n got %v\nwant %v", what, got, want)
	}
}

// expectSets takes "revision:image=size" for each ReplicaSet.
func (s scenario) expectSets(want string) {
	s.t.Helper()
	var got []string
	for _, rs := range s.replicaSets() {
		got = append(got, fmt.Sprintf("%s:%s=%d", rs.Annotations[revision], imageOf(rs), *rs.Spec.Replicas))
	}
	slices.Sort(got)
	expect(s, "ReplicaSets", strings.Join(got, " "), want)
}

func conditionOf(d *appsv1.Deployment, kind appsv1.DeploymentConditionType) appsv1.DeploymentCondition {
	for _, c := range d.Status.Conditions {
		if c.Type == kind {
			return c
		}
	}
	return appsv1.DeploymentCondition{}
}

func (s scenario) expectProgress(want string) {
	s.t.Helper()
	c := conditionOf(s.web(), appsv1.DeploymentProgressing)
	expect(s, "Progressing", string(c.Status)+" "+c.Reason, want)
}

func (s scenario) expectComplete() {
	s.t.Helper()
	s.expectProgress("True NewReplicaSetAvailable")
	d := s.web()
	n, status := *d.Spec.Replicas, d.Status
	expect(s, "observed generation", status.ObservedGeneration, d.Generation)
	expect(s, "all, updated, ready, available and unavailable",
		[...]int32{status.Replicas, status.UpdatedReplicas, status.ReadyReplicas, status.AvailableReplicas, status.UnavailableReplicas},
		[...]int32{n, n, n, n, 0})
	expect(s, "Available", conditionOf(d, appsv1.DeploymentAvailable).Reason, "MinimumReplicasAvailable")
	expect(s, "conditions", len(status.Conditions), 2)
}

// follow calls see for each event of a watch until the test ends.
func (s scenario) follow(w watch.Interface, err error, see func(watch.Event)) {
	if err != nil {
		s.t.Fatal(err)
	}
	done := make(chan struct{})
	s.t.Cleanup(func() { w.Stop(); <-done })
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
func (s scenario) always(check func(pods map[string]*corev1.Pod)) {
	client := s.Client.CoreV1().Pods(metav1.NamespaceDefault)
	list, err := client.List(s.t.Context(), metav1.ListOptions{})
	if err != nil {
		s.t.Fatal(err)
	}
	pods := map[string]*corev1.Pod{}
	for _, pod := range list.Items {
		pods[pod.Name] = &pod
	}
	w, err := client.Watch(s.t.Context(), metav1.ListOptions{ResourceVersion: list.ResourceVersion})
	s.follow(w, err, func(event watch.Event) {
		pod := event.Object.(*corev1.Pod)
		pods[pod.Name] = pod
		if event.Type == watch.Deleted {
			delete(pods, pod.Name)
		}
		check(pods)
	})
}

func (s scenario) alwaysWithin(minAvailable, maxTotal int) {
	minReadySeconds := s.web().Spec.MinReadySeconds
	s.always(func(pods map[string]*corev1.Pod) {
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
			s.t.Errorf("%d Pods exist and %d are available; the limits are %d and %d", total, available, maxTotal, minAvailable)
		}
	})
}
