package kinds

import (
	networkingv1 "k8s.io/api/networking/v1"

	"github.com/setpoint/setpoint/control"
)

// The kinds that record which addresses Services may have, and do have.
var (
	IPAddresses  = control.ClusterScoped[*networkingv1.IPAddress](networkingv1.SchemeGroupVersion, "ipaddresses")
	ServiceCIDRs = control.ClusterScoped[*networkingv1.ServiceCIDR](networkingv1.SchemeGroupVersion, "servicecidrs")
)
