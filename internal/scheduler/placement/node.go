package placement

import (
	"crypto/sha256"
	"encoding/binary"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// The two ways in which a Pod changes a count.
const (
	arrives = 1
	leaves  = -1
)

// A tally counts things, and has no entry for those that it counts zero of.
type tally[K comparable] map[K]int

func (t tally[K]) add(key K, delta int) {
	if t[key] += delta; t[key] == 0 {
		delete(t, key)
	}
}

// A node is the account of one node.
type node struct {
	name       string
	lot        uint64       // its place in the shuffled order
	object     *corev1.Node // nil while it does not exist
	pods       map[types.UID]*Pod
	nominees   map[types.UID]*Pod
	priorities tally[int32]

	// These are the object's, and spare a search the way there.
	allocatable amounts
	zone        string
	open        bool // to any Pod: it is schedulable, and has no taint

	// What its Pods take. A search changes these to try something out, and changes them back.
	used    amounts
	padding padding
	ports   []hostPort
	claims  tally[types.NamespacedName]
}

func newNode(name string) *node {
	hash := sha256.Sum256([]byte(name))
	return &node{
		name: name, lot: binary.BigEndian.Uint64(hash[:]), pods: map[types.UID]*Pod{},
		priorities: tally[int32]{}, claims: tally[types.NamespacedName]{},
	}
}

func (n *node) setObject(object *corev1.Node) {
	n.object, n.allocatable = object, amountsOf(object.Status.Allocatable, plenty)
	n.open = !object.Spec.Unschedulable && len(object.Spec.Taints) == 0
}

func (n *node) use(pod *Pod, delta int) {
	n.used.add(pod.requests, delta)
	n.padding.cpu += delta * pod.padding.cpu
	n.padding.memory += delta * pod.padding.memory
	for _, port := range pod.ports {
		if delta == arrives {
			n.ports = append(n.ports, port)
		} else {
			at := slices.Index(n.ports, port)
			n.ports = slices.Delete(n.ports, at, at+1)
		}
	}
	for _, claim := range pod.Claims {
		n.claims.add(claim, delta)
	}
}

// below returns the Pods of a lower priority. Finding that there are none costs no look at any Pod.
func (n *node) below(priority int32) (lower []*Pod) {
	for present := range n.priorities {
		if present < priority {
			for _, pod := range n.pods {
				if pod.priority < priority {
					lower = append(lower, pod)
				}
			}
			break
		}
	}
	return lower
}

// domain returns the node's value for a topology key.
func (n *node) domain(key string) (value string, has bool) {
	if n.object != nil {
		value, has = n.object.Labels[key]
	}
	return value, has
}

// domainCounts has a number for some domains: by topology key, and then by its value.
type domainCounts map[string]tally[string]

func (d domainCounts) add(n *node, key string, delta int) {
	if value, has := n.domain(key); has {
		if d[key] == nil {
			d[key] = tally[string]{}
		}
		d[key].add(value, delta)
	}
}

func (d domainCounts) addAll(perNode tally[*node], key string, weight int) {
	for n, count := range perNode {
		d.add(n, key, count*weight)
	}
}

func (d domainCounts) in(n *node, key string) int {
	if value, has := n.domain(key); has {
		return d[key][value]
	}
	return 0
}

// around sums the numbers of all domains that the node is in.
func (d domainCounts) around(n *node) (sum int) {
	for key := range d {
		sum += d.in(n, key)
	}
	return sum
}
