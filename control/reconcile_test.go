package control_test

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
	"github.com/setpoint/setpoint/internal/testkit/faults"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

func TestWriteToTheSubjectBringsAReconcileThatOnlyWouldFilterOut(t *testing.T) {
	opts := clustertest.Options{Controllers: []string{"none"}, Extra: []control.Runner{control.Controller[subject]{
		Identity: control.Identity{Name: "test"},
		For:      kinds.ReplicaSets.Only(func(old, cur subject) bool { return old.Generation != cur.Generation }),
		Uses:     []control.Access{kinds.ReplicaSets.Read(control.Patch)},
		Plan: func(_ control.View, rs subject) (p plan) {
			if len(rs.Finalizers) == 0 {
				p.Add(kinds.ReplicaSets.AddFinalizer(rs, "example.com/hold"))
			}
			p.Status = &appsv1.ReplicaSet{}
			return p
		},
	}}}
	clustertest.Run(t, opts, func(t *testing.T, c *clustertest.Cluster) {
		createSubject(c, 0)
		c.Settle()
		wantEqual(t, "observedGeneration", clustertest.Get[subject](c, "owner").Status.ObservedGeneration, 1)
	})
}

func TestRemovingTheLastFinalizerIsFenced(t *testing.T) {
	opts := options(func(v control.View, _ subject) (p plan) {
		if obj, found := children.Get(v, "default", "held"); found {
			p.Add(children.RemoveFinalizer(obj, "example.com/hold"))
		}
		return p
	})
	clustertest.RunWith(t, clustertest.ClientGo, opts, func(t *testing.T, c *clustertest.Cluster) {
		c.Create(`{apiVersion: v1, kind: ServiceAccount, metadata: {name: held, finalizers: [example.com/hold]}}`)
		c.Delete(clustertest.Get[child](c, "held"))
		c.Settle()
		patches, release := c.CountWrites("patch", "serviceaccounts"), c.Lag("serviceaccounts")
		createSubject(c, 0)
		c.Settle()
		clustertest.Edit(c, "owner", func(rs subject) { rs.Spec.MinReadySeconds++ })
		c.Advance(time.Minute)
		release()
		c.Settle()
		wantEqual(t, "patches", patches(), 1)
	})
}

func TestAReconcileThatWasSuspendedDoesNotRestForHours(t *testing.T) {
	var suspended atomic.Bool
	opts := options(func(v control.View, rs subject) plan {
		if !suspended.Swap(true) {
			<-time.After(time.Hour)
		}
		return keepCount(v, rs)
	})
	clustertest.Run(t, opts, func(t *testing.T, c *clustertest.Cluster) {
		suspended.Store(false)
		createSubject(c, 1)
		c.Advance(time.Hour + time.Minute)
		wantEqual(t, "status", clustertest.Get[subject](c, "owner").Status.Replicas, 1)
	})
}

func TestABurstOfFailuresDoesNotLengthenTheBackOff(t *testing.T) {
	clustertest.Run(t, options(keepCount), func(t *testing.T, c *clustertest.Cluster) {
		allow := refuseCreates(c, func() bool { return true })
		createSubject(c, 1)
		for range 30 {
			clustertest.Edit(c, "owner", func(rs subject) { rs.Spec.MinReadySeconds++ })
			c.Advance(0)
		}
		allow()
		c.Settle()
		wantEqual(t, "children", countChildren(c), 1)
	})
}

func TestChildrenThatMissTheSelectorAreReplacedSlowly(t *testing.T) {
	clustertest.Run(t, options(keepCount), func(t *testing.T, c *clustertest.Cluster) {
		stop := c.Intercept(func(r faults.Request) (*http.Response, error) {
			if r.Is("create", "serviceaccounts") {
				return clustertest.SendMutated(r, func(obj child) { obj.Labels = nil })
			}
			return r.Send()
		})
		creates := c.CountWrites("create", "serviceaccounts")
		createSubject(c, 1)
		c.Advance(10 * time.Minute)
		wantEqual(t, "creates", creates(), 11) // two at once, and then after 1, 2, 4 and up to 256 s
		stop()
		c.Advance(5 * time.Minute)
		wantEqual(t, "children", countChildren(c), 1)
	})
}

func TestTheOrderOfConditionsIsNoChange(t *testing.T) {
	opts := options(func(_ control.View, rs subject) plan {
		status := &appsv1.ReplicaSet{}
		for _, name := range strings.Fields(rs.Annotations["conditions"]) {
			status.Status.Conditions = append(status.Status.Conditions, appsv1.ReplicaSetCondition{
				Type: appsv1.ReplicaSetConditionType(name), Status: "True",
			})
		}
		return plan{Status: status}
	})
	clustertest.Run(t, opts, func(t *testing.T, c *clustertest.Cluster) {
		createSubject(c, 0)
		for _, step := range [][2]string{{"A B", "A B"}, {"B A", "A B"}, {"B C", "B C"}} {
			clustertest.Edit(c, "owner", func(rs subject) { rs.Annotations = map[string]string{"conditions": step[0]} })
			c.Settle()
			stored := clustertest.Get[subject](c, "owner").Status.Conditions
			wantEqual(t, "conditions after planning "+step[0], string(stored[0].Type+" "+stored[1].Type), step[1])
		}
	})
}

func TestAPlanThatReportsAFailureIsDroppedLikeAnyOther(t *testing.T) {
	opts := options(func(v control.View, rs subject) plan {
		p := keepCount(v, rs)
		if len(v.Failures()) > 0 {
			if _, err := (control.Question[corev1.ServiceAccountList]{Resource: children.Resource,
				Namespace: "default"}).Ask(v); err != nil {
				p.Warn("Unanswered", err.Error())
				p.Status.Status.Conditions[0].Status = corev1.ConditionUnknown
			}
		}
		return p
	})
	clustertest.Run(t, opts, func(t *testing.T, c *clustertest.Cluster) {
		statuses := c.CountWrites("update", "replicasets/status")
		refuseCreates(c, func() bool { return true })
		createSubject(c, 1)
		c.Settle()
		wantEqual(t, "writes of the status", statuses(), 1)
		wantEqual(t, "condition", clustertest.Get[subject](c, "owner").Status.Conditions[0].Status, corev1.ConditionFalse)
		wantEqual(t, "an event of the dropped plan", strings.Contains(strings.Join(c.Events("owner"), ""), "Unanswered"), false)
	})
}
