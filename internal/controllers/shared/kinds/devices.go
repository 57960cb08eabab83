package kinds

import (
	resourcev1 "k8s.io/api/resource/v1"

	"github.com/setpoint/setpoint/control"
)

// The kinds of dynamic resource allocation, beside ResourceClaims. They read as empty where they are not served.
var (
	DeviceClasses = control.ClusterScoped[*resourcev1.DeviceClass](
		resourcev1.SchemeGroupVersion, "deviceclasses")
	DeviceTaintRules = control.ClusterScoped[*resourcev1.DeviceTaintRule](
		resourcev1.SchemeGroupVersion, "devicetaintrules")
	ResourceClaimTemplates = control.Namespaced[*resourcev1.ResourceClaimTemplate](
		resourcev1.SchemeGroupVersion, "resourceclaimtemplates")
	ResourceSlices = control.ClusterScoped[*resourcev1.ResourceSlice](
		resourcev1.SchemeGroupVersion, "resourceslices")
)
