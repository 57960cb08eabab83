package deployment_test

import (
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

func TestRollbackReusesTheReplicaSet(t *testing.T) {
	run(t, func(f fixture) {
		f.deploy(`replicas: 1, revisionHistoryLimit: 2`)
		first := f.replicaSet("v1")
		f.rollOut("v2", "v1", "v3", "v1")
		f.expectSets("2:v2=0 4:v3=0 5:v1=1")
		expect(f, "UID", f.replicaSet("v1").UID, first.UID)
		expect(f, "history", f.replicaSet("v1").Annotations["deployment.kubernetes.io/revision-history"], "1,3")
		expect(f, "revision", f.web().Annotations[revision], "5")

		f.rollOut("v4") // the lowest revision goes, not the oldest object
		f.expectSets("4:v3=0 5:v1=0 6:v4=1")
	})
}

func TestRollsBackWhenTheAnnotationAsks(t *testing.T) {
	run(t, func(f fixture) {
		f.deploy(`replicas: 1`)
		f.rollOut("v2", "v3")
		for _, step := range []struct{ to, sets string }{
			{"1", "2:v2=0 3:v3=0 4:v1=1"},
			{"0", "2:v2=0 4:v1=0 5:v3=1"},
			{"5", "2:v2=0 4:v1=0 5:v3=1"},
			{"9", "2:v2=0 4:v1=0 5:v3=1"},
		} {
			f.edit(func(d *appsv1.Deployment) { d.Annotations[appsv1.DeprecatedRollbackTo] = step.to })
			f.Advance(time.Minute)
			f.expectSets(step.sets)
			expect(f, "the request", f.web().Annotations[appsv1.DeprecatedRollbackTo], "")
		}
		f.AwaitEvent("web", "DeploymentRollbackRevisionNotFound")
	})
}

func TestPassesSettingsOnWithoutARollout(t *testing.T) {
	run(t, func(f fixture) {
		const cause = "kubernetes.io/change-cause"
		f.deploy(`replicas: 1`)
		f.rollOut("v2")
		f.edit(func(d *appsv1.Deployment) {
			d.Spec.MinReadySeconds = 3
			d.Annotations = map[string]string{cause: "upgrade", corev1.LastAppliedConfigAnnotation: "{}"}
		})
		f.expectSets("1:v1=0 2:v2=1")
		current := f.replicaSet("v2")
		expect(f, "minReadySeconds", current.Spec.MinReadySeconds, 3)
		expect(f, "cause", current.Annotations[cause], "upgrade")
		expect(f, "last applied", current.Annotations[corev1.LastAppliedConfigAnnotation], "")
		expect(f, "cause of the old revision", f.replicaSet("v1").Annotations[cause], "")
		expect(f, "the Deployment's revision", f.web().Annotations[revision], "2")
	})
}

func TestTakesOverAReplicaSetWithAnotherHash(t *testing.T) {
	run(t, func(f fixture) {
		f.Create(`{apiVersion: apps/v1, kind: ReplicaSet,
			metadata: {name: web-abc, labels: {app: web}, annotations: {` + revision + `: "7"}},
			spec: {replicas: 2, ` +
			strings.ReplaceAll(selectorAndTemplate, "app: web", "app: web, pod-template-hash: abc") + `}}`)
		f.Settle()
		creates := f.CountWrites("create", "pods")
		f.deploy(`replicas: 2`)
		f.expectSets("7:v1=2")
		f.expectComplete()
		expect(f, "new Pods", creates(), 0)
	})
}

func TestSidestepsATakenName(t *testing.T) {
	for name, spoil := range map[string]func(*appsv1.ReplicaSet){
		"another template": func(rs *appsv1.ReplicaSet) { rs.Spec.Template.Spec.Containers[0].Image = "edited" },
		"not its own":      func(rs *appsv1.ReplicaSet) { rs.Labels["app"] = "other" },
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(f fixture) {
				f.deploy(`replicas: 1`)
				clustertest.Edit(f.Cluster, f.replicaSet("v1").Name, spoil)
				f.Advance(rolloutTime)
				expect(f, "collisions", *f.web().Status.CollisionCount, 1)
				expect(f, "size", *f.replicaSet("v1").Spec.Replicas, 1)
				f.expectComplete()
			})
		})
	}
}

func TestTheLongestNameFits(t *testing.T) {
	run(t, func(f fixture) {
		f.Create(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: ` + strings.Repeat("a", 253) + `},
			spec: {` + selectorAndTemplate + `}}`)
		f.Advance(rolloutTime)
		expect(f, "ready", f.replicaSet("v1").Status.ReadyReplicas, 1)
	})
}
