package batch

import (
	batchv1 "k8s.io/api/batch/v1"

	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

const maxGroupClaims = 4

func validateScheduling(at check.Field, s *batchv1.JobSchedulingConfiguration) {
	if at, policy := at.Child("schedulingPolicy"), s.SchedulingPolicy; policy != nil {
		at.Must(check.Count(policy.Basic != nil, policy.Gang != nil) == 1, policy, "must have exactly one of `basic` and `gang`")
		if policy.Gang != nil {
			check.MinIfSet(at.Child("gang", "minCount"), policy.Gang.MinCount, 1)
		}
	}
	if at, constraints := at.Child("schedulingConstraints", "topology"), s.SchedulingConstraints; constraints != nil {
		at.MaxItems(len(constraints.Topology), 1)
		for at, topology := range check.Each(at, constraints.Topology) {
			at.Child("key").Need(topology.Key, check.QualifiedName)
		}
	}
	if mode := s.DisruptionMode; mode != nil {
		at.Child("disruptionMode").Must(check.Count(mode.Single != nil, mode.All != nil) == 1,
			mode, "must have exactly one of `single` and `all`")
	}
	at.Child("resourceClaims").MaxItems(len(s.ResourceClaims), maxGroupClaims)
	names := check.Unique[string]{}
	for at, claim := range check.Each(at.Child("resourceClaims"), s.ResourceClaims) {
		at.Child("name").Need(claim.Name, check.DNSLabel)
		names.Add(at, claim.Name)
		at.Must(check.Count(claim.ResourceClaimName != nil, claim.ResourceClaimTemplateName != nil) == 1,
			claim, "must have exactly one of `resourceClaimName` and `resourceClaimTemplateName`")
		if name := claim.ResourceClaimName; name != nil {
			at.Child("resourceClaimName").Is(*name, check.DNSSubdomain)
		}
		if name := claim.ResourceClaimTemplateName; name != nil {
			at.Child("resourceClaimTemplateName").Is(*name, check.DNSSubdomain)
		}
	}
}

// validateSchedulingUpdate lets only the size of a gang change.
func validateSchedulingUpdate(at check.Field, s, old *batchv1.JobSchedulingConfiguration) {
	fixed := func(s *batchv1.JobSchedulingConfiguration) *batchv1.JobSchedulingConfiguration {
		s = s.DeepCopy()
		if s != nil && s.SchedulingPolicy != nil && s.SchedulingPolicy.Gang != nil {
			s.SchedulingPolicy.Gang.MinCount = nil
		}
		return s
	}
	check.Immutable(at, fixed(s), fixed(old))
}
