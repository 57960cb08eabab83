// Package nodettl implements the TTL controller. It tells each kubelet for how long it may cache Secrets and
// ConfigMaps, which is longer in a larger cluster.
package nodettl

import (
	"fmt"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

// Controller keeps the annotation node.alpha.kubernetes.io/ttl on every Node.
var Controller = control.Controller[*control.Cluster]{
	Identity: control.Identity{Name: "ttl"},
	For:      control.WholeCluster,
	Uses:     []control.Access{kinds.Nodes.Read(control.Update)},
	Plan:     plan,
}

// A tier is the time to live that suits clusters of some sizes.
type tier struct {
	seconds      string
	fewest, most int
}

// tiers overlap, so that a cluster whose size hovers about a limit does not have all of its nodes rewritten each time.
var tiers = []tier{{"0", 0, 100}, {"15", 90, 500}, {"30", 450, 1000}, {"60", 900, 2000}, {"300", 1800, math.MaxInt}}

func ttlOf(node *corev1.Node) string { return node.Annotations[corev1.ObjectTTLAnnotationKey] }

var nodeTTLs = kinds.Nodes.Only(func(old, cur *corev1.Node) bool { return ttlOf(old) != ttlOf(cur) })

func plan(v control.View, _ *control.Cluster) (p control.Plan[*control.Cluster]) {
	nodes := nodeTTLs.List(v, "", labels.Everything())
	seconds := choose(nodes)
	for _, node := range nodes {
		if ttlOf(node) != seconds {
			p.Add(kinds.Nodes.Update(node, func(node *corev1.Node) {
				metav1.SetMetaDataAnnotation(&node.ObjectMeta, corev1.ObjectTTLAnnotationKey, seconds)
			}))
		}
	}
	p.Why = fmt.Sprintf("%d of %d nodes lack the time to live of %s s", len(p.Writes), len(nodes), seconds)
	return p
}

// choose returns the value that suits the cluster's size. Where two do, it takes the one that more nodes have already.
func choose(nodes []*corev1.Node) string {
	have := map[string]int{}
	for _, node := range nodes {
		have[ttlOf(node)]++
	}
	suitable := slices.DeleteFunc(slices.Clone(tiers), func(t tier) bool { return len(nodes) < t.fewest || len(nodes) > t.most })
	return slices.MaxFunc(suitable, func(a, b tier) int { return have[a.seconds] - have[b.seconds] }).seconds
}
