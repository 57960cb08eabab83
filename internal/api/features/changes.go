package features

// The differences between versions that upstream made without a gate. No flag can set them.
const (
	// AppArmorAnnotationsFromFields writes a new Pod's AppArmor profiles into its annotations too.
	AppArmorAnnotationsFromFields Feature = "AppArmorAnnotationsFromFields"
	// CronJobConditionDefault defaults the status in onPodConditions in a CronJob's template too.
	CronJobConditionDefault Feature = "CronJobConditionDefault"
	// DynamicKubeletConfig left before the oldest version, and its fields are still in the types.
	DynamicKubeletConfig Feature = "DynamicKubeletConfig"
	// AllCELLibraries gives new expressions every function that the libraries give them by default.
	AllCELLibraries Feature = "AllCELLibraries"
	// ClaimsInUserRoles gives the roles view and edit the claims of devices.
	ClaimsInUserRoles Feature = "ClaimsInUserRoles"
	// EventsGroupInUserRoles gives the roles view, edit and system:node the Events of events.k8s.io.
	EventsGroupInUserRoles Feature = "EventsGroupInUserRoles"
	// DefinitionColumns shows the scope, the versions and the names of a CustomResourceDefinition in tables.
	DefinitionColumns Feature = "DefinitionColumns"
	// HPAToleranceAnnotation lists the tolerance in the annotation that holds the behavior in autoscaling/v1.
	HPAToleranceAnnotation Feature = "HPAToleranceAnnotation"
	// MonitoringReadsNodes gives the role system:monitoring the metrics of nodes.
	MonitoringReadsNodes Feature = "MonitoringReadsNodes"
	// PreemptionPolicyColumn shows a PriorityClass's preemptionPolicy in tables.
	PreemptionPolicyColumn Feature = "PreemptionPolicyColumn"
	// QuotaAgeColumnLast moves a ResourceQuota's age to the end of tables.
	QuotaAgeColumnLast Feature = "QuotaAgeColumnLast"
	// SchedulerReadsAttachments gives the role system:kube-scheduler the VolumeAttachments.
	SchedulerReadsAttachments Feature = "SchedulerReadsAttachments"
	// EphemeralContainerOwners records in managedFields who has added an ephemeral container.
	EphemeralContainerOwners Feature = "EphemeralContainerOwners"
	// EmulationVersionInfo adds the emulation and compatibility versions to /version.
	EmulationVersionInfo Feature = "EmulationVersionInfo"
	// LegacyFlowSchemas are the suggested FlowSchemas endpoint-controller and workload-leader-election.
	LegacyFlowSchemas Feature = "LegacyFlowSchemas"
	// ContainerRestartPolicyDrop drops the restartPolicy of a container that is no sidecar while
	// ContainerRestartRules is off. It used to be refused.
	ContainerRestartPolicyDrop Feature = "ContainerRestartPolicyDrop"
	// CSINodeDriversPath reports a changed driver of a CSINode at spec.drivers.
	CSINodeDriversPath Feature = "CSINodeDriversPath"
	// ClaimResizeStatusesPath reports a claim's invalid status of a resize at status.allocatedResourceStatuses.
	ClaimResizeStatusesPath Feature = "ClaimResizeStatusesPath"
	// CSRConditionsPath reports a request that is both approved and denied at its list of conditions, not at the later one.
	CSRConditionsPath Feature = "CSRConditionsPath"
	// DuplicateAddressErrors names the repeated entry among the addresses of a Pod or the ranges of a Node.
	DuplicateAddressErrors Feature = "DuplicateAddressErrors"
	// HPAReferenceValidation checks the apiVersion of the objects that an autoscaler refers to.
	HPAReferenceValidation Feature = "HPAReferenceValidation"
	// ImageVolumeSubPath lets a container mount a part of an image volume.
	ImageVolumeSubPath Feature = "ImageVolumeSubPath"
	// ImmutableQOSClass keeps a status write from changing a Pod's qosClass.
	ImmutableQOSClass Feature = "ImmutableQOSClass"
	// IPAddressWarnings warns of addresses that StrictIPCIDRValidation would refuse.
	IPAddressWarnings Feature = "IPAddressWarnings"
	// MemoryLimitDecrease lets a resize lower a memory limit without a restart.
	MemoryLimitDecrease Feature = "MemoryLimitDecrease"
	// MountableSecretsWarning warns of the annotation kubernetes.io/enforce-mountable-secrets.
	MountableSecretsWarning Feature = "MountableSecretsWarning"
	// NodeSelectorValueValidation requires the values in a node selector to be label values.
	NodeSelectorValueValidation Feature = "NodeSelectorValueValidation"
	// OwnerReferenceIndex reports an invalid owner reference with its index in the list.
	OwnerReferenceIndex Feature = "OwnerReferenceIndex"
	// PodGeneration gives Pods a metadata.generation.
	PodGeneration Feature = "PodGeneration"
	// PodResizeValidator refuses a resize that could never fit on the node.
	PodResizeValidator Feature = "PodResizeValidator"
	// StatusWriteDrop drops the fields whose gates are off from a write to a Pod's or a Node's status.
	StatusWriteDrop Feature = "StatusWriteDrop"
	// PortNameWarnings warns of a port name that two containers have.
	PortNameWarnings Feature = "PortNameWarnings"
	// QuotaLimitWarnings warns of a ResourceQuota that allows more in requests than in limits.
	QuotaLimitWarnings Feature = "QuotaLimitWarnings"
	// ReplicaSetReplicasSelector selects ReplicaSets by status.replicas. That is documented, and every release that was
	// asked has refused it.
	ReplicaSetReplicasSelector Feature = "ReplicaSetReplicasSelector"
	// ResizeSubresource moves resizes from the Pod itself to its subresource.
	ResizeSubresource Feature = "ResizeSubresource"
	// ResourceSlicePoolSelector selects ResourceSlices by spec.pool.name.
	ResourceSlicePoolSelector Feature = "ResourceSlicePoolSelector"
	// ServiceAccountSecretsColumn counts a ServiceAccount's Secrets in tables.
	ServiceAccountSecretsColumn Feature = "ServiceAccountSecretsColumn"
	// StatefulSetMutableHistoryLimit lets a StatefulSet's revisionHistoryLimit change.
	StatefulSetMutableHistoryLimit Feature = "StatefulSetMutableHistoryLimit"
	// StatefulSetServiceNameValidation requires a StatefulSet's serviceName to be a DNS label.
	StatefulSetServiceNameValidation Feature = "StatefulSetServiceNameValidation"
	// StatefulSetTemplateValidation checks a StatefulSet's templates of Pods and claims.
	StatefulSetTemplateValidation Feature = "StatefulSetTemplateValidation"
	// UserNamespacesForbidDevices refuses volumeDevices in a Pod with hostUsers set to false.
	UserNamespacesForbidDevices Feature = "UserNamespacesForbidDevices"
	// VolumeAttributesClassQuota is the scope of that name in a ResourceQuota.
	VolumeAttributesClassQuota Feature = "VolumeAttributesClassQuota"
	// DeviceTaintEffectNone allows a device taint that is only for information.
	DeviceTaintEffectNone Feature = "DeviceTaintEffectNone"
	// SeparateCounterSlices keeps sharedCounters in ResourceSlices that have no devices, and has the limits that came with that.
	SeparateCounterSlices Feature = "SeparateCounterSlices"
	// VolumePathWarnings warns of files in a volume that hide each other.
	VolumePathWarnings Feature = "VolumePathWarnings"

	// MutatingPolicyPlugin is the admission plugin MutatingAdmissionPolicy, whatever its gate says.
	MutatingPolicyPlugin Feature = "MutatingPolicyPlugin"
	// NodeDeclaredFeaturesPlugin is the admission plugin NodeDeclaredFeatureValidator, whatever its gate says.
	NodeDeclaredFeaturesPlugin Feature = "NodeDeclaredFeaturesPlugin"
	// PodTopologyLabelsPlugin is the admission plugin PodTopologyLabels, whatever its gate says.
	PodTopologyLabelsPlugin Feature = "PodTopologyLabelsPlugin"

	// CanonicalEndpointSliceAddresses requires the IPv6 addresses of an EndpointSlice to be in their canonical form.
	CanonicalEndpointSliceAddresses Feature = "CanonicalEndpointSliceAddresses"
	// ExternalIPsDeprecation warns of a Service's externalIPs.
	ExternalIPsDeprecation Feature = "ExternalIPsDeprecation"
	// HeadlessServiceWarnings warns of fields that mean nothing to a headless Service.
	HeadlessServiceWarnings Feature = "HeadlessServiceWarnings"
	// LoadBalancerIPWarning warns of a loadBalancerIP that is no address at all.
	LoadBalancerIPWarning Feature = "LoadBalancerIPWarning"
	// PreferCloseDeprecation warns of the trafficDistribution PreferClose.
	PreferCloseDeprecation Feature = "PreferCloseDeprecation"
)

// changes has their rows, with a + for each version that behaves so.
var changes = map[Feature]history{
	AppArmorAnnotationsFromFields:    "+++----",
	CronJobConditionDefault:          "---++++",
	DynamicKubeletConfig:             "-------",
	AllCELLibraries:                  "----+++",
	ClaimsInUserRoles:                "--+++++",
	EventsGroupInUserRoles:           "----+++",
	DefinitionColumns:                "------+",
	HPAToleranceAnnotation:           "--+++++",
	MonitoringReadsNodes:             "---++++",
	PreemptionPolicyColumn:           "-++++++",
	QuotaAgeColumnLast:               "--+++++",
	SchedulerReadsAttachments:        "-++++++",
	EphemeralContainerOwners:         "--+++++",
	EmulationVersionInfo:             "--+++++",
	LegacyFlowSchemas:                "+++----",
	ContainerRestartPolicyDrop:       "---++++",
	CSINodeDriversPath:               "--+++++",
	ClaimResizeStatusesPath:          "---++++",
	CSRConditionsPath:                "---++++",
	DuplicateAddressErrors:           "++-----",
	HPAReferenceValidation:           "---++++",
	ImageVolumeSubPath:               "--+++++",
	ImmutableQOSClass:                "-++++++",
	IPAddressWarnings:                "--+++++",
	MemoryLimitDecrease:              "---++++",
	MountableSecretsWarning:          "-++++++",
	NodeSelectorValueValidation:      "--+++++",
	OwnerReferenceIndex:              "------+",
	PodGeneration:                    "--+++++",
	PodResizeValidator:               "-----++",
	StatusWriteDrop:                  "--+++++",
	PortNameWarnings:                 "--+++++",
	QuotaLimitWarnings:               "----+++",
	ReplicaSetReplicasSelector:       "----+++",
	ResizeSubresource:                "-++++++",
	ResourceSlicePoolSelector:        "------+",
	ServiceAccountSecretsColumn:      "++++---",
	StatefulSetMutableHistoryLimit:   "--+++++",
	StatefulSetServiceNameValidation: "--+++++",
	StatefulSetTemplateValidation:    "---++++",
	UserNamespacesForbidDevices:      "---++++",
	VolumeAttributesClassQuota:       "--+++++",
	DeviceTaintEffectNone:            "----+++",
	SeparateCounterSlices:            "----+++",
	VolumePathWarnings:               "-++++++",

	MutatingPolicyPlugin:       "-++++++",
	NodeDeclaredFeaturesPlugin: "----+++",
	PodTopologyLabelsPlugin:    "--+++++",

	CanonicalEndpointSliceAddresses: "--+++++",
	ExternalIPsDeprecation:          "-----++",
	HeadlessServiceWarnings:         "---++++",
	LoadBalancerIPWarning:           "++-----",
	PreferCloseDeprecation:          "----+++",
}
