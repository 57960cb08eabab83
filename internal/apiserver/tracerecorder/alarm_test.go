package tracerecorder_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/internal/api/trace"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

func defineWidgets(c *cluster) {
	c.Create(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: widgets.example.com},
		spec: {group: example.com, scope: Namespaced, names: {kind: Widget, plural: widgets}, versions: [{name: v1, served: true, storage: true,
			subresources: {status: {}}, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`)
	c.AwaitServed("example.com/v1")
}

func patchWidget(t *testing.T, c *cluster, manager, subresource, patch string) {
	must(c.As("bot", "system:masters").CoreV1().RESTClient().Patch(types.MergePatchType).AbsPath(
		"/apis/example.com/v1/namespaces/default/widgets/a", subresource).
		Param("fieldManager", manager).SetHeader("Accept", "application/json").Body([]byte(patch)).DoRaw(t.Context()))
}

func TestAlarms(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		rounds int
		round  func(t *testing.T, c *cluster, i int)
		want   string
	}{
		"a manifest against an autoscaler": {4, func(t *testing.T, c *cluster, _ int) {
			scale(t, c, "web", "argo", 1)
			c.Advance(time.Minute)
		}, "web FieldFight: argo (as ann) and the horizontalpodautoscaling controller fight over spec.replicas"},
		"a clock in the status": {60, func(t *testing.T, c *cluster, i int) {
			patchWidget(t, c, "operator", "status", fmt.Sprintf(`{"status": {"checkedAt": %d}}`, i))
		}, "a WriteLoop: operator (as bot) loops: it has changed status.checkedAt 50 times or more within 30s"},
		"writers of different fields": {20, func(t *testing.T, c *cluster, i int) {
			patchWidget(t, c, "one", "", fmt.Sprintf(`{"spec": {"size": %d}}`, i%2))
			patchWidget(t, c, "two", "", fmt.Sprintf(`{"spec": {"colour": %d}}`, i%2))
		}, ""},
		"writers that count on together": {20, func(t *testing.T, c *cluster, i int) {
			patchWidget(t, c, fmt.Sprint("writer-", i%2), "", fmt.Sprintf(`{"spec": {"size": %d}}`, i+2))
		}, ""},
		"one person's rollbacks": {5, func(t *testing.T, c *cluster, i int) {
			patchWidget(t, c, "kubectl-set", "", fmt.Sprintf(`{"spec": {"size": %d}}`, i+2))
			patchWidget(t, c, "kubectl", "", `{"spec": {"size": 1}}`)
		}, ""},
		"a slow heartbeat": {60, func(t *testing.T, c *cluster, i int) {
			patchWidget(t, c, "operator", "status", fmt.Sprintf(`{"status": {"checkedAt": %d}}`, i))
			c.Advance(time.Second)
		}, ""},
		"a long rollout": {1, func(_ *testing.T, c *cluster, _ int) {
			c.Create(strings.Replace(deployment("big", 70), "spec: {",
				"spec: {strategy: {rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}, ", 1))
			c.Settle()
			clustertest.Edit(c, "big", func(d *appsv1.Deployment) { d.Spec.Template.Spec.Containers[0].Image = "app:2" })
			clustertest.Await(c, "big", func(d *appsv1.Deployment) bool {
				return d.Status.ObservedGeneration == 2 && d.Status.UpdatedReplicas == 70
			})
		}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, c *cluster) {
				defineWidgets(c)
				c.Create(`{apiVersion: example.com/v1, kind: Widget, metadata: {name: a}, spec: {size: 1}}`)
				c.Create(deployment("web", 3))
				c.Create(`{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: web},
					spec: {minReplicas: 3, maxReplicas: 5, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}}}`)
				for i := range test.rounds {
					test.round(t, c, i)
				}
				c.Settle()
				alarms := slices.DeleteFunc(clustertest.List[*corev1.Event](c, ""), func(e *corev1.Event) bool {
					return e.Source.Component != trace.Component
				})
				var included []string
				for _, e := range alarms {
					included = append(included, fmt.Sprintf("%s %s: %s", e.InvolvedObject.Name, e.Reason, e.Message))
					if e.Type != corev1.EventTypeWarning || !trace.StillHolds(e, time.Now()) ||
						trace.StillHolds(e, time.Now().Add(time.Hour)) {
						t.Errorf("got %v", e)
					}
				}
				if got := strings.Join(included, "\n"); got != test.want {
					t.Errorf("got %q, want %q", got, test.want)
				}
			})
		})
	}
}
