package podspec

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/setpoint/setpoint/internal/api/quantity"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

func isNative(name corev1.ResourceName) bool {
	return !strings.Contains(string(name), "/") || strings.Contains(string(name), corev1.ResourceDefaultNamespacePrefix)
}

// IsExtended reports whether a resource is a third party's, such as "example.com/gpu".
func IsExtended(name corev1.ResourceName) bool {
	const prefix = corev1.DefaultResourceRequestsPrefix // which quotas put before the name
	return !isNative(name) && !strings.HasPrefix(string(name), prefix) && len(check.QualifiedName(prefix+string(name))) == 0
}

// ValidateContainerResourceName requires something that a container can ask for.
func ValidateContainerResourceName(at check.Field, name corev1.ResourceName) {
	switch {
	case !at.Is(string(name), check.QualifiedName):
	case !strings.Contains(string(name), "/"):
		at.Must(name == corev1.ResourceCPU || name == corev1.ResourceMemory ||
			name == corev1.ResourceEphemeralStorage || isHugePages(name),
			name, "must be a standard resource for containers, or have a domain")
	default:
		at.Must(isNative(name) || IsExtended(name), name, "is not a valid name for an extended resource")
	}
}

// ValidateQuantity requires an amount that is not negative, and is whole if the resource is counted.
func ValidateQuantity(at check.Field, name corev1.ResourceName, amount resource.Quantity) {
	at.NotNegative(amount)
	switch name {
	case corev1.ResourcePods, corev1.ResourceQuotas, corev1.ResourceServices,
		corev1.ResourceReplicationControllers, corev1.ResourceSecrets,
		corev1.ResourceConfigMaps, corev1.ResourcePersistentVolumeClaims,
		corev1.ResourceServicesNodePorts, corev1.ResourceServicesLoadBalancers:
	default:
		if !IsExtended(name) {
			return
		}
	}
	at.Must(amount.MilliValue()%1000 == 0, amount.String(), "must be an integer")
}

// ValidateOverhead checks what a runtime costs for each Pod.
func ValidateOverhead(at check.Field, overhead corev1.ResourceList) {
	validateRequirements(at, corev1.ResourceRequirements{Limits: overhead}, ValidateContainerResourceName)
}

func validateRequirements(at check.Field, r corev1.ResourceRequirements, validName func(check.Field, corev1.ResourceName)) {
	hugePages, compute := false, false
	validateList := func(at check.Field, list corev1.ResourceList) {
		for name, amount := range list {
			at := at.Key(string(name))
			validName(at, name)
			ValidateQuantity(at, name, amount)
			compute = compute || name == corev1.ResourceCPU || name == corev1.ResourceMemory
			if isHugePages(name) {
				hugePages = true
				page, err := quantity.Parse(strings.TrimPrefix(string(name), corev1.ResourceHugePagesPrefix))
				at.Must(err == nil && page.Value() > 0 && amount.Value()%page.Value() == 0,
					amount.String(), "must be a whole number of pages")
			}
		}
	}
	validateList(at.Child("limits"), r.Limits)
	validateList(at.Child("requests"), r.Requests)
	at.ForbidIf(hugePages && !compute, "huge pages need cpu or memory beside them")
	for name, request := range r.Requests {
		limit, limited := r.Limits[name]
		switch exclusive := !isNative(name) || isHugePages(name); {
		case exclusive && !limited:
			at.Child("limits").Required(string(name) + " cannot be overcommitted, so it needs a limit")
		case exclusive && request.Cmp(limit) != 0:
			at.Child("requests").Invalid(request.String(), "must be equal to "+string(name)+" limit of "+limit.String())
		case limited && request.Cmp(limit) > 0:
			at.Child("requests").Invalid(request.String(),
				"must be less than or equal to "+string(name)+" limit of "+limit.String())
		}
	}
}

func validatePodResources(at check.Field, spec *corev1.PodSpec) {
	at, own := at.Child("resources"), spec.Resources
	if own == nil {
		return
	}
	if isWindows(spec) {
		at.Forbidden("may not be set for a Windows Pod")
		return
	}
	at.Child("claims").ForbidIf(len(own.Claims) > 0, "may be set only for containers")
	validateRequirements(at, *own, func(at check.Field, name corev1.ResourceName) {
		if at.Is(string(name), check.QualifiedName) && !isHugePages(name) {
			check.OneOf(at, name, computeResources()...)
		}
	})
	pod := &corev1.Pod{Spec: *spec}
	for name, sum := range resourcehelper.AggregateContainerRequests(pod, resourcehelper.PodResourcesOptions{}) {
		if request, set := own.Requests[name]; set && request.Cmp(sum) < 0 {
			at.Child("requests").Key(string(name)).Invalid(request.String(),
				"must cover the containers' requests of "+sum.String())
		}
	}
	for name, sum := range resourcehelper.AggregateContainerLimits(pod, resourcehelper.PodResourcesOptions{}) {
		if limit, set := own.Limits[name]; set && isHugePages(name) && limit.Cmp(sum) < 0 {
			at.Child("limits").Key(string(name)).Invalid(limit.String(), "must cover the containers' limits of "+sum.String())
		}
	}
	for at, c := range check.Each(at.Child("containers"), spec.Containers) {
		for name, limit := range c.Resources.Limits {
			if ceiling, set := own.Limits[name]; set && limit.Cmp(ceiling) > 0 {
				at.Key(string(name)).Child("limits").Invalid(limit.String(),
					"must not exceed the Pod's limit of "+ceiling.String())
			}
		}
	}
}

// validateResourceClaims returns the names that containers can refer to.
func validateResourceClaims(at check.Field, claims []corev1.PodResourceClaim) check.Unique[string] {
	names := check.Unique[string]{}
	for at, claim := range check.Each(at, claims) {
		if at := at.Child("name"); at.Need(claim.Name) && names.Add(at, claim.Name) {
			at.Is(claim.Name, check.DNSLabel)
		}
		at.Must(check.Count(claim.ResourceClaimName != nil, claim.ResourceClaimTemplateName != nil) == 1,
			claim, "must have exactly one of `resourceClaimName` and `resourceClaimTemplateName`")
		if name := claim.ResourceClaimName; name != nil {
			at.Child("resourceClaimName").Is(*name, check.DNSSubdomain)
		}
		if name := claim.ResourceClaimTemplateName; name != nil {
			at.Child("resourceClaimTemplateName").Is(*name, check.DNSSubdomain)
		}
	}
	return names
}

func (s scope) validateClaimUses(at check.Field, uses []corev1.ResourceClaim) {
	used, named := map[corev1.ResourceClaim]bool{}, map[string]bool{}
	for at, use := range check.Each(at, uses) {
		if !at.Need(use.Name) {
			continue
		}
		at.Child("request").IsIfSet(use.Request, check.DNSLabel)
		if used[use] || used[corev1.ResourceClaim{Name: use.Name}] || use.Request == "" && named[use.Name] {
			at.Duplicate(use.Name)
		}
		if !s.claims[use.Name] {
			at.NotFound(use.Name)
		}
		used[use], named[use.Name] = true, true
	}
}

func (s scope) validateResizePolicy(list check.Field, policies []corev1.ContainerResizePolicy) {
	names := check.Unique[corev1.ResourceName]{}
	for at, policy := range check.Each(list, policies) {
		names.Add(at, policy.ResourceName)
		check.NeedOneOf(list, policy.ResourceName, computeResources()...)
		check.NeedOneOf(list, policy.RestartPolicy, corev1.NotRequired, corev1.RestartContainer)
		list.Must(s.spec.RestartPolicy != corev1.RestartPolicyNever || policy.RestartPolicy == corev1.NotRequired,
			policy.RestartPolicy, "must be NotRequired when the Pod's restartPolicy is Never")
	}
}
