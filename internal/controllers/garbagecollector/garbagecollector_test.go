package garbagecollector_test

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/garbagecollector"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

func TestBackgroundFollowsChains(t *testing.T) {
	bothFeeds(t, func(f fixture) {
		top := f.lease("top", finalizer(hold))
		f.lease("low", blocking(f.account("middle", blocking(top))))
		f.lease("stranger")
		f.remove(top, background)
		f.want("top (deleting)", "middle of top", "low of middle", "stranger")
		f.editLease("top", released)
		f.want("stranger")
	})
}

func TestForegroundWaitsForBlockersOnly(t *testing.T) {
	bothFeeds(t, func(f fixture) {
		top := f.lease("top")
		f.lease("low", blocking(f.account("middle", blocking(top))), finalizer(hold))
		f.lease("aside", ownedBy(top), finalizer(hold))
		f.remove(top, foreground)
		f.want("top (deleting)", "middle of top (deleting)", "low of middle (deleting)", "aside of top (deleting)")
		f.editLease("low", released)
		f.want("aside of top (deleting)")
	})
}

func TestForegroundEndsWhenABlockerStopsBlocking(t *testing.T) {
	bothFeeds(t, func(f fixture) {
		top := f.lease("top")
		f.lease("low", blocking(top), finalizer(hold))
		f.remove(top, foreground)
		f.editLease("low", func(meta *metav1.ObjectMeta) { meta.OwnerReferences[0].BlockOwnerDeletion = nil })
		f.want("low of top (deleting)")
	})
}

func TestForegroundBreaksCycles(t *testing.T) {
	for _, length := range []int{1, 2, 4} {
		t.Run(fmt.Sprint(length), func(t *testing.T) {
			bothFeeds(t, func(f fixture) {
				first := f.lease("first")
				last := first
				for i := 1; i < length; i++ {
					last = f.lease(fmt.Sprint("link-", i), blocking(last))
				}
				f.editLease("first", blocking(last))
				f.remove(first, foreground)
				f.want()
			})
		})
	}
}

func TestOrphanFreesDependents(t *testing.T) {
	bothFeeds(t, func(f fixture) {
		top, other := f.lease("top"), f.lease("other")
		f.lease("low", blocking(f.account("middle", blocking(top))))
		f.lease("shared", ownedBy(top), ownedBy(other))
		f.remove(f.lease("leaving", ownedBy(top), finalizer(hold)), background)
		f.remove(top, orphan)
		f.want("middle", "low of middle", "other", "shared of other", "leaving (deleting)")
	})
}

func TestTheLastOwnerTakesASharedDependent(t *testing.T) {
	bothFeeds(t, func(f fixture) {
		a, b, c := f.lease("a"), f.lease("b"), f.account("c")
		f.lease("shared", blocking(a), blocking(b), blocking(c))
		f.remove(a, background)
		f.want("b", "c", "shared of b,c")
		f.remove(b, foreground)
		f.want("c", "shared of c")
		f.remove(c, background)
		f.want()
	})
}

func TestAnOwnerOfTheSameNameIsAnother(t *testing.T) {
	bothFeeds(t, func(f fixture) {
		first := f.lease("top")
		f.account("old", ownedBy(first))
		f.StopControllers()
		f.remove(first, background)
		f.account("new", ownedBy(f.lease("top")))
		f.StartControllers()
		f.want("top", "new of top")
	})
}

func TestADependentsOwnFinalizerChoosesItsCascade(t *testing.T) {
	for _, policy := range []metav1.DeletionPropagation{background, foreground} {
		t.Run(string(policy), func(t *testing.T) {
			bothFeeds(t, func(f fixture) {
				top := f.lease("top")
				f.lease("spared", blocking(f.account("sparing", blocking(top), finalizer(metav1.FinalizerOrphanDependents))))
				f.lease("slow", blocking(f.account("patient", ownedBy(top),
					finalizer(metav1.FinalizerDeleteDependents))), finalizer(hold))
				f.remove(top, policy)
				f.want("spared", "patient of top (deleting)", "slow of patient (deleting)")
			})
		})
	}
}

func TestAnOwnerOfAnUnknownKindKeepsItsDependent(t *testing.T) {
	bothFeeds(t, func(f fixture) {
		top := f.lease("top")
		f.lease("low", blocking(top), referring(metav1.OwnerReference{
			APIVersion: "example.com/v1", Kind: "Lease", Name: "widget", UID: "1",
		}))
		f.remove(top, foreground)
		f.Advance(time.Hour)
		f.want("low of widget")
	})
}

func TestOnlyTheCopyInAnotherNamespaceGoes(t *testing.T) {
	bothFeeds(t, func(f fixture) {
		top := f.lease("top")
		f.account("child", ownedBy(top))
		f.StopControllers()
		f.account("copy", ownedBy(top), func(meta *metav1.ObjectMeta) { meta.Namespace = metav1.NamespacePublic })
		f.StartControllers()
		f.want("top", "child of top")
		f.wantEvent("copy", "OwnerRefInvalidNamespace")
	})
}

func TestScopes(t *testing.T) {
	bothFeeds(t, func(f fixture) {
		top := f.lease("top")
		node := f.object("v1", "Node", "node", blocking(top))
		f.lease("heartbeat", blocking(node))

		f.remove(top, foreground) // a namespaced object cannot own a Node
		f.want("heartbeat of node")
		f.wantEvent("node", "OwnerRefInvalidNamespace")

		f.remove(node, foreground)
		f.want()
		if _, found := clustertest.Find[*corev1.Node](f.Cluster, "node"); found {
			f.t.Error("the Node is still there")
		}
	})
}

func TestStatusUpdatesCauseNoReconcile(t *testing.T) {
	var reconciles atomic.Int64
	counted := garbagecollector.Controller
	counted.Plan = func(v control.View, obj control.Object) control.Plan[control.Object] {
		reconciles.Add(1)
		return garbagecollector.Controller.Plan(v, obj)
	}
	options := clustertest.Options{Controllers: []string{"serviceaccount"}, Extra: []control.Runner{counted}}
	clustertest.Run(t, options, func(t *testing.T, c *clustertest.Cluster) {
		node := fixture{c, t}.object("v1", "Node", "node")
		c.Create(fmt.Sprintf(`{apiVersion: v1, kind: Pod, spec: {containers: [{name: web, image: nginx}]},
  metadata: {name: web, ownerReferences: [{apiVersion: v1, kind: Node, name: node, uid: %q}]}}`, node.GetUID()))
		c.Settle()
		if reconciles.Swap(0) == 0 {
			t.Fatal("the collector never looked at the Pod")
		}
		clustertest.EditStatus(c, "node", func(node *corev1.Node) { node.Status.NodeInfo.BootID = "2" })
		clustertest.EditStatus(c, "web", func(pod *corev1.Pod) { pod.Status.Message = "busy" })
		c.Advance(time.Hour)
		if n := reconciles.Load(); n > 0 {
			t.Errorf("two status updates cost %d reconciles", n)
		}
	})
}
