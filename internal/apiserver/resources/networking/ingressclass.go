package networking

import (
	"cmp"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

const maxControllerLength = 250

var ingressClasses = &registry.Kind[*networkingv1.IngressClass]{
	Resource:      "ingressclasses",
	ClusterScoped: true,
	Default: func(c *networkingv1.IngressClass) {
		if ref := c.Spec.Parameters; ref != nil {
			ref.Scope = cmp.Or(ref.Scope, new(networkingv1.IngressClassParametersReferenceScopeCluster))
		}
	},
	Generation: func(c, old *networkingv1.IngressClass) bool { return !equality.Semantic.DeepEqual(c.Spec, old.Spec) },
	Validate: check.Rules(func(at check.Field, c *networkingv1.IngressClass) {
		controller := at.Child("spec", "controller")
		controller.MaxBytes(len(c.Spec.Controller), maxControllerLength)
		controller.Add(validation.IsDomainPrefixedPath(controller.Path, c.Spec.Controller)...)
		check.IfSet(at.Child("spec", "parameters"), c.Spec.Parameters, validateClassParameters)
	}),
	ValidateUpdate: check.UpdateRules(func(at check.Field, c, old *networkingv1.IngressClass) {
		check.Immutable(at.Child("spec", "controller"), c.Spec.Controller, old.Spec.Controller)
	}),
	Columns: []registry.Column[*networkingv1.IngressClass]{
		registry.Text("Controller", "What implements its Ingresses.",
			func(c *networkingv1.IngressClass) string { return c.Spec.Controller }),
		registry.Text("Parameters", "The object that configures the controller.", func(c *networkingv1.IngressClass) string {
			switch ref := c.Spec.Parameters; {
			case ref == nil:
				return none
			case ref.APIGroup == nil:
				return ref.Kind + "/" + ref.Name
			default:
				return ref.Kind + "." + *ref.APIGroup + "/" + ref.Name
			}
		}),
		registry.Age[*networkingv1.IngressClass](),
	},
}

func validateClassParameters(at check.Field, ref *networkingv1.IngressClassParametersReference) {
	const cluster, namespaced = networkingv1.IngressClassParametersReferenceScopeCluster,
		networkingv1.IngressClassParametersReferenceScopeNamespace
	validateReference(at, ref.APIGroup, ref.Kind, ref.Name)
	check.OneOf(at.Child("scope"), *ref.Scope, cluster, namespaced)
	at = at.Child("namespace")
	at.ForbidIf(*ref.Scope == cluster && ref.Namespace != nil, "`parameters.scope` is set to 'Cluster'")
	if *ref.Scope == namespaced && at.Require(ref.Namespace != nil) {
		at.Is(*ref.Namespace, check.DNSLabel)
	}
}
