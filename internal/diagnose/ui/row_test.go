package ui

import (
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	"sigs.k8s.io/yaml"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/diagnose/explain"
)

func TestAWorkloadIsSettledOnlyOnceItsRolloutHasEnded(t *testing.T) {
	for _, c := range []struct {
		into     control.Object
		manifest string
		want     explain.State
	}{
		{&appsv1.Deployment{}, `{spec: {replicas: 2}, status: {replicas: 2, availableReplicas: 2, updatedReplicas: 2}}`, explain.Settled},
		{&appsv1.Deployment{}, `{spec: {replicas: 2}, status: {replicas: 2, availableReplicas: 2, updatedReplicas: 1}}`, explain.Progressing},
		{&appsv1.Deployment{}, `{spec: {replicas: 2}, status: {replicas: 3, availableReplicas: 2, updatedReplicas: 2}}`, explain.Progressing},
		{&appsv1.Deployment{}, `{metadata: {generation: 2}, spec: {replicas: 0}, status: {observedGeneration: 1}}`, explain.Progressing},
		{&appsv1.StatefulSet{}, `{spec: {replicas: 2}, status: {replicas: 2, availableReplicas: 2, updatedReplicas: 1}}`, explain.Progressing},
		{&appsv1.StatefulSet{}, `{spec: {replicas: 2, updateStrategy: {rollingUpdate: {partition: 1}}},
			status: {replicas: 2, availableReplicas: 2, updatedReplicas: 1}}`, explain.Settled},
		{&appsv1.StatefulSet{}, `{spec: {replicas: 2, updateStrategy: {type: OnDelete}},
			status: {replicas: 2, availableReplicas: 2}}`, explain.Settled},
		{&appsv1.DaemonSet{}, `{status: {desiredNumberScheduled: 1, currentNumberScheduled: 1, numberAvailable: 1}}`, explain.Progressing},
		{&appsv1.DaemonSet{}, `{spec: {updateStrategy: {type: OnDelete}},
			status: {desiredNumberScheduled: 1, currentNumberScheduled: 1, numberAvailable: 1}}`, explain.Settled},
	} {
		if err := yaml.UnmarshalStrict([]byte(c.manifest), c.into); err != nil {
			t.Fatal(err)
		}
		if got := rowOf(control.Resource{}, c.into).State; got != c.want {
			t.Errorf("%T %s is %s, want %s", c.into, c.manifest, got, c.want)
		}
	}
}
