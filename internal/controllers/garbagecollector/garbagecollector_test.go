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
	bothFeeds(t, func(w world) {
		top := w.lease("top", finalizer(hold))
		w.lease("low", blocking(w.account("middle", blocking(top))))
		w.lease("stranger")
		w.remove(top, background)
		w.want("top (deleting)", "middle of top", "low of middle", "stranger")
		w.editLease("top", released)
		w.want("stranger")
	})
}

func TestForegroundWaitsForBlockersOnly(t *testing.T) {
	bothFeeds(t, func(w world) {
		top := w.lease("top")
		w.lease("low", blocking(w.account("middle", blocking(top))), finalizer(hold))
		w.lease("aside", ownedBy(top), finalizer(hold))
		w.remove(top, foreground)
		w.want("top (deleting)", "middle of top (deleting)", "low of middle (deleting)", "aside of top (deleting)")
		w.editLease("low", released)
		w.want("aside of top (deleting)")
	})
}

func TestForegroundEndsWhenABlockerStopsBlocking(t *testing.T) {
	bothFeeds(t, func(w world) {
		top := w.lease("top")
		w.lease("low", blocking(top), finalizer(hold))
		w.remove(top, foreground)
		w.editLease("low", func(meta *metav1.ObjectMeta) { meta.OwnerReferences[0].BlockOwnerDeletion = nil })
		w.want("low of top (deleting)")
	})
}

func TestForegroundBreaksCycles(t *testing.T) {
	for _, length := range []int{1, 2, 4} {
		t.Run(fmt.Sprint(length), func(t *testing.T) {
			bothFeeds(t, func(w world) {
				first := w.lease("first")
				last := first
				for i := 1; i < length; i++ {
					last = w.lease(fmt.Sprint("link-", i), blocking(last))
				}
				w.editLease("first", blocking(last))
				w.remove(first, foreground)
				w.want()
			})
		})
	}
}

func TestOrphanFreesDependents(t *testing.T) {
	bothFeeds(t, func(w world) {
		top, other := w.lease("top"), w.lease("other")
		w.lease("low", blocking(w.account("middle", blocking(top))))
		w.lease("shared", ownedBy(top), ownedBy(other))
		w.remove(w.lease("leaving", ownedBy(top), finalizer(hold)), background)
		w.remove(top, orphan)
		w.want("middle", "low of middle", "other", "shared of other", "leaving (deleting)")
	})
}

func TestTheLastOwnerTakesASharedDependent(t *testing.T) {
	bothFeeds(t, func(w world) {
		a, b, c := w.lease("a"), w.lease("b"), w.account("c")
		w.lease("shared", blocking(a), blocking(b), blocking(c))
		w.remove(a, background)
		w.want("b", "c", "shared of b,c")
		w.remove(b, foreground)
		w.want("c", "shared of c")
		w.remove(c, background)
		w.want()
	})
}

func TestAnOwnerOfTheSameNameIsAnother(t *testing.T) {
	bothFeeds(t, func(w world) {
		first := w.lease("top")
		w.account("old", ownedBy(first))
		w.StopControllers()
		w.remove(first, background)
		w.account("new", ownedBy(w.lease("top")))
		w.StartControllers()
		w.want("top", "new of top")
	})
}

func TestADependentsOwnFinalizerChoosesItsCascade(t *testing.T) {
	for _, policy := range []metav1.DeletionPropagation{background, foreground} {
		t.Run(string(policy), func(t *testing.T) {
			bothFeeds(t, func(w world) {
				top := w.lease("top")
				w.lease("spared", blocking(w.account("sparing", blocking(top), finalizer(metav1.FinalizerOrphanDependents))))
				w.lease("slow", blocking(w.account("patient", ownedBy(top), finalizer(metav1.FinalizerDeleteDependents))), finalizer(hold))
				w.remove(top, policy)
				w.want("spared", "patient of top (deleting)", "slow of patient (deleting)")
			})
		})
	}
}

func TestAnOwnerOfAnUnknownKindKeepsItsDependent(t *testing.T) {
	bothFeeds(t, func(w world) {
		top := w.lease("top")
		w.lease("low", blocking(top), referring(metav1.OwnerReference{APIVersion: "example.com/v1", Kind: "Lease", Name: "widget", UID: "1"}))
		w.remove(top, foreground)
		w.Advance(time.Hour)
		w.want("low of widget")
	})
}

func TestOnlyTheCopyInAnotherNamespaceGoes(t *testing.T) {
	bothFeeds(t, func(w world) {
		top := w.lease("top")
		w.account("child", ownedBy(top))
		w.StopControllers()
		w.account("copy", ownedBy(top), func(meta *metav1.ObjectMeta) { meta.Namespace = metav1.NamespacePublic })
		w.StartControllers()
		w.want("top", "child of top")
		w.wantEvent("copy", "OwnerRefInvalidNamespace")
	})
}

func TestScopes(t *testing.T) {
	bothFeeds(t, func(w world) {
		top := w.lease("top")
		node := w.object("v1", "Node", "node", blocking(top))
		w.lease("heartbeat", blocking(node))

		w.remove(top, foreground) // a namespaced object cannot own a Node
		w.want("heartbeat of node")
		w.wantEvent("node", "OwnerRefInvalidNamespace")

		w.remove(node, foreground)
		w.want()
		if _, found := clustertest.Find[*corev1.Node](w.Cluster, "node"); found {
			w.t.Error("the Node is still there")
		}
	})
}

func TestStatusUpdatesCostNoPass(t *testing.T) {
	var passes atomic.Int64
	counted := garbagecollector.Controller
	counted.Plan = func(v control.View, obj control.Object) control.Plan[control.Object] {
		passes.Add(1)
		return garbagecollector.Controller.Plan(v, obj)
	}
	options := clustertest.Options{Controllers: []string{"serviceaccount"}, Extra: []control.Runner{counted}}
	clustertest.Run(t, options, func(t *testing.T, c *clustertest.Cluster) {
		node := world{c, t}.object("v1", "Node", "node")
		c.Create(fmt.Sprintf(`{apiVersion: v1, kind: Pod, spec: {containers: [{name: web, image: nginx}]},
  metadata: {name: web, ownerReferences: [{apiVersion: v1, kind: Node, name: node, uid: %q}]}}`, node.GetUID()))
		c.Settle()
		if passes.Swap(0) == 0 {
			t.Fatal("the collector never looked at the Pod")
		}
		clustertest.EditStatus(c, "node", func(node *corev1.Node) { node.Status.NodeInfo.BootID = "2" })
		clustertest.EditStatus(c, "web", func(pod *corev1.Pod) { pod.Status.Message = "busy" })
		c.Advance(time.Hour)
		if n := passes.Load(); n > 0 {
			t.Errorf("two status updates cost %d passes", n)
		}
	})
}
