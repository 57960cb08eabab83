package networking

import (
	"path"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

var addresses = &registry.Kind[*networkingv1.IPAddress]{
	Resource:      "ipaddresses",
	ShortNames:    []string{"ip"},
	ClusterScoped: true,
	ValidName: func(name string, _ bool) (problems []string) {
		for _, err := range validation.IsValidIP(nil, name) {
			problems = append(problems, err.Detail)
		}
		return problems
	},
	ValidateCreate: check.Rules(func(at check.Field, address *networkingv1.IPAddress) {
		at, parent := at.Child("spec", "parentRef"), address.Spec.ParentRef
		if at.Require(parent != nil) {
			at.Child("group").IsIfSet(parent.Group, check.DNSSubdomain)
			at.Child("resource").Need(parent.Resource, content.IsPathSegmentName)
			at.Child("namespace").IsIfSet(parent.Namespace, content.IsPathSegmentName)
			at.Child("name").Need(parent.Name, content.IsPathSegmentName)
		}
	}),
	ValidateUpdate: check.UpdateRules(func(at check.Field, address, old *networkingv1.IPAddress) {
		check.Immutable(at.Child("spec", "parentRef"), address.Spec.ParentRef, old.Spec.ParentRef)
	}),
	Columns: []registry.Column[*networkingv1.IPAddress]{
		registry.Text("ParentRef", "The object that holds the address.", func(address *networkingv1.IPAddress) string {
			parent := address.Spec.ParentRef
			if parent == nil {
				return none
			}
			resource := schema.GroupResource{Group: parent.Group, Resource: parent.Resource}
			return path.Join(strings.ToLower(resource.String()), parent.Namespace, parent.Name)
		}),
		registry.Age[*networkingv1.IPAddress](),
	},
	Routes: restoreDeletedAddresses,
	Start:  repairAddresses,
}
