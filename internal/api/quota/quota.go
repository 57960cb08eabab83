// Package quota decides what an object costs, and which ResourceQuotas pay for it. Admission and the
// controller that keeps the quotas' status both count with it, so they agree.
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

// The resources whose objects cost more than their count. For any other, metadata is enough.
var (
	Pods           = corev1.Resource("pods")
	Services       = corev1.Resource("services")
	VolumeClaims   = corev1.Resource("persistentvolumeclaims")
	ResourceClaims = resourcev1.Resource("resourceclaims")
)

// countedByBareName are the core resources whose count also goes by a name without countPrefix.
var countedByBareName = []string{"configmaps", "persistentvolumeclaims", "replicationcontrollers", "resourcequotas", "secrets", "services"}

// Spender returns the resource whose objects use up an entry of a quota's hard limits, if there is one.
func Spender(name corev1.ResourceName) (spender schema.GroupResource, known bool) {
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
	return spender, false
}

// Usage returns what one object of a resource costs. Reached tells whether a time has come.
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

// Used sums what the objects of a resource cost a quota. It has an entry, if only a zero, for each of
// names that the resource spends, and no others.
func Used[T runtime.Object](quota *corev1.ResourceQuota, names []corev1.ResourceName, of schema.GroupResource, objects []T,
	reached func(time.Time) bool,
) corev1.ResourceList {
	used := corev1.ResourceList{}
	for _, name := range SpentBy(of, names) {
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

// SpentBy returns those of the names that objects of a resource use up.
func SpentBy(of schema.GroupResource, names []corev1.ResourceName) []corev1.ResourceName {
	return slices.DeleteFunc(slices.Clone(names), func(name corev1.ResourceName) bool {
		spender, known := Spender(name)
		return !known || spender != of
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
		if service.Spec.Type == corev1.ServiceTypeNodePort || balancers > 0 && (allocates == nil || *allocates || port.NodePort != 0) {
			nodePorts++
		}
	}
	usage[corev1.ResourceServicesNodePorts], usage[corev1.ResourceServicesLoadBalancers] = count(nodePorts), count(balancers)
}
