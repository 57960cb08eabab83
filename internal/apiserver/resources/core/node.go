package core

import (
	"regexp"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	netutils "k8s.io/utils/net"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/api/poddefaults"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
	"github.com/setpoint/setpoint/internal/apiserver/resources/podspec"
)

const maxPreemptionOwners = 20

// declaredFeature matches the name of a gate, and after a slash that of a part of it.
var declaredFeature = regexp.MustCompile(`^[A-Z][a-zA-Z0-9]*(/[a-zA-Z][a-zA-Z0-9]*)?$`)

var nodes = &registry.Kind[*corev1.Node]{
	Resource:       "nodes",
	FastPath:       true,
	ShortNames:     []string{"no"},
	ClusterScoped:  true,
	StoragePrefix:  "/minions",
	Default:        defaultNode,
	Drop:           dropFromNode,
	Validate:       check.Rules(validateNode),
	ValidateUpdate: check.UpdateRules(validateNodeUpdate),
	Warn:           nodeWarnings,
	Fields: map[string]func(*corev1.Node) string{
		"spec.unschedulable": func(node *corev1.Node) string { return strconv.FormatBool(node.Spec.Unschedulable) },
	},
	Columns: nodeColumns,
	Routes: func(*registry.Storage[*corev1.Node]) registry.Routes {
		return registry.Routes{"proxy": refusedProxy{&corev1.NodeProxyOptions{}}}
	},
	Status: &registry.Status[*corev1.Node]{
		SetOnCreate: true,
		Validate: check.UpdateRules(func(at check.Field, node, old *corev1.Node) {
			validateNodeStatus(at, node)
			validateNodeUpdate(at, node, old)
		}),
	},
}

func dropFromNode(at check.Field, node *corev1.Node) {
	check.Drop(at.Child("spec", "podPreemptionPolicy"),
		features.InPlacePodVerticalScalingSchedulerPreemption, &node.Spec.PodPreemptionPolicy)
	if isNew := node.ResourceVersion == ""; isNew || at.Enabled(features.StatusWriteDrop) {
		check.Drop(at.Child("status", "features"), features.SupplementalGroupsPolicy, &node.Status.Features)
	}
	check.Drop(at.Child("status", "declaredFeatures"), features.NodeDeclaredFeatures, &node.Status.DeclaredFeatures)
	check.Drop(at.Child("status", "nodeInfo", "runningInUserNamespace"),
		features.KubeletInUserNamespace, &node.Status.NodeInfo.RunningInUserNamespace)
	// No node reads its configuration from the API any more.
	check.Drop(at.Child("spec", "configSource"), features.DynamicKubeletConfig, &node.Spec.ConfigSource) // deprecated, and so dropped
	check.Drop(at.Child("status", "config"), features.DynamicKubeletConfig, &node.Status.Config)
}

func defaultNode(node *corev1.Node) {
	// podCIDR is the first of podCIDRs. If they disagree podCIDR wins, since old clients know only that.
	switch spec := &node.Spec; {
	case spec.PodCIDR == "" && len(spec.PodCIDRs) > 0:
		spec.PodCIDR = spec.PodCIDRs[0]
	case spec.PodCIDR != "" && (len(spec.PodCIDRs) == 0 || spec.PodCIDRs[0] != spec.PodCIDR):
		spec.PodCIDRs = []string{spec.PodCIDR}
	}
	poddefaults.RoundUp(node.Status.Capacity, node.Status.Allocatable)
	if node.Status.Allocatable == nil {
		node.Status.Allocatable = node.Status.Capacity.DeepCopy()
	}
}

func validateNode(at check.Field, node *corev1.Node) {
	check.JSONAnnotation(at.Child("metadata", "annotations"), node.Annotations, corev1.TaintsAnnotationKey, validateTaints)
	validateTaints(at.Child("metadata", "taints"), node.Spec.Taints) // upstream reports this field path
	for at, cidr := range check.Each(at.Child("spec", "podCIDRs"), node.Spec.PodCIDRs) {
		at.CIDR(cidr)
	}
	validateAddressList(at.Child("spec", "podCIDRs"), node.Spec.PodCIDRs, netutils.IPFamilyOfCIDRString)
	if policy := node.Spec.PodPreemptionPolicy; policy != nil {
		at, owners := at.Child("spec", "podPreemptionPolicy", "disableResizePreemption"), check.Unique[string]{}
		at.MaxItems(len(policy.DisableResizePreemption), maxPreemptionOwners)
		for at, owner := range check.Each(at, policy.DisableResizePreemption) {
			at.Is(owner, check.QualifiedName)
			owners.Add(at, owner)
		}
	}
	validateNodeStatus(at, node)
}

func validateTaints(at check.Field, taints []corev1.Taint) {
	seen := check.Unique[string]{}
	for at, taint := range check.Each(at, taints) {
		at.Child("key").Is(taint.Key, check.QualifiedName)
		at.Child("value").Is(taint.Value, check.LabelValue)
		podspec.ValidateTaintEffect(at.Child("effect"), taint.Effect)
		seen.Add(at, taint.Key+":"+string(taint.Effect))
	}
}

// validateDeclaredFeatures requires the order on which the scheduler relies when it compares them.
func validateDeclaredFeatures(at check.Field, names []string) {
	for i, name := range names {
		at := at.Index(i)
		at.Must(declaredFeature.MatchString(name), name, "must be the name of a feature, as in MyFeature or MyFeature/part")
		at.MaxBytes(len(name), 253)
		at.Must(i == 0 || names[i-1] < name, name, "the list must be sorted, and have no duplicates")
	}
}

func validateNodeStatus(at check.Field, node *corev1.Node) {
	validateDeclaredFeatures(at.Child("status", "declaredFeatures"), node.Status.DeclaredFeatures)
	if swap := node.Status.NodeInfo.Swap; swap != nil {
		check.MinIfSet(at.Child("metadata", "nodeSwapStatus", "capacity"), swap.Capacity, 1) // upstream reports this field path
	}
	for name, amount := range node.Status.Capacity {
		podspec.ValidateQuantity(at.Child("status", "capacity", string(name)), name, amount)
	}
	for name, amount := range node.Status.Allocatable {
		podspec.ValidateQuantity(at.Child("status", "allocatable", string(name)), name, amount)
	}
}

func validateNodeUpdate(at check.Field, node, old *corev1.Node) {
	addresses := check.Unique[corev1.NodeAddress]{}
	for at, address := range check.Each(at.Child("status", "addresses"), node.Status.Addresses) {
		addresses.Add(at, address)
	}
	const why = "may not be changed once it is set"
	at, spec, was := at.Child("spec"), &node.Spec, &old.Spec
	at.Child("podCIDRs").ForbidIf(len(was.PodCIDRs) > 0 && !slices.Equal(spec.PodCIDRs, was.PodCIDRs), why)
	at.Child("providerID").ForbidIf(was.ProviderID != "" && spec.ProviderID != was.ProviderID, why)
	at.Child("externalID").ForbidIf(spec.DoNotUseExternalID != was.DoNotUseExternalID, "may not be changed")
}

func nodeWarnings(node *corev1.Node, set features.Set) (warnings []string) {
	if node.Spec.DoNotUseExternalID != "" {
		warnings = append(warnings, "spec.externalID: deprecated, and nothing reads it")
	}
	for i, cidr := range node.Spec.PodCIDRs {
		if set.Enabled(features.IPAddressWarnings) {
			warnings = append(warnings, validation.GetWarningsForCIDR(field.NewPath("spec", "podCIDRs").Index(i), cidr)...)
		}
	}
	return warnings
}
