package podspec

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/setpoint/setpoint/internal/api/features"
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
}

// DefaultPodResources derives the resources that a Pod leaves open from its containers', if it has any of its own.
func DefaultPodResources(pod *corev1.Pod, set features.Set) {
	own := pod.Spec.Resources
	if own == nil || len(own.Limits)+len(own.Requests) == 0 {
		return
	}
	limits := resourcehelper.AggregateContainerLimits(pod, resourcehelper.PodResourcesOptions{})
	for name, limit := range limits {
		if _, requested := own.Requests[name]; isHugePages(name) && !requested {
			fillMissing(&own.Limits, corev1.ResourceList{name: limit})
		}
	}
	complete := set.Enabled(features.PodLevelResourcesFixDefaulting)
	if len(own.Limits) == 0 && !complete {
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
	for name, request := range own.Requests {
		if limit := limits[name]; complete && resourcehelper.IsSupportedPodLevelResource(name) && allLimit(&pod.Spec, name) {
			if request.Cmp(limit) > 0 {
				limit = request
			}
			fillMissing(&own.Limits, corev1.ResourceList{name: limit})
		}
	}
}

// allLimit reports whether each init and regular container has a limit for the resource.
func allLimit(spec *corev1.PodSpec, name corev1.ResourceName) bool {
	unlimited := func(c corev1.Container) bool {
		_, limited := c.Resources.Limits[name]
		return !limited
	}
	return !slices.ContainsFunc(spec.InitContainers, unlimited) && !slices.ContainsFunc(spec.Containers, unlimited)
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
