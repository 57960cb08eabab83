package resource

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

// authorizeClaimStatus keeps a driver that may write a claim's status from allocating, and from reporting for another
// driver. Each part of the status needs a right of its own, on a subresource that exists only for RBAC.
func authorizeClaimStatus(ctx context.Context, env *registry.Env, c, old *resourcev1.ResourceClaim) (errs field.ErrorList) {
	who, known := request.UserFrom(ctx)
	if !known || !env.Features.Enabled(features.DRAResourceClaimGranularStatusAuthorization) {
		return nil
	}
	verb := "update"
	if info, found := request.RequestInfoFrom(ctx); found {
		verb = info.Verb
	}
	may := func(verb, subresource, namespace, name string) bool {
		decision, _, _ := env.Authorizer.Authorize(ctx, authorizer.AttributesRecord{
			User: who, Verb: verb, ResourceRequest: true, APIGroup: resourcev1.GroupName, APIVersion: "*",
			Resource: "resourceclaims", Subresource: subresource, Namespace: namespace, Name: name,
		})
		return decision == authorizer.DecisionAllow
	}
	rebound := !equality.Semantic.DeepEqual(c.Status.Allocation, old.Status.Allocation) ||
		!slices.Equal(c.Status.ReservedFor, old.Status.ReservedFor)
	if rebound && !may(verb, resourcev1.SubresourceBinding, "", "") { // in the whole cluster, as devices have no namespace
		errs = append(errs, field.Forbidden(field.NewPath("status"), fmt.Sprintf(
			"changing allocation or reservedFor requires the right to %s resourceclaims/binding in the whole cluster", verb)))
	}
	for _, driver := range changedDrivers(c, old) {
		mayReport := func(prefix string) bool { return may(prefix+verb, resourcev1.SubresourceDriver, c.Namespace, driver) }
		if !mayReport(resourcev1.VerbPrefixArbitraryNode) &&
			(!runsOnNodeOf(who, c.Status.Allocation) || !mayReport(resourcev1.VerbPrefixAssociatedNode)) {
			errs = append(errs, field.Forbidden(field.NewPath("status", "devices"), fmt.Sprintf(
				"changing the devices of %[1]s requires the right to %[2]s%[4]s resourceclaims/driver of that name, "+
					"or to %[3]s%[4]s it from the claim's node",
				driver, resourcev1.VerbPrefixArbitraryNode, resourcev1.VerbPrefixAssociatedNode, verb)))
		}
	}
	return errs
}

// changedDrivers leaves out the reports that end because their devices are deallocated.
func changedDrivers(c, old *resourcev1.ResourceClaim) []string {
	drivers, allocated := sets.New[string](), allocatedDevices(c)
	compare := func(some, others []resourcev1.AllocatedDeviceStatus) {
		for _, d := range some {
			if allocated[shareOf(d)] && !slices.ContainsFunc(others,
				func(other resourcev1.AllocatedDeviceStatus) bool { return equality.Semantic.DeepEqual(d, other) }) {
				drivers.Insert(d.Driver)
			}
		}
	}
	compare(c.Status.Devices, old.Status.Devices)
	compare(old.Status.Devices, c.Status.Devices)
	return sets.List(drivers)
}

// runsOnNodeOf reports whether a user is a service account in a Pod on the one node that an allocation is for.
func runsOnNodeOf(who user.Info, allocation *resourcev1.AllocationResult) bool {
	node := who.GetExtra()[serviceaccount.NodeNameKey]
	if _, _, err := serviceaccount.SplitUsername(who.GetName()); err != nil || len(node) != 1 || allocation == nil {
		return false
	}
	return equality.Semantic.DeepEqual(allocation.NodeSelector, &corev1.NodeSelector{
		NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchFields: []corev1.NodeSelectorRequirement{
			{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: node},
		}}},
	})
}
