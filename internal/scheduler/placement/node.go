package placement

import (
	"crypto/sha256"
	"encoding/binary"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// The deltas by which a Pod changes a count.
const (
	podAdded   = 1
	podRemoved = -1
)

// A counter counts by key, and has no entry for a count of zero.
type counter[K comparable] map[K]int

func (t counter[K]) add(key K, delta int) {
	t[key] += delta
	if t[key] == 0 {
		delete(t, key)
	}
}

// A node is a Node with the Pods that are placed on it, like upstream's NodeInfo.
type node struct {
	name          string
	shuffleKey    uint64       // its place in the shuffled order
	object        *corev1.Node // nil while it does not exist
	pods          map[types.UID]*Pod
	nominatedPods map[types.UID]*Pod
	priorities    counter[int32]

	// These are derived from object, so that a search need not read it.
	allocatable  amounts
	zone         string
	imageSizes   map[string]int64
	unrestricted bool // it is schedulable and has no taint

	// These are the totals of its Pods. A search changes them to simulate preemption, and restores them.
	used            amounts
	missingRequests missingRequests
	ports           []hostPort
	claims          counter[types.NamespacedName]
	// These are of the volumes that need no claim.
	attachments counter[attachment]
	disks       counter[*corev1.VolumeSource]
}

func newNode(name string) *node {
	hash := sha256.Sum256([]byte(name))
	return &node{
		name: name, shuffleKey: binary.BigEndian.Uint64(hash[:]), pods: map[types.UID]*Pod{},
		priorities: counter[int32]{}, claims: counter[types.NamespacedName]{},
		attachments: counter[attachment]{}, disks: counter[*corev1.VolumeSource]{},
	}
}

func (n *node) setObject(object *corev1.Node) {
	n.object, n.allocatable = object, amountsOf(object.Status.Allocatable, maxAmount)
	n.unrestricted = !object.Spec.Unschedulable && len(object.Spec.Taints) == 0
}

func (n *node) use(pod *Pod, delta int) {
	n.used.add(pod.requests, delta)
	n.missingRequests.cpu += delta * pod.missingRequests.cpu
	n.missingRequests.memory += delta * pod.missingRequests.memory
	for _, port := range pod.ports {
		if delta == podAdded {
			n.ports = append(n.ports, port)
		} else {
			at := slices.Index(n.ports, port)
			n.ports = slices.Delete(n.ports, at, at+1)
		}
	}
	for _, claim := range pod.Claims {
		n.claims.add(claim, delta)
	}
	for _, a := range pod.attachments {
		n.attachments.add(a, delta)
	}
	for _, disk := range pod.disks {
		n.disks.add(disk, delta)
	}
}

// podsBelow returns the Pods of a lower priority. If there are none, it does not scan the Pods.
func (n *node) podsBelow(priority int32) (lower []*Pod) {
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
type domainCounts map[string]counter[string]

func (d domainCounts) add(n *node, key string, delta int) {
	if value, has := n.domain(key); has {
		if d[key] == nil {
			d[key] = counter[string]{}
		}
		d[key].add(value, delta)
	}
}

func (d domainCounts) addAll(perNode counter[*node], key string, weight int) {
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
