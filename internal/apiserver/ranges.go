package apiserver

import (
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/api/clusternet"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

// ServiceRanges returns those that are in force. No field is zero.
func (s *Server) ServiceRanges() registry.ServiceRanges { return s.env.Ranges }

// ServiceIPs returns the addresses that the Service default/kubernetes has, or would get if it were created again. They
// differ after a change of the ranges.
func (s *Server) ServiceIPs() []netip.Addr {
	ips := []netip.Addr{s.env.Ranges.ServerIP()}
	if svc, found := registry.Get[*corev1.Service](s.env.Cache, metav1.NamespaceDefault, "kubernetes"); found {
		ips = append(ips, clusternet.ClusterIPs(&svc.Spec)...)
	}
	return slices.Compact(ips)
}
