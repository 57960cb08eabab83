package translate

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/internal/node/podstatus"
)

// podField returns what the downward API says of a Pod.
func (m Machine) podField(pod *corev1.Pod, podIP, fieldPath string) (string, error) {
	path, key, one := strings.Cut(strings.TrimSuffix(fieldPath, "']"), "['")
	mapFields := map[string]map[string]string{"metadata.labels": pod.Labels, "metadata.annotations": pod.Annotations}
	if all, isMap := mapFields[path]; isMap {
		if one {
			return all[key], nil
		}
		var lines []string
		for _, key := range slices.Sorted(maps.Keys(all)) {
			lines = append(lines, key+"="+strconv.Quote(all[key]))
		}
		return strings.Join(lines, "\n"), nil
	}
	value, known := map[string]string{
		"metadata.name":           pod.Name,
		"metadata.namespace":      pod.Namespace,
		"metadata.uid":            string(pod.UID),
		"spec.nodeName":           pod.Spec.NodeName,
		"spec.host":               pod.Spec.NodeName,
		"spec.serviceAccountName": pod.Spec.ServiceAccountName,
		"status.hostIP":           m.HostIP,
		"status.hostIPs":          m.HostIP,
		"status.podIP":            podIP,
		"status.podIPs":           podIP,
	}[fieldPath]
	if !known {
		return "", Unsupported{"the fieldPath " + fieldPath}
	}
	return value, nil
}

// resourceField returns a request or a limit in units of the divisor, rounded up. A missing limit is the node's
// allocatable amount.
func (m Machine) resourceField(pod *corev1.Pod, container string, ref *corev1.ResourceFieldSelector) (string, error) {
	c, found := podstatus.FindContainer(pod, cmp.Or(ref.ContainerName, container))
	if !found {
		return "", fmt.Errorf("resourceFieldRef names the container %q, which the Pod does not have", ref.ContainerName)
	}
	list, text, _ := strings.Cut(ref.Resource, ".")
	name := corev1.ResourceName(text)
	amount := c.Spec.Resources.Requests[name]
	if list == "limits" {
		amount = c.Spec.Resources.Limits[name]
		if amount.IsZero() {
			amount = m.Allocatable[name]
		}
	}
	value, divisor := amount.Value(), cmp.Or(ref.Divisor.Value(), 1)
	if name == corev1.ResourceCPU {
		value, divisor = amount.MilliValue(), cmp.Or(ref.Divisor.MilliValue(), 1000)
	}
	return strconv.FormatInt((value+divisor-1)/divisor, 10), nil
}
