package check

import (
	corev1 "k8s.io/api/core/v1"
	netutils "k8s.io/utils/net"
)

// EndpointIP requires an address to which traffic from another machine can be sent.
func (f Field) EndpointIP(text string) bool {
	if !f.IP(text) {
		return false
	}
	ip := netutils.ParseIPSloppy(text)
	return f.Must(!ip.IsUnspecified(), text, "may not be unspecified ("+text+")") &&
		f.Must(!ip.IsLoopback(), text, "may not be in the loopback range (127.0.0.0/8, ::1/128)") &&
		f.Must(!ip.IsLinkLocalUnicast(), text, "may not be in the link-local range (169.254.0.0/16, fe80::/10)") &&
		f.Must(!ip.IsLinkLocalMulticast(), text, "may not be in the link-local multicast range (224.0.0.0/24, ff02::/10)")
}

// PortProtocols checks the protocol and the appProtocol of the port at f.
func (f Field) PortProtocols(protocol corev1.Protocol, appProtocol *string) {
	NeedOneOf(f.Child("protocol"), protocol, corev1.ProtocolSCTP, corev1.ProtocolTCP, corev1.ProtocolUDP)
	if appProtocol != nil {
		f.Child("appProtocol").Is(*appProtocol, QualifiedName)
	}
}
