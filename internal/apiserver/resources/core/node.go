package core

import (
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	netutils "k8s.io/utils/net"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/api/poddefaults"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
	"github.com/setpoint/setpoint/internal/apiserver/resources/podspec"
)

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
			validateNodeResources(at, node)
			validateNodeUpdate(at, node, old)
		}),
	},
}

func dropFromNode(at check.Field, node *corev1.Node) {
	check.Drop(at.Child("spec", "podPreemptionPolicy"), features.InPlacePodVerticalScalingSchedulerPreemption, &node.Spec.PodPreemptionPolicy)
	// No node reads its configuration from the API any more.
	check.Drop(at.Child("spec", "configSource"), features.DynamicKubeletConfig, &node.Spec.ConfigSource) //nolint:staticcheck // deprecated, and so dropped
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
	validateOnePerFamily(at.Child("spec", "podCIDRs"), node.Spec.PodCIDRs, netutils.IPFamilyOfCIDRString)
	validateNodeResources(at, node)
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

func validateNodeResources(at check.Field, node *corev1.Node) {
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
