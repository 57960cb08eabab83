package core

import (
	"cmp"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

func externalAddressesCell(svc *corev1.Service) string {
	switch spec := &svc.Spec; spec.Type {
	case corev1.ServiceTypeExternalName:
		return spec.ExternalName
	case corev1.ServiceTypeLoadBalancer:
		balancers := sets.New[string]()
		for _, ingress := range svc.Status.LoadBalancer.Ingress {
			balancers.Insert(cmp.Or(ingress.IP, ingress.Hostname))
		}
		return cmp.Or(strings.Join(append(sets.List(balancers.Delete("")), spec.ExternalIPs...), ","), "<pending>")
	default:
		return cmp.Or(strings.Join(spec.ExternalIPs, ","), none)
	}
}

func servicePortsCell(svc *corev1.Service) string {
	var ports []string
	for _, port := range svc.Spec.Ports {
		if port.NodePort > 0 {
			ports = append(ports, fmt.Sprintf("%d:%d/%s", port.Port, port.NodePort, port.Protocol))
		} else {
			ports = append(ports, fmt.Sprintf("%d/%s", port.Port, port.Protocol))
		}
	}
	return cmp.Or(strings.Join(ports, ","), none)
}
