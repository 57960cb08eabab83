package podspec

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/setpoint/setpoint/internal/api/poddefaults"
)

// DefaultPod is Default, plus the values that a template leaves open until a Pod is made from it.
func DefaultPod(pod *corev1.Pod) {
	spec := &pod.Spec
	poddefaults.Spec(spec)
	spec.EnableServiceLinks = cmp.Or(spec.EnableServiceLinks, new(corev1.DefaultEnableServiceLinks))
	if *spec.TerminationGracePeriodSeconds < 0 {
		spec.TerminationGracePeriodSeconds = new(int64(1))
	}
	for c := range Containers(spec) {
		fillMissing(&c.Resources.Requests, c.Resources.Limits)
		if spec.HostNetwork {
			for i, port := range c.Ports {
				c.Ports[i].HostPort = cmp.Or(port.HostPort, port.ContainerPort)
			}
		}
	}
	if spec.Resources != nil {
		defaultPodResources(pod)
	}
}

// defaultPodResources has a Pod with limits request what its containers do, or else those limits.
func defaultPodResources(pod *corev1.Pod) {
	own := pod.Spec.Resources
	if len(own.Limits)+len(own.Requests) == 0 {
		return
	}
	for name, limit := range resourcehelper.AggregateContainerLimits(pod, resourcehelper.PodResourcesOptions{}) {
		if _, requested := own.Requests[name]; isHugePages(name) && !requested {
			fillMissing(&own.Limits, corev1.ResourceList{name: limit})
		}
	}
	if len(own.Limits) == 0 {
		return
	}
	for name, request := range resourcehelper.AggregateContainerRequests(pod, resourcehelper.PodResourcesOptions{}) {
		if slices.Contains(computeResources(), name) {
			fillMissing(&own.Requests, corev1.ResourceList{name: request})
		}
	}
	for name, limit := range own.Limits {
		if resourcehelper.IsSupportedPodLevelResource(name) {
			fillMissing(&own.Requests, corev1.ResourceList{name: limit})
		}
	}
}

func fillMissing(list *corev1.ResourceList, from corev1.ResourceList) {
	for name, quantity := range from {
		if _, set := (*list)[name]; set {
			continue
		}
		if *list == nil {
			*list = corev1.ResourceList{}
		}
		(*list)[name] = quantity.DeepCopy()
	}
}

func computeResources() []corev1.ResourceName {
	return []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory}
}

func isHugePages(name corev1.ResourceName) bool {
	return strings.HasPrefix(string(name), corev1.ResourceHugePagesPrefix)
}

// QOSClass ranks a Pod by how firmly its CPU and memory are reserved.
func QOSClass(spec *corev1.PodSpec) corev1.PodQOSClass {
	var all []corev1.ResourceRequirements
	if spec.Resources != nil && len(spec.Resources.Limits)+len(spec.Resources.Requests) > 0 {
		all = append(all, *spec.Resources)
	} else {
		for _, c := range slices.Concat(spec.InitContainers, spec.Containers) {
			all = append(all, c.Resources)
		}
	}
	asks, exact := false, true
	for _, resources := range all {
		for _, name := range computeResources() {
			request, limit := resources.Requests[name], resources.Limits[name]
			asks = asks || request.Sign() > 0 || limit.Sign() > 0
			exact = exact && limit.Sign() > 0 && request.Cmp(limit) == 0
		}
	}
	switch {
	case !asks:
		return corev1.PodQOSBestEffort
	case exact:
		return corev1.PodQOSGuaranteed
	default:
		return corev1.PodQOSBurstable
	}
}
