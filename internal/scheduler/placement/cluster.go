// Package placement decides on which node a Pod should run, which Pods must make way for it, or why it
// fits nowhere. It keeps account of the cluster as it is told of it, and has no clock and no client.
package placement

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
)

// A Cluster is the nodes and what is placed on them. It is not safe for concurrent use.
type Cluster struct {
	Storage

	// byName also has the nodes that Pods name but that do not exist, since they may yet appear.
	byName map[string]*node
	// nodes are those that exist, in a shuffled order: any run of them has all zones and pools in it.
	nodes []*node
	// cursor is where in nodes the next search begins.
	cursor     int
	census     census
	namespaces map[string]labels.Set
	budgets    map[string]map[string]budget // by namespace and name
	// doomed are the victims whose deletion does not show yet.
	doomed sets.Set[types.UID]
	// precedents has each controller's latest Pod that fitted nowhere. Any change that could alter that empties it.
	precedents map[types.UID]precedent
	// domains has the answers of domainsOf that go by topology keys alone, until a node changes.
	domains map[string][]string
}

// NewCluster returns a Cluster without nodes.
func NewCluster() *Cluster {
	return &Cluster{
		Storage: newStorage(), census: newCensus(), byName: map[string]*node{}, namespaces: map[string]labels.Set{},
		budgets: map[string]map[string]budget{}, doomed: sets.New[types.UID](),
	}
}

// NodeChangeMatters reports whether an update can change where Pods fit. A heartbeat cannot.
func NodeChangeMatters(old, new *corev1.Node) bool {
	return old.Spec.Unschedulable != new.Spec.Unschedulable ||
		!maps.Equal(old.Labels, new.Labels) ||
		!equality.Semantic.DeepEqual(old.Spec.Taints, new.Spec.Taints) ||
		!equality.Semantic.DeepEqual(old.Status.Allocatable, new.Status.Allocatable)
}

// SetNode adds or updates a node.
func (c *Cluster) SetNode(object *corev1.Node) {
	n := c.account(object.Name)
	n.setObject(object)
	c.census.rezone(n, object.Labels[corev1.LabelTopologyZone])
	c.precedents, c.domains = nil, nil
	if at, found := c.position(n); !found {
		c.nodes = slices.Insert(c.nodes, at, n)
	}
}

// RemoveNode takes a node away. Its Pods still count if it returns.
func (c *Cluster) RemoveNode(name string) {
	if n := c.existing(name); n != nil {
		at, _ := c.position(n)
		c.census.rezone(n, "")
		n.object, c.nodes, c.precedents, c.domains = nil, slices.Delete(c.nodes, at, at+1), nil, nil
		c.closeIfUnused(n)
	}
}

// SetNamespace records a namespace's labels, by which affinity rules can select it.
func (c *Cluster) SetNamespace(namespace *corev1.Namespace) {
	c.namespaces[namespace.Name], c.precedents = namespace.Labels, nil
}

// RemoveNamespace forgets a namespace's labels.
func (c *Cluster) RemoveNamespace(name string) {
	delete(c.namespaces, name)
	c.precedents = nil
}

// Placed returns the version of a Pod that counts against a node, or nil.
func (c *Cluster) Placed(uid types.UID, nodeName string) *Pod {
	if n := c.byName[nodeName]; n != nil {
		return n.pods[uid]
	}
	return nil
}

// Place counts a Pod against a node, in place of any earlier version of it there.
func (c *Cluster) Place(pod *Pod, nodeName string) {
	c.Release(pod.UID, nodeName)
	n := c.account(nodeName)
	n.pods[pod.UID] = pod
	c.count(pod, n, arrives)
}

// Release undoes Place. It returns the Pod, or nil if there was nothing to undo.
func (c *Cluster) Release(uid types.UID, nodeName string) *Pod {
	pod := c.Placed(uid, nodeName)
	if pod != nil {
		n := c.byName[nodeName]
		delete(n.pods, uid)
		c.count(pod, n, leaves)
		c.closeIfUnused(n)
	}
	return pod
}

func (c *Cluster) count(pod *Pod, n *node, delta int) {
	n.use(pod, delta)
	n.priorities.add(pod.priority, delta)
	c.census.count(pod, n, delta)
	c.precedents = nil
}

// Nominate keeps room on a node for a Pod, against all Pods of the same or a lower priority.
func (c *Cluster) Nominate(pod *Pod, nodeName string) {
	n := c.account(nodeName)
	if n.nominees == nil {
		n.nominees = map[types.UID]*Pod{}
	}
	n.nominees[pod.UID], c.precedents = pod, nil
}

// Withdraw undoes Nominate.
func (c *Cluster) Withdraw(uid types.UID, nodeName string) {
	if n := c.byName[nodeName]; n != nil {
		delete(n.nominees, uid)
		c.precedents = nil
		c.closeIfUnused(n)
	}
}

// Nominees returns the Pods for which a node keeps room.
func (c *Cluster) Nominees(nodeName string) []types.UID {
	if n := c.byName[nodeName]; n != nil {
		return slices.Collect(maps.Keys(n.nominees))
	}
	return nil
}

func (c *Cluster) existing(name string) *node {
	if n := c.byName[name]; n != nil && n.object != nil {
		return n
	}
	return nil
}

func (c *Cluster) account(name string) *node {
	if c.byName[name] == nil {
		c.byName[name] = newNode(name)
	}
	return c.byName[name]
}

func (c *Cluster) closeIfUnused(n *node) {
	if n.object == nil && len(n.pods)+len(n.nominees) == 0 {
		delete(c.byName, n.name)
	}
}

func (c *Cluster) position(n *node) (at int, found bool) {
	return slices.BinarySearchFunc(c.nodes, n, func(a, b *node) int { return cmp.Or(cmp.Compare(a.lot, b.lot), cmp.Compare(a.name, b.name)) })
}
