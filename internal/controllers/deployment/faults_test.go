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

// refuse plays a webhook that denies a kind of request. A create has no name.
func (s scenario) refuse(verb, resource, name string) (stop func()) {
	return s.Intercept(func(r faults.Request) (*http.Response, error) {
		if r.Is(verb, resource) && r.Name == name {
			return faults.Refuse(apierrors.NewForbidden(schema.GroupResource{Resource: resource}, "", errors.New("denied")))
		}
		return r.Send()
	})
}

func (s scenario) expectFailure(want string) {
	s.t.Helper()
	c := conditionOf(s.web(), appsv1.DeploymentReplicaFailure)
	expect(s, "ReplicaFailure", c.Reason+": "+c.Message, want)
}

func TestSurvivesAWebhookThatChangesTemplates(t *testing.T) {
	run(t, func(s scenario) {
		s.Intercept(func(r faults.Request) (*http.Response, error) {
			if r.Is("create", "replicasets") {
				return clustertest.SendMutated(r, func(rs *appsv1.ReplicaSet) {
					metav1.SetMetaDataAnnotation(&rs.Spec.Template.ObjectMeta, "injected", time.Now().String())
					rs.Spec.Template.Spec.Containers[0].Image = "mirror/" + imageOf(rs)
				})
			}
			return r.Send()
		})
		s.deploy(`replicas: 2`)
		s.expectSets("1:mirror/v1=2")
		s.rollOut("v2", "v1")
		s.expectSets("2:mirror/v2=0 3:mirror/v1=2")
		s.expectComplete()
	})
}

func TestTellsOfARefusedUpdate(t *testing.T) {
	run(t, func(s scenario) {
		s.deploy(`replicas: 2`)
		s.alwaysWithin(2, 3)
		old := s.replicaSet("v1").Name
		allow := s.refuse("update", "replicasets", old)
		s.rollOut("v2")
		s.expectFailure(fmt.Sprintf("ReplicaSetUpdateError: Failed to update replica set %q: replicasets is forbidden: denied", old))
		allow()
		s.Advance(2 * ample)
		s.expectComplete()
	})
}

func TestFinishesAHalfMadeScaling(t *testing.T) {
	run(t, func(s scenario) {
		s.deploy(`replicas: 10, strategy: {rollingUpdate: {maxSurge: 3, maxUnavailable: 2}}`)
		s.rollOut("bad")
		allow := s.refuse("update", "replicasets", s.replicaSet("v1").Name)
		s.scale(15)
		s.expectSets("1:v1=8 2:bad=7")
		allow()
		s.Advance(ample)
		s.expectSets("1:v1=11 2:bad=7")
	})
}

func TestTellsOfRefusedCreates(t *testing.T) {
	run(t, func(s scenario) {
		allowSets, allowPods := s.refuse("create", "replicasets", ""), s.refuse("create", "pods", "")
		s.deploy(`replicas: 2`)
		s.expectProgress("False ReplicaSetCreateError")
		allowSets()
		s.Advance(ample)
		s.expectFailure("FailedCreate: pods is forbidden: denied")
		expect(s, "Available", conditionOf(s.web(), appsv1.DeploymentAvailable).Reason, "MinimumReplicasUnavailable")
		allowPods()
		s.Advance(2 * ample)
		s.expectComplete()
	})
}

func TestALostCreateIsNoCollision(t *testing.T) {
	clustertest.RunWith(t, clustertest.ClientGo, withNodes, func(t *testing.T, c *clustertest.Cluster) {
		s := scenario{c, t}
		var lost atomic.Bool
		s.Intercept(func(r faults.Request) (*http.Response, error) {
			response, err := r.Send()
			if err == nil && r.Is("create", "replicasets") && !lost.Swap(true) {
				return nil, errors.Join(faults.ErrLost, response.Body.Close())
			}
			return response, err
		})
		release := s.Lag("replicasets")
		s.deploy(`replicas: 2`)
		release()
		s.Advance(ample)
		s.expectSets("1:v1=2")
		s.expectComplete()
		expect(s, "collisions", s.web().Status.CollisionCount, nil)
	})
}

func TestStaysWithinItsLimitsWhilePodsLag(t *testing.T) {
	clustertest.RunWith(t, clustertest.ClientGo, withNodes, func(t *testing.T, c *clustertest.Cluster) {
		s := scenario{c, t}
		s.deploy(`replicas: 4`)
		s.alwaysWithin(3, 5)
		release := s.Lag("pods")
		s.rollOut("v2", "v3")
		release()
		s.Advance(ample)
		s.expectComplete()
	})
}

func TestChangesNothingWhileBeingDeleted(t *testing.T) {
	run(t, func(s scenario) {
		s.deploy(`replicas: 1`)
		s.edit(func(d *appsv1.Deployment) { d.Finalizers = []string{"example.com/hold"} })
		s.Delete(s.web())
		s.rollOut("v2")
		s.expectSets("1:v1=1")
	})
}

func TestSlowsASeriesOfSpoiltReplicaSets(t *testing.T) {
	run(t, func(s scenario) {
		s.Intercept(func(r faults.Request) (*http.Response, error) {
			if r.Is("create", "replicasets") {
				return clustertest.SendMutated(r, func(rs *appsv1.ReplicaSet) { rs.Labels = nil })
			}
			return r.Send()
		})
		creates := s.CountWrites("create", "replicasets")
		s.deploy(`replicas: 0`)
		s.Advance(10 * time.Minute)
		if creates() > 15 {
			t.Errorf("%d ReplicaSets were made in ten minutes", creates())
		}
	})
}
