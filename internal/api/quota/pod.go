package quota

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"
)

const (
	requestsPrefix = corev1.DefaultResourceRequestsPrefix
	limitsPrefix   = "limits."
)

// computeResources are the resources that a quota can limit in three ways: by their own name, as requests and as
// limits.
var computeResources = []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourceEphemeralStorage}

func isHugePages(name corev1.ResourceName) bool {
	return strings.HasPrefix(string(name), corev1.ResourceHugePagesPrefix)
}

func isExtended(name corev1.ResourceName) bool {
	return strings.Contains(string(name), "/") && !strings.Contains(string(name), corev1.ResourceDefaultNamespacePrefix)
}

// splitPrefix takes the prefix, if any, off the name of an entry in a quota.
func splitPrefix(name corev1.ResourceName) (prefix string, bare corev1.ResourceName) {
	for _, prefix := range []string{requestsPrefix, limitsPrefix} {
		if rest, found := strings.CutPrefix(string(name), prefix); found {
			return prefix, corev1.ResourceName(rest)
		}
	}
	return "", name
}

func isPodResource(name corev1.ResourceName) bool {
	prefix, bare := splitPrefix(name)
	return name == corev1.ResourcePods || slices.Contains(computeResources, bare) ||
		prefix != limitsPrefix && isHugePages(bare) || prefix == requestsPrefix && isExtended(bare)
}

func addPod(usage corev1.ResourceList, pod *corev1.Pod, reached func(time.Time) bool) {
	if pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
		return
	}
	// A Pod stops counting once its grace period is over. One that is stuck terminating on a lost node would otherwise
	// block its replacement for ever.
	if deleted, grace := pod.DeletionTimestamp, pod.DeletionGracePeriodSeconds; deleted != nil && grace != nil &&
		reached(deleted.Add(time.Duration(*grace)*time.Second)) {
		return
	}
	usage[corev1.ResourcePods] = count(1)
	sum := resourcehelper.PodResourcesOptions{UseStatusResources: true}
	for name, amount := range resourcehelper.PodRequests(pod, sum) {
		usage[requestsPrefix+name] = amount
		if !isExtended(name) {
			usage[name] = amount
		}
	}
	for name, amount := range resourcehelper.PodLimits(pod, sum) {
		if slices.Contains(computeResources, name) {
			usage[limitsPrefix+name] = amount
		}
	}
}

// ContainersMissing returns the names of the containers that lack the request or limit which a quota's entry constrains. As
// upstream, it requires them only for CPU and memory.
func ContainersMissing(pod *corev1.Pod, name corev1.ResourceName) (containers []string) {
	prefix, bare := splitPrefix(name)
	if bare != corev1.ResourceCPU && bare != corev1.ResourceMemory || resourcehelper.IsPodLevelResourcesSet(pod) {
		return nil
	}
	for _, c := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
		list := c.Resources.Requests
		if prefix == limitsPrefix {
			list = c.Resources.Limits
		}
		if _, stated := list[bare]; !stated {
			containers = append(containers, c.Name)
		}
	}
	slices.Sort(containers)
	return containers
}
