// Package quota calculates how much of a ResourceQuota an object uses, and which quotas it is in the scope of. The
// admission plugin and the ResourceQuota controller both use it, so that their counts agree.
package quota

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

const countPrefix = "count/"

// The resources whose usage depends on an object's spec. All others are only counted, for which metadata is enough.
var (
	Pods           = corev1.Resource("pods")
	Services       = corev1.Resource("services")
	VolumeClaims   = corev1.Resource("persistentvolumeclaims")
	ResourceClaims = resourcev1.Resource("resourceclaims")
)

// countedByBareName are the core resources whose count also goes by a name without countPrefix.
var countedByBareName = []string{
	"configmaps", "persistentvolumeclaims", "replicationcontrollers", "resourcequotas", "secrets", "services",
}

// ConsumingResource returns the API resource whose objects count against an entry of spec.hard, if there is one.
func ConsumingResource(name corev1.ResourceName) (consumer schema.GroupResource, known bool) {
	text := string(name)
	switch counted, isCount := strings.CutPrefix(text, countPrefix); {
	case isCount:
		return schema.ParseGroupResource(counted), true
	case slices.Contains(countedByBareName, text):
		return corev1.Resource(text), true
	case name == corev1.ResourceServicesNodePorts, name == corev1.ResourceServicesLoadBalancers:
		return Services, true
	case isVolumeClaimResource(name):
		return VolumeClaims, true
	case strings.HasSuffix(text, corev1.ResourceClaimsPerClass):
		return ResourceClaims, true
	case isPodResource(name):
		return Pods, true
	}
	return consumer, false
}

// Usage returns the quota usage of one object of a resource. The function reached reports whether a time has passed.
func Usage(of schema.GroupResource, obj runtime.Object, reached func(time.Time) bool) corev1.ResourceList {
	usage := corev1.ResourceList{corev1.ResourceName(countPrefix + of.String()): count(1)}
	if of.Group == "" && slices.Contains(countedByBareName, of.Resource) {
		usage[corev1.ResourceName(of.Resource)] = count(1)
	}
	switch obj := obj.(type) {
	case *corev1.Pod:
		addPod(usage, obj, reached)
	case *corev1.Service:
		addService(usage, obj)
	case *corev1.PersistentVolumeClaim:
		addVolumeClaim(usage, obj)
	case *resourcev1.ResourceClaim:
		addResourceClaim(usage, obj)
	}
	return usage
}

// Used sums the usage of those objects that are in a quota's scope. The result has an entry, possibly zero, for each of
// names that the resource counts against, and no others.
func Used[T runtime.Object](quota *corev1.ResourceQuota, names []corev1.ResourceName, of schema.GroupResource, objects []T,
	reached func(time.Time) bool,
) corev1.ResourceList {
	used := corev1.ResourceList{}
	for _, name := range MatchingResources(of, names) {
		used[name] = count(0)
	}
	if len(used) == 0 {
		return used
	}
	for _, obj := range objects {
		if !InScope(quota, obj) {
			continue
		}
		for name, amount := range Usage(of, obj, reached) {
			if sum, limited := used[name]; limited {
				sum.Add(amount)
				used[name] = sum
			}
		}
	}
	return used
}

// MatchingResources returns those of the quota entries in names that objects of a resource count against.
func MatchingResources(of schema.GroupResource, names []corev1.ResourceName) []corev1.ResourceName {
	return slices.DeleteFunc(slices.Clone(names), func(name corev1.ResourceName) bool {
		consumer, known := ConsumingResource(name)
		return !known || consumer != of
	})
}

func count(n int64) resource.Quantity { return *resource.NewQuantity(n, resource.DecimalSI) }

func addService(usage corev1.ResourceList, service *corev1.Service) {
	var nodePorts, balancers int64
	if service.Spec.Type == corev1.ServiceTypeLoadBalancer {
		balancers = 1
	}
	allocates := service.Spec.AllocateLoadBalancerNodePorts
	for _, port := range service.Spec.Ports {
		if service.Spec.Type == corev1.ServiceTypeNodePort ||
			balancers > 0 && (allocates == nil || *allocates || port.NodePort != 0) {
			nodePorts++
		}
	}
	usage[corev1.ResourceServicesNodePorts], usage[corev1.ResourceServicesLoadBalancers] = count(nodePorts), count(balancers)
}
