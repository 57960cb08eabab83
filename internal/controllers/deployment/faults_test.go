package deployment_test

import (
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/setpoint/setpoint/internal/testkit/faults"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

// refuse acts as a webhook that denies one type of request. A create has no name.
func (f fixture) refuse(verb, resource, name string) (stop func()) {
	return f.Intercept(func(r faults.Request) (*http.Response, error) {
		if r.Is(verb, resource) && r.Name == name {
			return faults.Refuse(apierrors.NewForbidden(schema.GroupResource{Resource: resource}, "", errors.New("denied")))
		}
		return r.Send()
	})
}

func (f fixture) expectFailure(want string) {
	f.t.Helper()
	c := conditionOf(f.web(), appsv1.DeploymentReplicaFailure)
	expect(f, "ReplicaFailure", c.Reason+": "+c.Message, want)
}

func TestSurvivesAWebhookThatChangesTemplates(t *testing.T) {
	run(t, func(f fixture) {
		f.Intercept(func(r faults.Request) (*http.Response, error) {
			if r.Is("create", "replicasets") {
				return clustertest.SendMutated(r, func(rs *appsv1.ReplicaSet) {
					metav1.SetMetaDataAnnotation(&rs.Spec.Template.ObjectMeta, "injected", time.Now().String())
					rs.Spec.Template.Spec.Containers[0].Image = "mirror/" + imageOf(rs)
				})
			}
			return r.Send()
		})
		f.deploy(`replicas: 2`)
		f.expectSets("1:mirror/v1=2")
		f.rollOut("v2", "v1")
		f.expectSets("2:mirror/v2=0 3:mirror/v1=2")
		f.expectComplete()
	})
}

func TestReportsARefusedUpdate(t *testing.T) {
	run(t, func(f fixture) {
		f.deploy(`replicas: 2`)
		f.alwaysWithin(2, 3)
		old := f.replicaSet("v1").Name
		allow := f.refuse("update", "replicasets", old)
		f.rollOut("v2")
		f.expectFailure(fmt.Sprintf(
			"ReplicaSetUpdateError: Failed to update replica set %q: replicasets is forbidden: denied", old))
		allow()
		f.Advance(2 * rolloutTime)
		f.expectComplete()
	})
}

func TestFinishesAHalfMadeScaling(t *testing.T) {
	run(t, func(f fixture) {
		f.deploy(`replicas: 10, strategy: {rollingUpdate: {maxSurge: 3, maxUnavailable: 2}}`)
		f.rollOut("bad")
		allow := f.refuse("update", "replicasets", f.replicaSet("v1").Name)
		f.scale(15)
		f.expectSets("1:v1=8 2:bad=7")
		allow()
		f.Advance(rolloutTime)
		f.expectSets("1:v1=11 2:bad=7")
	})
}

func TestReportsRefusedCreates(t *testing.T) {
	run(t, func(f fixture) {
		allowSets, allowPods := f.refuse("create", "replicasets", ""), f.refuse("create", "pods", "")
		f.deploy(`replicas: 2`)
		f.expectProgress("False ReplicaSetCreateError")
		allowSets()
		f.Advance(rolloutTime)
		f.expectFailure("FailedCreate: pods is forbidden: denied")
		expect(f, "Available", conditionOf(f.web(), appsv1.DeploymentAvailable).Reason, "MinimumReplicasUnavailable")
		allowPods()
		f.Advance(2 * rolloutTime)
		f.expectComplete()
	})
}

func TestALostCreateIsNoCollision(t *testing.T) {
	clustertest.RunWith(t, clustertest.ClientGo, withNodes, func(t *testing.T, c *clustertest.Cluster) {
		f := fixture{c, t}
		var lost atomic.Bool
		f.Intercept(func(r faults.Request) (*http.Response, error) {
			response, err := r.Send()
			if err == nil && r.Is("create", "replicasets") && !lost.Swap(true) {
				return nil, errors.Join(faults.ErrLost, response.Body.Close())
			}
			return response, err
		})
		release := f.Lag("replicasets")
		f.deploy(`replicas: 2`)
		release()
		f.Advance(rolloutTime)
		f.expectSets("1:v1=2")
		f.expectComplete()
		expect(f, "collisions", f.web().Status.CollisionCount, nil)
	})
}

func TestStaysWithinItsLimitsWhilePodsLag(t *testing.T) {
	clustertest.RunWith(t, clustertest.ClientGo, withNodes, func(t *testing.T, c *clustertest.Cluster) {
		f := fixture{c, t}
		f.deploy(`replicas: 4`)
		f.alwaysWithin(3, 5)
		release := f.Lag("pods")
		f.rollOut("v2", "v3")
		release()
		f.Advance(rolloutTime)
		f.expectComplete()
	})
}

func TestChangesNothingWhileBeingDeleted(t *testing.T) {
	run(t, func(f fixture) {
		f.deploy(`replicas: 1`)
		f.edit(func(d *appsv1.Deployment) { d.Finalizers = []string{"example.com/hold"} })
		f.Delete(f.web())
		f.rollOut("v2")
		f.expectSets("1:v1=1")
	})
}

func TestSlowsASeriesOfReplicaSetsMutatedByAWebhook(t *testing.T) {
	run(t, func(f fixture) {
		f.Intercept(func(r faults.Request) (*http.Response, error) {
			if r.Is("create", "replicasets") {
				return clustertest.SendMutated(r, func(rs *appsv1.ReplicaSet) { rs.Labels = nil })
			}
			return r.Send()
		})
		creates := f.CountWrites("create", "replicasets")
		f.deploy(`replicas: 0`)
		f.Advance(10 * time.Minute)
		if creates() > 15 {
			t.Errorf("%d ReplicaSets were made in ten minutes", creates())
		}
	})
}
