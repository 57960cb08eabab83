// Package placement is the scheduling algorithm. It filters and scores nodes for a Pod, selects victims for preemption,
// or explains why the Pod fits nowhere. It works on a model of the cluster that the caller keeps up to date, and has no
// clock and no client.
package placement

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
)

// A Cluster is a model of the nodes and of the Pods that are bound to them or assumed on them.
//
// It is not safe for concurrent use. That includes Choose and MayFit, which change the nodes' usage to simulate
// preemption and restore it before they return.
type Cluster struct {
	Storage
	Devices

	// byName also has the nodes that Pods name but that do not exist, since they may yet appear.
	byName map[string]*node
	// nodes are those that exist, in a shuffled order, so that a search which ends early still samples all zones.
	nodes []*node
	// cursor is where in nodes the next search begins.
	cursor     int
	podIndex   podIndex
	namespaces map[string]labels.Set
	budgets    map[string]map[string]disruptionBudget // by namespace and name
	// services and controllers have the selectors for the default topology spread: by namespace and name, and by UID.
	services       map[string]map[string]labels.ValidatedSetSelector
	controllers    map[types.UID]*metav1.LabelSelector
	nodesWithImage counter[string]
	// markedVictims are the victims of preemption whose deletion the cache does not show yet.
	markedVictims sets.Set[types.UID]
	// equivalenceCache has, for each controller, its latest Pod that fitted nowhere. Any change that could let such a
	// Pod fit must clear it.
	equivalenceCache map[types.UID]cachedChoice
	// domains caches the results of domainsOf that depend only on topology keys. A change to a node clears it.
	domains map[string][]string
}

// NewCluster returns a Cluster without nodes.
func NewCluster() *Cluster {
	return &Cluster{
		Storage: newStorage(), podIndex: newPodIndex(), byName: map[string]*node{}, namespaces: map[string]labels.Set{},
		budgets: map[string]map[string]disruptionBudget{}, markedVictims: sets.New[types.UID](),
		Devices: newDevices(), services: map[string]map[string]labels.ValidatedSetSelector{},
		controllers: map[types.UID]*metav1.LabelSelector{}, nodesWithImage: counter[string]{},
	}
}

// NodeChangeMatters reports whether an update can change where Pods fit. A heartbeat cannot.
func NodeChangeMatters(old, new *corev1.Node) bool {
	return old.Spec.Unschedulable != new.Spec.Unschedulable ||
		!maps.Equal(old.Labels, new.Labels) ||
		!slices.Equal(old.Status.DeclaredFeatures, new.Status.DeclaredFeatures) ||
		!equality.Semantic.DeepEqual(old.Spec.Taints, new.Spec.Taints) ||
		!equality.Semantic.DeepEqual(old.Status.Allocatable, new.Status.Allocatable)
}

// SetNode adds or updates a node.
func (c *Cluster) SetNode(object *corev1.Node) {
	n := c.ensureNode(object.Name)
	n.setObject(object)
	c.setImages(n, object.Status.Images)
	c.podIndex.rezone(n, object.Labels[corev1.LabelTopologyZone])
	c.equivalenceCache, c.domains = nil, nil
	if at, found := c.position(n); !found {
		c.nodes = slices.Insert(c.nodes, at, n)
	}
}

// RemoveNode takes a node away. Its Pods still count if it returns.
func (c *Cluster) RemoveNode(name string) {
	if n := c.existing(name); n != nil {
		at, _ := c.position(n)
		c.podIndex.rezone(n, "")
		c.setImages(n, nil)
		n.object, c.nodes = nil, slices.Delete(c.nodes, at, at+1)
		c.equivalenceCache, c.domains = nil, nil
		c.dropIfUnused(n)
	}
}

// SetNamespace records a namespace's labels, by which affinity rules can select it.
func (c *Cluster) SetNamespace(namespace *corev1.Namespace) {
	c.namespaces[namespace.Name], c.equivalenceCache = namespace.Labels, nil
}

// RemoveNamespace forgets a namespace's labels.
func (c *Cluster) RemoveNamespace(name string) {
	delete(c.namespaces, name)
	c.equivalenceCache = nil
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
	n := c.ensureNode(nodeName)
	n.pods[pod.UID] = pod
	c.count(pod, n, podAdded)
}

// Release undoes Place. It returns the Pod, or nil if there was nothing to undo.
func (c *Cluster) Release(uid types.UID, nodeName string) *Pod {
	pod := c.Placed(uid, nodeName)
	if pod != nil {
		n := c.byName[nodeName]
		delete(n.pods, uid)
		c.count(pod, n, podRemoved)
		c.dropIfUnused(n)
	}
	return pod
}

func (c *Cluster) count(pod *Pod, n *node, delta int) {
	n.use(pod, delta)
	n.priorities.add(pod.priority, delta)
	c.podIndex.count(pod, n, delta)
	c.equivalenceCache = nil
}

// Nominate keeps room on a node for a Pod, against all Pods of the same or a lower priority.
func (c *Cluster) Nominate(pod *Pod, nodeName string) {
	n := c.ensureNode(nodeName)
	if n.nominatedPods == nil {
		n.nominatedPods = map[types.UID]*Pod{}
	}
	n.nominatedPods[pod.UID], c.equivalenceCache = pod, nil
}

// RemoveNomination undoes Nominate.
func (c *Cluster) RemoveNomination(uid types.UID, nodeName string) {
	if n := c.byName[nodeName]; n != nil {
		delete(n.nominatedPods, uid)
		c.equivalenceCache = nil
		c.dropIfUnused(n)
	}
}

// NominatedPods returns the Pods for which a node keeps room.
func (c *Cluster) NominatedPods(nodeName string) []types.UID {
	if n := c.byName[nodeName]; n != nil {
		return slices.Collect(maps.Keys(n.nominatedPods))
	}
	return nil
}

func (c *Cluster) existing(name string) *node {
	if n := c.byName[name]; n != nil && n.object != nil {
		return n
	}
	return nil
}

func (c *Cluster) ensureNode(name string) *node {
	if c.byName[name] == nil {
		c.byName[name] = newNode(name)
	}
	return c.byName[name]
}

func (c *Cluster) dropIfUnused(n *node) {
	if n.object == nil && len(n.pods)+len(n.nominatedPods) == 0 {
		delete(c.byName, n.name)
	}
}

func (c *Cluster) position(n *node) (at int, found bool) {
	return slices.BinarySearchFunc(c.nodes, n, func(a, b *node) int {
		return cmp.Or(cmp.Compare(a.shuffleKey, b.shuffleKey), cmp.Compare(a.name, b.name))
	})
}
