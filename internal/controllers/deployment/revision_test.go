package deployment_test

import (
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

func TestRollbackReusesTheReplicaSet(t *testing.T) {
	run(t, func(s scenario) {
		s.deploy(`replicas: 1, revisionHistoryLimit: 2`)
		first := s.replicaSet("v1")
		s.rollOut("v2", "v1", "v3", "v1")
		s.expectSets("2:v2=0 4:v3=0 5:v1=1")
		expect(s, "UID", s.replicaSet("v1").UID, first.UID)
		expect(s, "history", s.replicaSet("v1").Annotations["deployment.kubernetes.io/revision-history"], "1,3")
		expect(s, "revision", s.web().Annotations[revision], "5")

		s.rollOut("v4") // the lowest revision goes, not the oldest object
		s.expectSets("4:v3=0 5:v1=0 6:v4=1")
	})
}

func TestPassesSettingsOnWithoutARollout(t *testing.T) {
	run(t, func(s scenario) {
		const cause = "kubernetes.io/change-cause"
		s.deploy(`replicas: 1`)
		s.rollOut("v2")
		s.edit(func(d *appsv1.Deployment) {
			d.Spec.MinReadySeconds = 3
			d.Annotations = map[string]string{cause: "upgrade", corev1.LastAppliedConfigAnnotation: "{}"}
		})
		s.expectSets("1:v1=0 2:v2=1")
		current := s.replicaSet("v2")
		expect(s, "minReadySeconds", current.Spec.MinReadySeconds, 3)
		expect(s, "cause", current.Annotations[cause], "upgrade")
		expect(s, "last applied", current.Annotations[corev1.LastAppliedConfigAnnotation], "")
		expect(s, "cause of the old revision", s.replicaSet("v1").Annotations[cause], "")
		expect(s, "the Deployment's revision", s.web().Annotations[revision], "2")
	})
}

func TestTakesOverAReplicaSetWithAnotherHash(t *testing.T) {
	run(t, func(s scenario) {
		s.Create(`{apiVersion: apps/v1, kind: ReplicaSet, metadata: {name: web-abc, labels: {app: web}, annotations: {` + revision + `: "7"}},
			spec: {replicas: 2, ` + strings.ReplaceAll(selectorAndTemplate, "app: web", "app: web, pod-template-hash: abc") + `}}`)
		s.Settle()
		creates := s.CountWrites("create", "pods")
		s.deploy(`replicas: 2`)
		s.expectSets("7:v1=2")
		s.expectComplete()
		expect(s, "new Pods", creates(), 0)
	})
}

func TestSidestepsATakenName(t *testing.T) {
	for name, spoil := range map[string]func(*appsv1.ReplicaSet){
		"another template": func(rs *appsv1.ReplicaSet) { rs.Spec.Template.Spec.Containers[0].Image = "edited" },
		"not its own":      func(rs *appsv1.ReplicaSet) { rs.Labels["app"] = "other" },
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(s scenario) {
				s.deploy(`replicas: 1`)
				clustertest.Edit(s.Cluster, s.replicaSet("v1").Name, spoil)
				s.Advance(ample)
				expect(s, "collisions", *s.web().Status.CollisionCount, 1)
				expect(s, "size", *s.replicaSet("v1").Spec.Replicas, 1)
				s.expectComplete()
			})
		})
	}
}

func TestTheLongestNameFits(t *testing.T) {
	run(t, func(s scenario) {
		s.Create(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: ` + strings.Repeat("a", 253) + `}, spec: {` + selectorAndTemplate + `}}`)
		s.Advance(ample)
		expect(s, "ready", s.replicaSet("v1").Status.ReadyReplicas, 1)
	})
}
