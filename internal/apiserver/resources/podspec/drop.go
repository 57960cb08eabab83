package podspec

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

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
	check.Drop(at.Child("schedulingGroup"), features.GenericWorkload, &spec.SchedulingGroup)
	check.Drop(at.Child("evictionResponders"), features.EvictionRequestAPI, &spec.EvictionResponders)
	for at, c := range containersAt(at, spec) {
		dropFromContainer(at, c)
	}
	for i := range spec.Volumes {
		dropFromVolume(at.Child("volumes").Index(i), &spec.Volumes[i].VolumeSource)
	}
	dropImageVolumes(at.Child("volumes"), spec)
}

// dropImageVolumes takes their mounts with them.
func dropImageVolumes(at check.Field, spec *corev1.PodSpec) {
	dropped := map[string]bool{}
	for at, v := range check.Each(at, spec.Volumes) {
		if name := v.Name; v.Image != nil && check.Drop(at, features.ImageVolume, new(v)) {
			dropped[name] = true
		}
	}
	if len(dropped) == 0 {
		return
	}
	spec.Volumes = slices.DeleteFunc(spec.Volumes, func(v corev1.Volume) bool { return v.Image != nil })
	for c := range Containers(spec) {
		c.VolumeMounts = slices.DeleteFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return dropped[m.Name] })
	}
}

func dropFromContainer(at check.Field, c *corev1.Container) {
	check.Drop(at.Child("restartPolicyRules"), features.ContainerRestartRules, &c.RestartPolicyRules)
	for i := range c.VolumeMounts {
		check.Drop(at.Child("volumeMounts").Index(i).Child("bindMountOptions"), features.VolumeBindMountOptions, &c.VolumeMounts[i].BindMountOptions)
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
		check.IfSet(at.Child("lifecycle", "postStart"), hooks.PostStart, dropFromHook)
		check.IfSet(at.Child("lifecycle", "preStop"), hooks.PreStop, dropFromHook)
		if check.Drop(at.Child("lifecycle", "stopSignal"), features.ContainerStopSignals, &hooks.StopSignal) && hooks.PostStart == nil && hooks.PreStop == nil {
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

func dropFromHook(at check.Field, hook *corev1.LifecycleHandler) {
	check.IfSet(at.Child("httpGet"), hook.HTTPGet, dropFromHTTPGet)
}

func dropFromHTTPGet(at check.Field, get *corev1.HTTPGetAction) {
	check.Drop(at.Child("protocol"), features.H2CContainerProbe, &get.Protocol)
}

func dropFromVolume(at check.Field, v *corev1.VolumeSource) {
	if s := v.EmptyDir; s != nil {
		check.Drop(at.Child("emptyDir", "mode"), features.EmptyDirVolumeMode, &s.Mode)
	}
	if s := v.Secret; s != nil {
		check.Drop(at.Child("secret", "defaultUser"), features.AtomicWriteVolumeUserFields, &s.DefaultUser)
		dropKeyOwners(at.Child("secret"), s.Items)
	}
	if s := v.ConfigMap; s != nil {
		check.Drop(at.Child("configMap", "defaultUser"), features.AtomicWriteVolumeUserFields, &s.DefaultUser)
		dropKeyOwners(at.Child("configMap"), s.Items)
	}
	if s := v.DownwardAPI; s != nil {
		check.Drop(at.Child("downwardAPI", "defaultUser"), features.AtomicWriteVolumeUserFields, &s.DefaultUser)
		dropFileOwners(at.Child("downwardAPI"), s.Items)
	}
	if s := v.Projected; s != nil {
		check.Drop(at.Child("projected", "defaultUser"), features.AtomicWriteVolumeUserFields, &s.DefaultUser)
		for i := range s.Sources {
			dropFromProjection(at.Child("projected", "sources").Index(i), &s.Sources[i])
		}
	}
}

func dropFromProjection(at check.Field, p *corev1.VolumeProjection) {
	check.Drop(at.Child("clusterTrustBundle"), features.ClusterTrustBundleProjection, &p.ClusterTrustBundle)
	check.Drop(at.Child("podCertificate"), features.PodCertificateRequest, &p.PodCertificate)
	if p.Secret != nil {
		dropKeyOwners(at.Child("secret"), p.Secret.Items)
	}
	if p.ConfigMap != nil {
		dropKeyOwners(at.Child("configMap"), p.ConfigMap.Items)
	}
	if p.DownwardAPI != nil {
		dropFileOwners(at.Child("downwardAPI"), p.DownwardAPI.Items)
	}
	if p.ServiceAccountToken != nil {
		check.Drop(at.Child("serviceAccountToken", "user"), features.AtomicWriteVolumeUserFields, &p.ServiceAccountToken.User)
	}
}

func dropKeyOwners(source check.Field, items []corev1.KeyToPath) {
	for i := range items {
		check.Drop(source.Child("items").Index(i).Child("user"), features.AtomicWriteVolumeUserFields, &items[i].User)
	}
}

func dropFileOwners(source check.Field, items []corev1.DownwardAPIVolumeFile) {
	for i := range items {
		check.Drop(source.Child("items").Index(i).Child("user"), features.AtomicWriteVolumeUserFields, &items[i].User)
	}
}
