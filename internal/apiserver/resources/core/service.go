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
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/api/clusternet"
	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
	"github.com/setpoint/setpoint/internal/apiserver/resources/networking"
)

var services = &registry.Kind[*corev1.Service]{
	Resource:      "services",
	ShortNames:    []string{"svc"},
	Categories:    []string{"all"},
	StoragePrefix: "/services/specs",
	ValidName:     apivalidation.NameIsDNSLabel,
	Default:       defaultService,
	DefaultGated:  defaultIPModes,
	Drop:          dropFromService,
	PrepareUpdate: func(ctx context.Context, svc, old *corev1.Service) {
		dropLeftovers(&svc.Spec, &old.Spec)
		if !isLoadBalancer(&svc.Spec) && (isLoadBalancer(&old.Spec) || !features.From(ctx).Enabled(features.AllowServiceLBStatusOnNonLB)) {
			svc.Status.LoadBalancer = corev1.LoadBalancerStatus{}
		}
	},
	Validate:            check.Rules(validateService),
	ValidateCreate:      check.Rules(validateServiceName),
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
	Status: &registry.Status[*corev1.Service]{Validate: check.UpdateRules(validateServiceStatus), Warn: serviceStatusWarnings},
	Routes: func(s *registry.Storage[*corev1.Service]) registry.Routes {
		s.Decorator = hideInternalPolicy
		endpoints := registry.StorageOf[*corev1.Endpoints](s.Env)
		s.AfterDelete = func(deleted runtime.Object, options *metav1.DeleteOptions) {
			svc := deleted.(*corev1.Service)
			name := types.NamespacedName{Namespace: svc.Namespace, Name: svc.Name}
			if len(options.DryRun) > 0 {
				return
			}
			if name == serverServiceKey[0] {
				// At once, so that the next request finds it again. If this fails, Env.Maintain brings it back.
				utilruntime.HandleError(s.Ensure(context.Background(), serverService(s.Env)))
			} else {
				utilruntime.HandleError(deleteEndpointsOf(endpoints, svc))
			}
			networking.RecordAddresses(s.Env, name, clusternet.ClusterIPs(&svc.Spec))
		}
		return registry.Routes{"": newServiceRoute(s), "proxy": refusedProxy{&corev1.ServiceProxyOptions{}}}
	},
	Start:     startServerService,
	Essential: serverServiceKey,
}

// deleteEndpointsOf deletes the Endpoints of a deleted Service. They have no owner reference, so they would stay for
// good where the endpoint controller does not run.
func deleteEndpointsOf(endpoints *registry.Storage[*corev1.Endpoints], svc *corev1.Service) error {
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
	}
}

func defaultIPModes(svc *corev1.Service, set features.Set) {
	if isLoadBalancer(&svc.Spec) && set.Enabled(features.LoadBalancerIPMode) {
		for i := range svc.Status.LoadBalancer.Ingress {
			if ingress := &svc.Status.LoadBalancer.Ingress[i]; ingress.IP != "" {
				ingress.IPMode = cmp.Or(ingress.IPMode, new(corev1.LoadBalancerIPModeVIP))
			}
		}
	}
}

func dropFromService(at check.Field, svc *corev1.Service) {
	check.Drop(at.Child("spec", "trafficDistribution"), features.ServiceTrafficDistribution, &svc.Spec.TrafficDistribution)
	if ptr.Deref(svc.Spec.TrafficDistribution, preferClose) != preferClose {
		at.Uses(features.PreferSameTrafficDistribution)
	}
	ingresses := svc.Status.LoadBalancer.Ingress
	for i := range ingresses {
		check.Drop(at.Child("status", "loadBalancer", "ingress").Index(i).Child("ipMode"), features.LoadBalancerIPMode,
			&ingresses[i].IPMode)
	}
}

// hideInternalPolicy leaves out of an answer what means nothing to a DNS alias. As upstream, the field is stored all the
// same, so its managers keep it and do not conflict over it.
func hideInternalPolicy(answer runtime.Object) {
	switch answer := answer.(type) {
	case *corev1.Service:
		if isExternalName(&answer.Spec) {
			answer.Spec.InternalTrafficPolicy = nil
		}
	case *corev1.ServiceList:
		for i := range answer.Items {
			hideInternalPolicy(&answer.Items[i])
		}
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
