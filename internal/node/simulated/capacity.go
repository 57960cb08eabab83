package simulated

import (
	"encoding/json"
	"maps"
	"regexp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"
)

// lastResources is the annotation that holds the capacity and allocatable that the node last saw. They tell which of
// the two somebody has changed since. A numbered node with the default capacity goes without it.
const lastResources = "setpoint.dev/last-resources"

type nodeResources struct {
	Capacity    corev1.ResourceList `json:"capacity"`
	Allocatable corev1.ResourceList `json:"allocatable"`
}

func defaultCapacity() corev1.ResourceList {
	return corev1.ResourceList{
		corev1.ResourceCPU:              resource.MustParse("32"),
		corev1.ResourceMemory:           resource.MustParse("128Gi"),
		corev1.ResourceEphemeralStorage: resource.MustParse("1Ti"),
		corev1.ResourcePods:             resource.MustParse("110"),
	}
}

// usualResources are those that every node has.
var usualResources = slices.Collect(maps.Keys(defaultCapacity()))

func ofUsualResources(list corev1.ResourceList) corev1.ResourceList {
	list = maps.Clone(list)
	maps.DeleteFunc(list, func(name corev1.ResourceName, _ resource.Quantity) bool {
		return !slices.Contains(usualResources, name)
	})
	return list
}

// followCapacity changes the allocatable of a node with defaults as its capacity has changed, and keeps what was
// reserved. An amount that somebody has set in allocatable stays.
func followCapacity(node *corev1.Node) {
	var last nodeResources
	defaults := nodeResources{defaultCapacity(), defaultCapacity()}
	if text, noted := node.Annotations[lastResources]; noted {
		last = parseResources(text)
	} else if isNumbered(node) {
		last = defaults
	}
	status := &node.Status
	for name, before := range last.Capacity {
		capacity, exists := status.Capacity[name]
		switch allocatable := last.Allocatable[name]; {
		case !status.Allocatable[name].Equal(allocatable):
		case !exists:
			delete(status.Allocatable, name)
		case !capacity.Equal(before):
			reserved, left := before.DeepCopy(), capacity.DeepCopy()
			if reserved.Sub(allocatable); reserved.Sign() > 0 {
				left.Sub(reserved)
			}
			if left.Sign() < 0 {
				left.Set(0)
			}
			status.Allocatable[name] = left
		}
	}
	if current := (nodeResources{status.Capacity, status.Allocatable}); !equality.Semantic.DeepEqual(current, last) {
		text, _ := json.Marshal(current) // quantities always encode
		node.Annotations[lastResources] = string(text)
	}
}

// parseResources returns nothing for a spoilt annotation.
func parseResources(text string) (parsed nodeResources) {
	// Anybody who can edit the Node can put a quantity here that would take minutes to expand.
	if hugeExponent.MatchString(text) || json.Unmarshal([]byte(text), &parsed) != nil {
		return nodeResources{}
	}
	return parsed
}

var hugeExponent = regexp.MustCompile(`[eE][-+]?[0-9]{3,}\s*["},]|\\`)
