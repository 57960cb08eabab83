package core

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

var services = &registry.Kind[*corev1.Service]{
	Resource:      "services",
	ShortNames:    []string{"svc"},
	Categories:    []string{"all"},
	StoragePrefix: "/services/specs",
	ValidName:     apivalidation.NameIsDNS1035Label,
	Default:       defaultService,
	PrepareCreate: func(_ context.Context, svc *corev1.Service) { dropInternalPolicy(&svc.Spec) },
	PrepareUpdate: func(_ context.Context, svc, old *corev1.Service) {
		dropInternalPolicy(&svc.Spec)
		dropLeftovers(&svc.Spec, &old.Spec)
		if !isLoadBalancer(&svc.Spec) {
			svc.Status.LoadBalancer = corev1.LoadBalancerStatus{}
		}
	},
	Validate:            check.Rules(validateService),
	ValidateUpdate:      check.UpdateRules(validateServiceUpdate),
	Warn:                serviceWarnings,
	CreateOnUpdate:      true,
	DeleteReturnsObject: true,
	Fields: map[string]func(*corev1.Service) string{
		"spec.clusterIP": func(svc *corev1.Service) string { return svc.Spec.ClusterIP },
		"spec.type":      serviceType,
	},
	Columns: []registry.Column[*corev1.Service]{
		registry.Text("Type", "How the Service is exposed.", serviceType),
		registry.Text("Cluster-IP", "Its address inside the cluster.", func(svc *corev1.Service) string {
			return cmp.Or(svc.Spec.ClusterIP, none)
		}),
		registry.Text("External-IP", "Its addresses outside the cluster.", externalAddressesCell),
		registry.Text("Port(s)", "Its ports, with their node ports.", servicePortsCell),
		registry.Age[*corev1.Service](),
		registry.Text("Selector", "Which Pods get its traffic.", func(svc *corev1.Service) string {
			return labels.FormatLabels(svc.Spec.Selector)
		}).Wide(),
	},
	Status: &registry.Status[*corev1.Service]{Validate: check.UpdateRules(validateServiceStatus)},
	Routes: func(s *registry.Storage[*corev1.Service]) registry.Routes {
		endpoints := registry.StorageOf[*corev1.Endpoints](s.Env)
		s.AfterDelete = func(deleted runtime.Object, options *metav1.DeleteOptions) {
			if len(options.DryRun) == 0 {
				utilruntime.HandleError(deleteEndpointsOf(endpoints, deleted.(*corev1.Service)))
			}
			// At once, so that the next request finds it again. If this fails, Env.Maintain brings it back.
			utilruntime.HandleError(s.Ensure(context.Background(), serverService(s.Env)))
		}
		return registry.Routes{"": newServiceRoute(s), "proxy": refusedProxy{&corev1.ServiceProxyOptions{}}}
	},
	Start:     startServerService,
	Essential: serverServiceKey,
}

// deleteEndpointsOf deletes the Endpoints of a deleted Service. They have no owner reference, so they would stay for
// good where the endpoint controller does not run. Those of the server's own Service stay, since that is back at once.
func deleteEndpointsOf(endpoints *registry.Storage[*corev1.Endpoints], svc *corev1.Service) error {
	if svc.Namespace == metav1.NamespaceDefault && svc.Name == serverServiceName {
		return nil
	}
	ctx := request.WithNamespace(context.Background(), svc.Namespace)
	_, _, err := endpoints.Delete(ctx, svc.Name, rest.ValidateAllObjectFunc, &metav1.DeleteOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

func serviceType(svc *corev1.Service) string { return string(svc.Spec.Type) }

func isHeadless(spec *corev1.ServiceSpec) bool {
	return slices.Equal(spec.ClusterIPs, []string{corev1.ClusterIPNone})
}

func isExternalName(spec *corev1.ServiceSpec) bool {
	return spec.Type == corev1.ServiceTypeExternalName
}

func isLoadBalancer(spec *corev1.ServiceSpec) bool {
	return spec.Type == corev1.ServiceTypeLoadBalancer
}

func mayHaveNodePorts(spec *corev1.ServiceSpec) bool {
	return spec.Type == corev1.ServiceTypeNodePort || isLoadBalancer(spec)
}

// getsNodePorts reports whether ports that ask for no node port are given one.
func getsNodePorts(spec *corev1.ServiceSpec) bool {
	return spec.Type == corev1.ServiceTypeNodePort || isLoadBalancer(spec) && ptr.Deref(spec.AllocateLoadBalancerNodePorts, true)
}

func needsHealthCheck(spec *corev1.ServiceSpec) bool {
	return isLoadBalancer(spec) && spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal
}

func takesExternalTraffic(spec *corev1.ServiceSpec) bool {
	return mayHaveNodePorts(spec) || spec.Type == corev1.ServiceTypeClusterIP && len(spec.ExternalIPs) > 0
}

// nodePortsOf leaves out the health check's port.
func nodePortsOf(spec *corev1.ServiceSpec) sets.Set[int32] {
	ports := sets.New[int32]()
	for _, port := range spec.Ports {
		ports.Insert(port.NodePort)
	}
	return ports.Delete(0)
}

func defaultService(svc *corev1.Service) {
	spec := &svc.Spec
	spec.Type = cmp.Or(spec.Type, corev1.ServiceTypeClusterIP)
	spec.SessionAffinity = cmp.Or(spec.SessionAffinity, corev1.ServiceAffinityNone)
	switch spec.SessionAffinity {
	case corev1.ServiceAffinityNone:
		spec.SessionAffinityConfig = nil
	case corev1.ServiceAffinityClientIP:
		config := cmp.Or(spec.SessionAffinityConfig, &corev1.SessionAffinityConfig{})
		config.ClientIP = cmp.Or(config.ClientIP, &corev1.ClientIPConfig{})
		config.ClientIP.TimeoutSeconds = cmp.Or(config.ClientIP.TimeoutSeconds, new(corev1.DefaultClientIPServiceAffinitySeconds))
		spec.SessionAffinityConfig = config
	}
	for i := range spec.Ports {
		port := &spec.Ports[i]
		port.Protocol = cmp.Or(port.Protocol, corev1.ProtocolTCP)
		if port.TargetPort == intstr.FromInt32(0) || port.TargetPort == intstr.FromString("") {
			port.TargetPort = intstr.FromInt32(port.Port)
		}
	}
	if takesExternalTraffic(spec) {
		spec.ExternalTrafficPolicy = cmp.Or(spec.ExternalTrafficPolicy, corev1.ServiceExternalTrafficPolicyCluster)
	}
	if !isExternalName(spec) {
		spec.InternalTrafficPolicy = cmp.Or(spec.InternalTrafficPolicy, new(corev1.ServiceInternalTrafficPolicyCluster))
	}
	if isLoadBalancer(spec) {
		spec.AllocateLoadBalancerNodePorts = cmp.Or(spec.AllocateLoadBalancerNodePorts, new(true))
		for i := range svc.Status.LoadBalancer.Ingress {
			if ingress := &svc.Status.LoadBalancer.Ingress[i]; ingress.IP != "" {
				ingress.IPMode = cmp.Or(ingress.IPMode, new(corev1.LoadBalancerIPModeVIP))
			}
		}
	}
}

// dropInternalPolicy removes what means nothing to a DNS alias. A misspelt policy stays, to be refused.
func dropInternalPolicy(spec *corev1.ServiceSpec) {
	policy := ptr.Deref(spec.InternalTrafficPolicy, "")
	if isExternalName(spec) &&
		(policy == corev1.ServiceInternalTrafficPolicyCluster || policy == corev1.ServiceInternalTrafficPolicyLocal) {
		spec.InternalTrafficPolicy = nil
	}
}

// dropLeftovers clears what only the Service's former type could have, unless the update changed it.
// So a client can change the type without knowing which fields the server once filled in.
func dropLeftovers(spec, was *corev1.ServiceSpec) {
	if isExternalName(spec) && !isExternalName(was) {
		if spec.ClusterIP == was.ClusterIP && slices.Equal(spec.ClusterIPs, was.ClusterIPs) {
			spec.ClusterIP, spec.ClusterIPs = "", nil
		}
		clearIfSame(&spec.IPFamilies, was.IPFamilies)
		clearIfSame(&spec.IPFamilyPolicy, was.IPFamilyPolicy)
	}
	if mayHaveNodePorts(was) && !mayHaveNodePorts(spec) && nodePortsOf(was).IsSuperset(nodePortsOf(spec)) {
		for i := range spec.Ports {
			spec.Ports[i].NodePort = 0
		}
	}
	if needsHealthCheck(was) && !needsHealthCheck(spec) {
		clearIfSame(&spec.HealthCheckNodePort, was.HealthCheckNodePort)
	}
	if isLoadBalancer(was) && !isLoadBalancer(spec) {
		clearIfSame(&spec.AllocateLoadBalancerNodePorts, was.AllocateLoadBalancerNodePorts)
		clearIfSame(&spec.LoadBalancerClass, was.LoadBalancerClass)
	}
	if takesExternalTraffic(was) && !takesExternalTraffic(spec) {
		clearIfSame(&spec.ExternalTrafficPolicy, was.ExternalTrafficPolicy)
	}
}

func clearIfSame[T any](value *T, old T) {
	if same(*value, old) {
		var zero T
		*value = zero
	}
}
