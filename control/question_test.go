package control_test

import (
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

// followLink asks for the ConfigMap "first", then for the one that it names, and counts that one's entries.
func followLink(v control.View, _ subject) (p plan) {
	question := control.Question[corev1.ConfigMap]{Resource: kinds.ConfigMaps.Resource, Namespace: "default", Name: "first"}
	answer, err := question.Ask(v)
	if err == nil {
		question.Name = answer.Data["next"]
		answer, err = question.Ask(v)
	}
	if err != nil {
		p.Warn("Failed", err.Error())
		return p
	}
	p.Status = &appsv1.ReplicaSet{Status: appsv1.ReplicaSetStatus{Replicas: int32(len(answer.Data))}}
	return p
}

func asking(uses ...control.Access) clustertest.Options {
	return clustertest.Options{Controllers: []string{"none"}, Extra: []control.Runner{control.Controller[subject]{
		Identity: control.Identity{Name: "test"}, For: kinds.ReplicaSets, Uses: uses, Plan: followLink,
	}}}
}

func TestOnlyAPlanWithAllItsAnswersCountsAndAFailedQuestionIsAskedAgain(t *testing.T) {
	clustertest.RunWith(t, clustertest.Embedded, asking(kinds.ConfigMaps.Ask()), func(t *testing.T, c *clustertest.Cluster) {
		c.Create(`{apiVersion: v1, kind: ConfigMap, metadata: {name: first}, data: {next: second}}`)
		createSubject(c, 0)
		c.Settle()
		c.Create(`{apiVersion: v1, kind: ConfigMap, metadata: {name: second}, data: {a: b, c: d}}`)
		c.Advance(time.Second)
		wantEqual(t, "entries", clustertest.Get[subject](c, "owner").Status.Replicas, 2)
		events := c.Events("owner")
		wantEqual(t, "events", len(events), 1)
		wantEqual(t, "event", events[0], `Failed: configmaps "second" not found`)

		asked := c.CountWrites("get", "configmaps")
		c.Advance(time.Hour)
		wantEqual(t, "questions in an idle cluster", asked(), 0)
	})
}

func TestAnUndeclaredQuestionIsNotSent(t *testing.T) {
	clustertest.RunWith(t, clustertest.Embedded, asking(kinds.Secrets.Ask()), func(t *testing.T, c *clustertest.Cluster) {
		asked := c.CountWrites("get", "configmaps")
		createSubject(c, 0)
		c.Settle()
		wantEqual(t, "questions", asked(), 0)
	})
}
