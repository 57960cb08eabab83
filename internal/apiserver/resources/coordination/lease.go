// Package coordination declares the kinds of coordination.k8s.io/v1.
package coordination

import (
	"strings"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

// Group is served at /apis/coordination.k8s.io/v1.
var Group = registry.Group{
	Version:     coordinationv1.SchemeGroupVersion,
	AddToScheme: coordinationv1.AddToScheme,
	Kinds:       []registry.Declaration{leases},
}

var leases = &registry.Kind[*coordinationv1.Lease]{
	Resource:           "leases",
	PlainFinalizers:    true,
	FastPath:           true,
	CreateOnUpdate:     true,
	UpdateNeedsVersion: true,
	Drop:               dropCoordinatedElection,
	Validate:           check.Rules(validateLease),
	Columns: []registry.Column[*coordinationv1.Lease]{
		registry.Text("Holder", "Who holds the Lease.", func(lease *coordinationv1.Lease) string {
			return ptr.Deref(lease.Spec.HolderIdentity, "")
		}),
		registry.Age[*coordinationv1.Lease](),
	},
}

func validateLease(at check.Field, lease *coordinationv1.Lease) {
	at, spec := at.Child("spec"), &lease.Spec
	check.MinIfSet(at.Child("leaseDurationSeconds"), spec.LeaseDurationSeconds, 1)
	check.MinIfSet(at.Child("leaseTransitions"), spec.LeaseTransitions, 0)
	at.Child("preferredHolder").ForbidIf(ptr.Deref(spec.PreferredHolder, "") != "" && ptr.Deref(spec.Strategy, "") == "",
		"needs a strategy")
	check.IfSet(at.Child("strategy", "strategy"), spec.Strategy, validateStrategy) // upstream reports this field path
}

// validateStrategy requires Kubernetes' own, or one with a domain.
func validateStrategy(at check.Field, strategy *coordinationv1.CoordinatedLeaseStrategy) {
	if strings.Contains(string(*strategy), "/") {
		at.Is(string(*strategy), check.QualifiedName)
	} else {
		check.OneOf(at, *strategy, coordinationv1.OldestEmulationVersion)
	}
}

func dropCoordinatedElection(at check.Field, lease *coordinationv1.Lease) {
	check.Drop(at.Child("spec", "strategy"), features.CoordinatedLeaderElection, &lease.Spec.Strategy)
	check.Drop(at.Child("spec", "preferredHolder"), features.CoordinatedLeaderElection, &lease.Spec.PreferredHolder)
}
