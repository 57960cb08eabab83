package podspec

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

// DropFromTemplate is the Drop of a kind that has a template at spec.template.
func DropFromTemplate[T any](spec func(T) *corev1.PodSpec) func(check.Field, T) {
	return func(at check.Field, obj T) { Drop(at.Child("spec", "template", "spec"), spec(obj)) }
}

// Drop clears the fields of the spec at a place whose features are off.
func Drop(at check.Field, spec *corev1.PodSpec) {
	check.Drop(at.Child("hostnameOverride"), features.HostnameOverride, &spec.HostnameOverride)
	check.Drop(at.Child("hostUsers"), features.UserNamespacesSupport, &spec.HostUsers)
	check.Drop(at.Child("resources"), features.PodLevelResources, &spec.Resources)
	check.Drop(at.Child("resourceClaims"), features.DynamicResourceAllocation, &spec.ResourceClaims)
	check.Drop(at.Child("evictionResponders"), features.EvictionRequestAPI, &spec.EvictionResponders)
	if sc := spec.SecurityContext; sc != nil {
		at := at.Child("securityContext")
		check.Drop(at.Child("supplementalGroupsPolicy"), features.SupplementalGroupsPolicy, &sc.SupplementalGroupsPolicy)
		check.Drop(at.Child("seLinuxChangePolicy"), features.SELinuxChangePolicy, &sc.SELinuxChangePolicy)
	}
	dropFromScheduling(at, spec)
	dropRestartPolicies(at, spec)
	for at, c := range containersAt(at, spec) {
		dropFromContainer(at, c)
	}
	for i := range spec.Volumes {
		dropFromVolume(at.Child("volumes").Index(i), &spec.Volumes[i].VolumeSource)
	}
	dropImageVolumes(at.Child("volumes"), spec)
	noteGatedValues(at, spec)
}

// noteGatedValues finds the values that only a feature allows. Validation refuses those, where a field is dropped.
func noteGatedValues(at check.Field, spec *corev1.PodSpec) {
	NoteTolerations(at, spec.Tolerations)
	if spec.HostNetwork && !ptr.Deref(spec.HostUsers, true) {
		at.Uses(features.UserNamespacesHostNetworkSupport)
	}
	if sc := spec.SecurityContext; sc != nil &&
		ptr.Deref(sc.SELinuxChangePolicy, "") == corev1.SELinuxChangePolicyMountOption {
		at.Uses(features.SELinuxMount)
	}
	if RestartsAllContainers(spec) {
		at.Uses(features.RestartAllContainersOnContainerExits)
	}
	if spec.DNSConfig != nil && slices.ContainsFunc(spec.DNSConfig.Searches, func(domain string) bool {
		return domain == "." || strings.Contains(domain, "_")
	}) {
		at.Uses(features.RelaxedDNSSearchValidation)
	}
	if at.Enabled(features.RelaxedEnvironmentVariableValidation) {
		return
	}
	for c := range Containers(spec) {
		if slices.ContainsFunc(c.Env, func(env corev1.EnvVar) bool { return len(validation.IsEnvVarName(env.Name)) > 0 }) {
			at.Uses(features.RelaxedEnvironmentVariableValidation)
		}
	}
}

// NoteTolerations is the part of a kind's Drop that lets stored tolerations keep the operators Lt and Gt.
func NoteTolerations(at check.Field, tolerations []corev1.Toleration) {
	if slices.ContainsFunc(tolerations, comparesNumbers) {
		at.Uses(features.TaintTolerationComparisonOperators)
	}
}

func dropFromScheduling(at check.Field, spec *corev1.PodSpec) {
	check.Drop(at.Child("schedulingGroup"), features.GenericWorkload, &spec.SchedulingGroup)
	for i := range spec.TopologySpreadConstraints {
		at, c := at.Child("topologySpreadConstraints").Index(i), &spec.TopologySpreadConstraints[i]
		check.Drop(at.Child("matchLabelKeys"), features.MatchLabelKeysInPodTopologySpread, &c.MatchLabelKeys)
		check.Drop(at.Child("nodeAffinityPolicy"), features.NodeInclusionPolicyInPodTopologySpread, &c.NodeAffinityPolicy)
		check.Drop(at.Child("nodeTaintsPolicy"), features.NodeInclusionPolicyInPodTopologySpread, &c.NodeTaintsPolicy)
	}
	for path, term := range podTerms(at.Path, spec.Affinity) {
		at.Path = path
		check.Drop(at.Child("matchLabelKeys"), features.MatchLabelKeysInPodAffinity, &term.MatchLabelKeys)
		check.Drop(at.Child("mismatchLabelKeys"), features.MatchLabelKeysInPodAffinity, &term.MismatchLabelKeys)
	}
}

func dropRestartPolicies(at check.Field, spec *corev1.PodSpec) {
	drop := func(at check.Field, c *corev1.Container) {
		if at.Enabled(features.ContainerRestartPolicyDrop) {
			check.Drop(at.Child("restartPolicy"), features.ContainerRestartRules, &c.RestartPolicy)
		} else if c.RestartPolicy != nil {
			at.Uses(features.ContainerRestartRules)
		}
	}
	for i := range spec.InitContainers {
		if at, c := at.Child("initContainers").Index(i), &spec.InitContainers[i]; IsSidecar(c) {
			check.Drop(at.Child("restartPolicy"), features.SidecarContainers, &c.RestartPolicy)
		} else {
			drop(at, c)
		}
	}
	for i := range spec.Containers {
		drop(at.Child("containers").Index(i), &spec.Containers[i])
	}
}

func dropFromContainer(at check.Field, c *corev1.Container) {
	check.Drop(at.Child("restartPolicyRules"), features.ContainerRestartRules, &c.RestartPolicyRules)
	check.Drop(at.Child("resizePolicy"), features.InPlacePodVerticalScaling, &c.ResizePolicy)
	check.Drop(at.Child("resources", "claims"), features.DynamicResourceAllocation, &c.Resources.Claims)
	if sc := c.SecurityContext; sc != nil && sc.ProcMount != nil && *sc.ProcMount != corev1.DefaultProcMount &&
		check.Drop(at.Child("securityContext", "procMount"), features.ProcMountType, &sc.ProcMount) {
		sc.ProcMount = new(corev1.DefaultProcMount)
	}
	for i := range c.VolumeMounts {
		at, mount := at.Child("volumeMounts").Index(i), &c.VolumeMounts[i]
		check.Drop(at.Child("bindMountOptions"), features.VolumeBindMountOptions, &mount.BindMountOptions)
		check.Drop(at.Child("recursiveReadOnly"), features.RecursiveReadOnlyMounts, &mount.RecursiveReadOnly)
	}
	for at, env := range check.Each(at.Child("env"), c.Env) {
		if env.ValueFrom != nil {
			check.Drop(at.Child("valueFrom", "fileKeyRef"), features.EnvFiles, &env.ValueFrom.FileKeyRef)
		}
	}
	check.IfSet(at.Child("livenessProbe"), c.LivenessProbe, dropFromProbe)
	check.IfSet(at.Child("readinessProbe"), c.ReadinessProbe, dropFromProbe)
	check.IfSet(at.Child("startupProbe"), c.StartupProbe, dropFromProbe)
	if hooks := c.Lifecycle; hooks != nil {
		at := at.Child("lifecycle")
		dropped := check.Count(
			dropFromHook(at.Child("postStart"), &hooks.PostStart),
			dropFromHook(at.Child("preStop"), &hooks.PreStop),
			check.Drop(at.Child("stopSignal"), features.ContainerStopSignals, &hooks.StopSignal))
		if dropped > 0 && *hooks == (corev1.Lifecycle{}) {
			c.Lifecycle = nil
		}
	}
}

func dropFromProbe(at check.Field, probe *corev1.Probe) {
	check.IfSet(at.Child("httpGet"), probe.HTTPGet, dropFromHTTPGet)
	if probe.GRPC != nil {
		check.Drop(at.Child("grpc", "mode"), features.GRPCContainerProbeTLS, &probe.GRPC.Mode)
	}
}

// dropFromHook removes a hook of which nothing is left, and reports whether it did.
func dropFromHook(at check.Field, place **corev1.LifecycleHandler) (removed bool) {
	hook := *place
	if hook == nil {
		return false
	}
	check.IfSet(at.Child("httpGet"), hook.HTTPGet, dropFromHTTPGet)
	if hook.Sleep != nil && hook.Sleep.Seconds == 0 {
		at.Uses(features.PodLifecycleSleepActionAllowZero)
	}
	if check.Drop(at.Child("sleep"), features.PodLifecycleSleepAction, &hook.Sleep) && *hook == (corev1.LifecycleHandler{}) {
		*place = nil
	}
	return *place == nil
}

func dropFromHTTPGet(at check.Field, get *corev1.HTTPGetAction) {
	check.Drop(at.Child("protocol"), features.H2CContainerProbe, &get.Protocol)
}
