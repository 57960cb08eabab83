package control_test

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
	"github.com/setpoint/setpoint/internal/testkit/faults"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

// These tests have no built-in controllers. A ReplicaSet is the subject, since it has a selector,
// a count and a status, and ServiceAccounts are its children.
type (
	subject = *appsv1.ReplicaSet
	child   = *corev1.ServiceAccount
	plan    = control.Plan[subject]
)

var children = kinds.ServiceAccounts

func options(decide func(control.View, subject) plan) clustertest.Options {
	return clustertest.Options{Controllers: []string{"none"}, Extra: []control.Runner{control.Controller[subject]{
		Identity: control.Identity{Name: "test"},
		For:      kinds.ReplicaSets,
		Uses:     []control.Access{children.Own()},
		Plan:     decide,
	}}}
}

func createSubject(c *clustertest.Cluster, replicas int) subject {
	c.Create(fmt.Sprintf(`{apiVersion: apps/v1, kind: ReplicaSet, metadata: {name: owner}, spec: {replicas: %d,
		selector: {matchLabels: {app: a}}, template: {metadata: {labels: {app: a}}, spec: {containers: [{name: c, image: i}]}}}}`, replicas))
	return clustertest.Get[subject](c, "owner")
}

func createChild(c *clustertest.Cluster, name, app string) {
	c.Create(fmt.Sprintf(`{apiVersion: v1, kind: ServiceAccount, metadata: {name: %s, labels: {app: %s}}}`, name, app))
}

func touch(obj child) { metav1.SetMetaDataAnnotation(&obj.ObjectMeta, "touched", obj.ResourceVersion) }

// keepCount is a small owner that uses most of the runtime.
func keepCount(v control.View, rs subject) (p plan) {
	owned, wanted := children.Claim(v, rs, rs.Spec.Selector), int(*rs.Spec.Replicas)
	for range wanted - len(owned) {
		p.Add(children.Create(&corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{
			Namespace: rs.Namespace, GenerateName: "child-", Labels: rs.Spec.Selector.MatchLabels,
			OwnerReferences: kinds.ReplicaSets.ControlledBy(rs),
		}}).OnSuccess(control.Normal("Made", control.TargetName)).OnFailure(control.Warning("Refused", control.Cause)))
	}
	for _, surplus := range owned[min(wanted, len(owned)):] {
		p.Add(children.Delete(surplus))
	}
	healthy := appsv1.ReplicaSetCondition{Type: "Healthy", Status: corev1.ConditionTrue}
	if len(v.Failures()) > 0 {
		healthy.Status = corev1.ConditionFalse
	}
	p.Status = &appsv1.ReplicaSet{
		Status: appsv1.ReplicaSetStatus{Replicas: int32(len(owned)), Conditions: []appsv1.ReplicaSetCondition{healthy}},
	}
	return p
}

func wantEqual[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func countChildren(c *clustertest.Cluster) int { return len(clustertest.List[child](c, "app=a")) }

func TestReadingIsSubscribing(t *testing.T) {
	byApp := children.Index(func(obj child) []string { return []string{obj.Labels["app"]} })
	relabelled := children.Only(func(old, cur child) bool { return old.Labels["app"] != cur.Labels["app"] })
	inequality, _ := labels.Parse("app notin (other, c)")
	steps := []func(c *clustertest.Cluster){
		func(c *clustertest.Cluster) { createChild(c, "unrelated", "other") },
		func(c *clustertest.Cluster) { createChild(c, "x", "b") },
		func(c *clustertest.Cluster) { clustertest.Edit(c, "x", touch) },
		func(c *clustertest.Cluster) { clustertest.Edit(c, "x", func(x child) { x.Labels["app"] = "c" }) },
		func(c *clustertest.Cluster) { clustertest.Edit(c, "x", touch) },
		func(c *clustertest.Cluster) { c.Delete(clustertest.Get[child](c, "x")) },
	}
	for name, tc := range map[string]struct {
		read  func(control.View)
		woken string // by each step
	}{
		"nothing":       {func(control.View) {}, "......"},
		"a miss":        {func(v control.View) { children.Get(v, "default", "x") }, ".WWWWW"},
		"a part":        {func(v control.View) { relabelled.Get(v, "default", "x") }, ".W.W.W"},
		"a label":       {func(v control.View) { children.List(v, "default", labels.Set{"app": "b"}.AsSelector()) }, ".WWW.."},
		"an inequality": {func(v control.View) { children.List(v, "default", inequality) }, ".WWW.."},
		"an index":      {func(v control.View) { byApp.Get(v, "c") }, "...WWW"},
		"elsewhere":     {func(v control.View) { children.List(v, "kube-system", labels.Everything()) }, "......"},
		"everywhere":    {func(v control.View) { children.List(v, "", labels.Everything()) }, "WWWWWW"},
	} {
		t.Run(name, func(t *testing.T) {
			var ran atomic.Bool
			opts := options(func(v control.View, _ subject) (p plan) { tc.read(v); ran.Store(true); return p })
			clustertest.Run(t, opts, func(t *testing.T, c *clustertest.Cluster) {
				createSubject(c, 0)
				c.Settle()
				var woken string
				for _, step := range steps {
					ran.Store(false)
					step(c)
					c.Settle()
					woken += map[bool]string{true: "W", false: "."}[ran.Load()]
				}
				wantEqual(t, "woken", woken, tc.woken)
			})
		})
	}
}

func TestReachedWakesAtTheInstant(t *testing.T) {
	opts := options(func(v control.View, rs subject) (p plan) {
		v.Reached(rs.CreationTimestamp.Add(2 * time.Hour))
		if v.Reached(rs.CreationTimestamp.Add(time.Hour)) {
			p.Note("Due", "an hour has passed")
		}
		return p
	})
	clustertest.Run(t, opts, func(t *testing.T, c *clustertest.Cluster) {
		c.Advance(time.Until(createSubject(c, 0).CreationTimestamp.Add(time.Hour)) - 1)
		wantEqual(t, "events just before", len(c.Events("owner")), 0)
		c.Advance(1)
		wantEqual(t, "events on time", len(c.Events("owner")), 1)
		revision := c.Revision()
		clustertest.Edit(c, "owner", func(rs subject) { rs.Spec.MinReadySeconds++ })
		c.Settle()
		wantEqual(t, "writes besides the edit, as the plan repeats its event", c.Revision()-revision-1, 0)
	})
}

func TestFenceOutlastsAnyLag(t *testing.T) {
	clustertest.RunWith(t, clustertest.ClientGo, options(keepCount), func(t *testing.T, c *clustertest.Cluster) {
		creates, deletes := c.CountWrites("create", "serviceaccounts"), c.CountWrites("delete", "serviceaccounts")
		editOwnerAndWait := func(d time.Duration) {
			c.Settle()
			clustertest.Edit(c, "owner", func(rs subject) { rs.Spec.MinReadySeconds++ })
			c.Advance(d)
		}
		release := c.Lag("serviceaccounts")
		createSubject(c, 3)
		editOwnerAndWait(24 * time.Hour)
		release()
		c.Settle()
		wantEqual(t, "creates", creates(), 3)
		wantEqual(t, "status", clustertest.Get[subject](c, "owner").Status.Replicas, 3)

		release = c.Lag("serviceaccounts")
		clustertest.Edit(c, "owner", func(rs subject) { *rs.Spec.Replicas = 1 })
		editOwnerAndWait(time.Hour)
		release()
		c.Settle()
		wantEqual(t, "deletes", deletes(), 2)
		wantEqual(t, "status", clustertest.Get[subject](c, "owner").Status.Replicas, 1)
	})
}

func TestCreateWhoseAnswerIsLostMakesOneChild(t *testing.T) {
	land := func(r faults.Request) {
		if response, err := r.Send(); err == nil {
			_ = response.Body.Close()
		}
	}
	for name, lose := range map[string]func(faults.Request){
		"stored":      land,
		"not stored":  func(faults.Request) {},
		"stored late": func(r faults.Request) { time.AfterFunc(time.Minute, func() { land(r) }) },
	} {
		t.Run(name, func(t *testing.T) {
			clustertest.Run(t, options(keepCount), func(t *testing.T, c *clustertest.Cluster) {
				var lost atomic.Bool
				deletes := c.CountWrites("delete", "serviceaccounts")
				c.Intercept(func(r faults.Request) (*http.Response, error) {
					if !r.Is("create", "serviceaccounts") || lost.Swap(true) {
						return r.Send()
					}
					lose(r)
					return nil, faults.ErrLost
				})
				createSubject(c, 2)
				c.Advance(time.Hour)
				wantEqual(t, "children", countChildren(c), 2)
				wantEqual(t, "surplus children deleted", deletes(), 0)
			})
		})
	}
}

func refuseCreates(c *clustertest.Cluster, refuse func() bool) (stop func()) {
	return c.Intercept(func(r faults.Request) (*http.Response, error) {
		if r.Is("create", "serviceaccounts") && refuse() {
			return faults.Refuse(apierrors.NewForbidden(corev1.Resource("serviceaccounts"), "", errors.New("no room")))
		}
		return r.Send()
	})
}

func TestFailuresBackOffAndShowInStatus(t *testing.T) {
	clustertest.Run(t, options(keepCount), func(t *testing.T, c *clustertest.Cluster) {
		var mu sync.Mutex
		var tries []time.Time
		stop := refuseCreates(c, func() bool {
			mu.Lock()
			defer mu.Unlock()
			tries = append(tries, time.Now())
			return true
		})
		created := createSubject(c, 100).CreationTimestamp
		c.Advance(time.Hour)
		mu.Lock()
		var pauses []time.Duration
		for i := 1; i < len(tries); i++ {
			pauses = append(pauses, tries[i].Sub(tries[i-1]))
		}
		mu.Unlock()
		// The status write wakes the second try at once.
		wantEqual(t, "first pauses", fmt.Sprint(pauses[:4]), "[0s 5ms 10ms 20ms]")
		wantEqual(t, "longest pause", slices.Max(pauses), 1000*time.Second)
		healthy := clustertest.Get[subject](c, "owner").Status.Conditions[0]
		wantEqual(t, "condition", healthy.Status, corev1.ConditionFalse)
		wantEqual(t, "its time", healthy.LastTransitionTime.Unix(), created.Unix())
		wantEqual(t, "events", fmt.Sprint(c.Events("owner")), "[Refused: serviceaccounts is forbidden: no room]")

		stop()
		c.Advance(1000 * time.Second)
		wantEqual(t, "children", countChildren(c), 100)
		wantEqual(t, "condition", clustertest.Get[subject](c, "owner").Status.Conditions[0].Status, corev1.ConditionTrue)
	})
}

func TestCreatesGoInDoublingWaves(t *testing.T) {
	clustertest.Run(t, options(keepCount), func(t *testing.T, c *clustertest.Cluster) {
		var started atomic.Int64
		refuseCreates(c, func() bool { started.Add(1); <-time.After(time.Second); return false })
		createSubject(c, 20)
		c.Advance(time.Second / 2)
		for _, total := range []int64{1, 3, 7, 15, 20} {
			wantEqual(t, "creates started", started.Load(), total)
			c.Advance(time.Second)
		}
	})
}

func TestAnUnchangedObjectIsNotWrittenAgain(t *testing.T) {
	clustertest.Run(t, options(keepCount), func(t *testing.T, c *clustertest.Cluster) {
		createSubject(c, 1)
		c.Settle()
		wantEqual(t, "observedGeneration", clustertest.Get[subject](c, "owner").Status.ObservedGeneration, 1)
		wantEqual(t, "events", fmt.Sprint(c.Events("owner")), "[Made: "+clustertest.List[child](c, "app=a")[0].Name+"]")

		statuses, creates := c.CountWrites("update", "replicasets/status"), c.CountWrites("create", "serviceaccounts")
		c.StopControllers()
		c.Advance(time.Minute)
		c.StartControllers()
		c.Advance(48 * time.Hour)
		wantEqual(t, "writes after a restart and two days of resyncs", statuses()+creates(), 0)
	})
}

func TestClaimAdoptsAndReleases(t *testing.T) {
	clustertest.Run(t, options(keepCount), func(t *testing.T, c *clustertest.Cluster) {
		createChild(c, "stray", "a")
		c.Settle()
		rs := createSubject(c, 1)
		c.Settle()
		wantEqual(t, "adopted", metav1.IsControlledBy(clustertest.Get[child](c, "stray"), rs), true)
		wantEqual(t, "children", countChildren(c), 1)

		clustertest.Edit(c, "stray", func(obj child) { obj.Labels["app"] = "b" })
		c.Settle()
		wantEqual(t, "owners after relabelling", len(clustertest.Get[child](c, "stray").OwnerReferences), 0)
		wantEqual(t, "children", countChildren(c), 1)
	})
}

func TestDeletedOwnerAdoptsNothingWhileTheCacheLags(t *testing.T) {
	clustertest.RunWith(t, clustertest.ClientGo, options(keepCount), func(t *testing.T, c *clustertest.Cluster) {
		rs := createSubject(c, 0)
		c.Settle()
		defer c.Lag("replicasets")()
		c.Delete(rs)
		createChild(c, "stray", "a")
		c.Advance(time.Minute)
		wantEqual(t, "owners", len(clustertest.Get[child](c, "stray").OwnerReferences), 0)
	})
}

func TestWritesOnAStaleReadDoNoHarm(t *testing.T) {
	opts := options(func(v control.View, _ subject) (p plan) {
		if obj, found := children.Get(v, "default", "edited"); found && obj.Labels["app"] == "old" {
			p.Add(children.Update(obj, touch))
		}
		if obj, found := children.Get(v, "default", "replaced"); found && obj.Labels["app"] == "old" {
			p.Add(children.Delete(obj))
		}
		return p
	})
	clustertest.RunWith(t, clustertest.ClientGo, opts, func(t *testing.T, c *clustertest.Cluster) {
		createChild(c, "edited", "old")
		createChild(c, "replaced", "old")
		c.Settle()
		defer c.Lag("serviceaccounts")()
		clustertest.Edit(c, "edited", func(obj child) { obj.Labels["app"] = "new" })
		c.Delete(clustertest.Get[child](c, "replaced"))
		createChild(c, "replaced", "new")
		updates := c.CountWrites("update", "serviceaccounts")
		createSubject(c, 0)
		c.Settle()
		wantEqual(t, "an update was tried", updates() > 0, true)
		wantEqual(t, "untouched objects", len(clustertest.List[child](c, "app=new")), 2)
	})
}

func TestBrokenPlanBlocksNoOtherObjectAndChangesNothing(t *testing.T) {
	for name, broken := range map[string]func(control.View, subject) plan{
		"panic": func(control.View, subject) plan { panic("a bug") },
		"undeclared read": func(v control.View, rs subject) plan {
			kinds.Nodes.Get(v, "", "n")
			return keepCount(v, rs)
		},
		"undeclared write": func(_ control.View, rs subject) plan {
			return plan{Writes: []control.Write{kinds.ReplicaSets.Delete(rs)}}
		},
	} {
		t.Run(name, func(t *testing.T) {
			opts := options(func(v control.View, rs subject) plan {
				if rs.Generation == 1 {
					return broken(v, rs)
				}
				return keepCount(v, rs)
			})
			clustertest.Run(t, opts, func(t *testing.T, c *clustertest.Cluster) {
				createSubject(c, 1)
				c.Settle()
				wantEqual(t, "children", countChildren(c), 0)
				clustertest.Edit(c, "owner", func(rs subject) { rs.Spec.MinReadySeconds++ })
				c.Settle()
				wantEqual(t, "children once the plan works", countChildren(c), 1)
			})
		})
	}
}

func TestCacheCatchesUpAfterLosingItsWatch(t *testing.T) {
	clustertest.RunWith(t, clustertest.ClientGo, options(keepCount), func(t *testing.T, c *clustertest.Cluster) {
		createSubject(c, 2)
		c.Settle()
		stop := c.Intercept(func(r faults.Request) (*http.Response, error) {
			if r.Is("watch", "serviceaccounts") || r.Is("list", "serviceaccounts") {
				return faults.Refuse(apierrors.NewServiceUnavailable("down"))
			}
			return r.Send()
		})
		c.Advance(time.Hour) // the running watch times out
		c.Delete(clustertest.List[child](c, "app=a")[0])
		c.Settle()
		wantEqual(t, "children while blind", countChildren(c), 1)
		stop()
		c.Advance(2 * time.Minute)
		wantEqual(t, "children", countChildren(c), 2)
	})
}
