package resources_test

import (
	"testing"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	applyv1 "k8s.io/client-go/applyconfigurations/autoscaling/v1"
	applyv2 "k8s.io/client-go/applyconfigurations/autoscaling/v2"
	applyevents "k8s.io/client-go/applyconfigurations/events/v1"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

func TestAutoscalerInTwoVersions(t *testing.T) {
	run(t, func(t *testing.T, c *clustertest.Cluster) {
		ctx := t.Context()
		v1, v2 := c.Client.AutoscalingV1().HorizontalPodAutoscalers("default"), c.Client.AutoscalingV2().HorizontalPodAutoscalers("default")
		watcher, err := v1.Watch(ctx, metav1.ListOptions{})
		if err != nil {
			t.Fatal(err)
		}
		defer watcher.Stop()
		c.Create(`{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: web}, spec: {
			scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}, maxReplicas: 5, behavior: {scaleDown: {selectPolicy: Min}}, metrics: [
			{type: Object, object: {describedObject: {kind: Service, name: s}, metric: {name: m}, target: {type: AverageValue, averageValue: 2}}},
			{type: External, external: {metric: {name: m}, target: {type: Value, value: 3}}},
			{type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 60}}}]}}`)
		want := clustertest.Get[*autoscalingv2.HorizontalPodAutoscaler](c, "web").Spec

		seen := (<-watcher.ResultChan()).Object.(*autoscalingv1.HorizontalPodAutoscaler)
		seen.Spec.MaxReplicas, want.MaxReplicas = 6, 6
		if _, err := v1.Update(ctx, seen, metav1.UpdateOptions{}); err != nil {
			t.Fatal(err)
		}
		if got := clustertest.Get[*autoscalingv2.HorizontalPodAutoscaler](c,
			"web"); !equality.Semantic.DeepEqual(got.Spec, want) || len(got.Annotations) > 0 {
			t.Errorf("after an update in v1:\n%v, want\n%v", got, want)
		}
		if list, err := v1.List(ctx, metav1.ListOptions{}); err != nil || *list.Items[0].Spec.TargetCPUUtilizationPercentage != 60 {
			t.Errorf("listed %v (%v)", list, err)
		}

		inV1 := applyv1.HorizontalPodAutoscaler("web", "default").WithSpec(applyv1.HorizontalPodAutoscalerSpec().WithMaxReplicas(7))
		if _, err := v1.Apply(ctx, inV1, metav1.ApplyOptions{FieldManager: "old", Force: true}); err != nil {
			t.Fatal(err)
		}
		inV2 := applyv2.HorizontalPodAutoscaler("web", "default").WithSpec(applyv2.HorizontalPodAutoscalerSpec().WithMaxReplicas(8))
		if _, err := v2.Apply(ctx, inV2, metav1.ApplyOptions{FieldManager: "new"}); !apierrors.IsConflict(err) {
			t.Errorf("applying in v2 what a manager owns in v1: %v", err)
		}
	})
}

func TestEventInTwoGroups(t *testing.T) {
	run(t, func(t *testing.T, c *clustertest.Cluster) {
		ctx, events := t.Context(), c.Client.EventsV1().Events("default")
		c.Create(`{apiVersion: v1, kind: Event, metadata: {name: old}, involvedObject: {name: a}, message: hello}`)
		watcher, err := events.Watch(ctx, metav1.ListOptions{FieldSelector: "regarding.name=a"})
		if err != nil {
			t.Fatal(err)
		}
		defer watcher.Stop()
		if seen := (<-watcher.ResultChan()).Object.(*eventsv1.Event); seen.Note != "hello" {
			t.Errorf("saw %v", seen)
		}
		if _, err := events.Apply(ctx, applyevents.Event("old", "default").WithNote("bye"),
			metav1.ApplyOptions{FieldManager: "m"}); !apierrors.IsConflict(err) {
			t.Errorf("applying a note over the message of another manager: %v", err)
		}
		if _, err := clustertest.TryEdit(c, "old", "", func(e *eventsv1.Event) { e.Note = "bye" }); refused(err) != "message" {
			t.Errorf("changing the note: %v", err)
		}
		applied := applyevents.Event("new", "default").WithEventTime(metav1.NowMicro()).WithType("Normal").WithAction("a").WithReason("r").
			WithReportingController("c").WithReportingInstance("i").WithNote("hi")
		if _, err := events.Apply(ctx, applied, metav1.ApplyOptions{FieldManager: "m"}); err != nil {
			t.Fatal(err)
		}
		if got := clustertest.Edit(c, "new", func(e *corev1.Event) { e.Message += "!" }); got.Message != "hi!" {
			t.Errorf("the core group has %v", got)
		}
	})
}
