package core

import (
	"cmp"
	"context"
	"net"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

var endpoints = &registry.Kind[*corev1.Endpoints]{
	Resource:       "endpoints",
	FastPath:       true,
	ShortNames:     []string{"ep"},
	StoragePrefix:  "/services/endpoints",
	CreateOnUpdate: true,
	Default: func(e *corev1.Endpoints) {
		for _, subset := range e.Subsets {
			for i := range subset.Ports {
				subset.Ports[i].Protocol = cmp.Or(subset.Ports[i].Protocol, corev1.ProtocolTCP)
			}
		}
	},
	Validate: check.Rules(validateEndpoints),
	Warn:     endpointsWarnings,
	Columns: []registry.Column[*corev1.Endpoints]{
		registry.Text("Endpoints", "The addresses that are ready, with their ports.", endpointsCell),
		registry.Age[*corev1.Endpoints](),
	},
	Start: func(ctx context.Context, s *registry.Storage[*corev1.Endpoints]) error {
		address := s.Env.Advertised()
		return s.Advertise(ctx, &corev1.Endpoints{
			ObjectMeta: metav1.ObjectMeta{
				Namespace: metav1.NamespaceDefault, Name: serverServiceName,
				Labels: map[string]string{discoveryv1.LabelSkipMirror: "true"},
			},
			Subsets: []corev1.EndpointSubset{{
				Addresses: []corev1.EndpointAddress{{IP: address.Addr().String()}},
				Ports:     []corev1.EndpointPort{{Name: "https", Port: int32(address.Port())}},
			}},
		})
	},
	Essential: serverServiceKey,
}

func validateEndpoints(at check.Field, e *corev1.Endpoints) {
	for at, subset := range check.Each(at.Child("subsets"), e.Subsets) {
		if len(subset.Addresses)+len(subset.NotReadyAddresses) == 0 {
			at.Required("must specify `addresses` or `notReadyAddresses`")
		}
		validateEndpointAddresses(at.Child("addresses"), subset.Addresses)
		validateEndpointAddresses(at.Child("notReadyAddresses"), subset.NotReadyAddresses)
		for at, port := range check.Each(at.Child("ports"), subset.Ports) {
			at.Child("name").Require(port.Name != "" || len(subset.Ports) == 1)
			at.Child("name").IsIfSet(port.Name, check.DNSLabel)
			at.Child("port").Port(port.Port)
			at.PortProtocols(port.Protocol, port.AppProtocol)
		}
	}
}

func validateEndpointAddresses(at check.Field, addresses []corev1.EndpointAddress) {
	for at, address := range check.Each(at, addresses) {
		at.Child("ip").EndpointIP(address.IP)
		at.Child("hostname").IsIfSet(address.Hostname, check.DNSLabel)
		if name := address.NodeName; name != nil {
			at.Child("nodeName").Is(*name, check.DNSSubdomain)
		}
	}
}

func endpointsWarnings(e *corev1.Endpoints, set features.Set) (warnings []string) {
	// The controller only copies what it finds, so it is not the one to tell.
	if !set.Enabled(features.IPAddressWarnings) || e.Labels["endpoints.kubernetes.io/managed-by"] == "endpoint-controller" {
		return nil
	}
	warnOf := func(at *field.Path, addresses []corev1.EndpointAddress) {
		for i, address := range addresses {
			warnings = append(warnings, validation.GetWarningsForIP(at.Index(i).Child("ip"), address.IP)...)
		}
	}
	for i, subset := range e.Subsets {
		at := field.NewPath("subsets").Index(i)
		warnOf(at.Child("addresses"), subset.Addresses)
		warnOf(at.Child("notReadyAddresses"), subset.NotReadyAddresses)
	}
	return warnings
}

func endpointsCell(e *corev1.Endpoints) string {
	if len(e.Subsets) == 0 {
		return none
	}
	// Ports times addresses can be millions, of which only the first few are shown.
	const enough = 3
	var first []string
	total := 0
	for _, subset := range e.Subsets {
		total += len(subset.Addresses) * max(len(subset.Ports), 1)
		addresses := subset.Addresses[:min(len(subset.Addresses), enough)]
		if len(subset.Ports) == 0 {
			for _, address := range addresses {
				first = append(first, address.IP)
			}
		}
		for _, port := range subset.Ports[:min(len(subset.Ports), enough)] {
			for _, address := range addresses {
				first = append(first, net.JoinHostPort(address.IP, strconv.Itoa(int(port.Port))))
			}
		}
	}
	return registry.Abridge(first, total)
}
