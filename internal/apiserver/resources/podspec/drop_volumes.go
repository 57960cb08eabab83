package podspec

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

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

func dropFromVolume(at check.Field, v *corev1.VolumeSource) {
	if s := v.EmptyDir; s != nil {
		check.Drop(at.Child("emptyDir", "mode"), features.EmptyDirVolumeMode, &s.Mode)
	}
	if s := v.Secret; s != nil {
		dropOwner(at.Child("secret", "defaultUser"), &s.DefaultUser)
		dropKeyOwners(at.Child("secret"), s.Items)
	}
	if s := v.ConfigMap; s != nil {
		dropOwner(at.Child("configMap", "defaultUser"), &s.DefaultUser)
		dropKeyOwners(at.Child("configMap"), s.Items)
	}
	if s := v.DownwardAPI; s != nil {
		dropOwner(at.Child("downwardAPI", "defaultUser"), &s.DefaultUser)
		dropFileOwners(at.Child("downwardAPI"), s.Items)
	}
	if s := v.Projected; s != nil {
		dropOwner(at.Child("projected", "defaultUser"), &s.DefaultUser)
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
		dropOwner(at.Child("serviceAccountToken", "user"), &p.ServiceAccountToken.User)
	}
	if p.ClusterTrustBundle != nil {
		dropOwner(at.Child("clusterTrustBundle", "user"), &p.ClusterTrustBundle.User)
	}
	if p.PodCertificate != nil {
		dropOwner(at.Child("podCertificate", "user"), &p.PodCertificate.User)
	}
}

func dropOwner(at check.Field, user **int64) {
	check.Drop(at, features.AtomicWriteVolumeUserFields, user)
}

func dropKeyOwners(source check.Field, items []corev1.KeyToPath) {
	for i := range items {
		dropOwner(source.Child("items").Index(i).Child("user"), &items[i].User)
	}
}

func dropFileOwners(source check.Field, items []corev1.DownwardAPIVolumeFile) {
	for i := range items {
		dropOwner(source.Child("items").Index(i).Child("user"), &items[i].User)
	}
}
