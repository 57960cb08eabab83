// Package podrefs lists the objects that a Pod refers to. The Node authorizer lets the Pod's node read those, and no
// others.
package podrefs

import (
	"iter"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/api/volumestate"
)

// Contents names the Secrets and ConfigMaps whose contents a Pod's containers can read.
func Contents(pod *corev1.Pod) (secrets, configMaps []string) {
	for _, volume := range pod.Spec.Volumes {
		if volume.Secret != nil {
			secrets = append(secrets, volume.Secret.SecretName)
		}
		if volume.ConfigMap != nil {
			configMaps = append(configMaps, volume.ConfigMap.Name)
		}
		for _, source := range ptr.Deref(volume.Projected, corev1.ProjectedVolumeSource{}).Sources {
			if source.Secret != nil {
				secrets = append(secrets, source.Secret.Name)
			}
			if source.ConfigMap != nil {
				configMaps = append(configMaps, source.ConfigMap.Name)
			}
		}
	}
	for c := range containers(pod) {
		for _, variable := range c.Env {
			source := ptr.Deref(variable.ValueFrom, corev1.EnvVarSource{})
			if source.SecretKeyRef != nil {
				secrets = append(secrets, source.SecretKeyRef.Name)
			}
			if source.ConfigMapKeyRef != nil {
				configMaps = append(configMaps, source.ConfigMapKeyRef.Name)
			}
		}
		for _, source := range c.EnvFrom {
			if source.SecretRef != nil {
				secrets = append(secrets, source.SecretRef.Name)
			}
			if source.ConfigMapRef != nil {
				configMaps = append(configMaps, source.ConfigMapRef.Name)
			}
		}
	}
	return secrets, configMaps
}

func containers(pod *corev1.Pod) iter.Seq[corev1.Container] {
	all := slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers)
	for _, c := range pod.Spec.EphemeralContainers {
		all = append(all, corev1.Container(c.EphemeralContainerCommon))
	}
	return slices.Values(all)
}

// ConfigMaps returns the names of all ConfigMaps that a Pod refers to.
func ConfigMaps(pod *corev1.Pod) []string {
	_, configMaps := Contents(pod)
	return configMaps
}

// Secrets returns the names of all Secrets that a Pod refers to, including those with which its node pulls images and
// mounts volumes.
func Secrets(pod *corev1.Pod) []string {
	secrets, _ := Contents(pod)
	add := func(ref *corev1.LocalObjectReference) {
		if ref != nil {
			secrets = append(secrets, ref.Name)
		}
	}
	for _, ref := range pod.Spec.ImagePullSecrets {
		add(&ref)
	}
	for _, volume := range pod.Spec.Volumes {
		switch {
		case volume.CSI != nil:
			add(volume.CSI.NodePublishSecretRef)
		case volume.FlexVolume != nil:
			add(volume.FlexVolume.SecretRef)
		case volume.ISCSI != nil:
			add(volume.ISCSI.SecretRef)
		case volume.AzureFile != nil:
			secrets = append(secrets, volume.AzureFile.SecretName)
		}
	}
	return secrets
}

// Claims names the PersistentVolumeClaims of a Pod's volumes.
func Claims(pod *corev1.Pod) (claims []string) {
	for i := range pod.Spec.Volumes {
		if name := volumestate.ClaimName(pod, &pod.Spec.Volumes[i]); name != "" {
			claims = append(claims, name)
		}
	}
	return claims
}

// ResourceClaims names the ResourceClaims that a Pod asks for, or that were made for it.
func ResourceClaims(pod *corev1.Pod) (claims []string) {
	for _, claim := range pod.Spec.ResourceClaims {
		if claim.ResourceClaimName != nil {
			claims = append(claims, *claim.ResourceClaimName)
		}
	}
	for _, made := range pod.Status.ResourceClaimStatuses {
		if made.ResourceClaimName != nil {
			claims = append(claims, *made.ResourceClaimName)
		}
	}
	if made := pod.Status.ExtendedResourceClaimStatus; made != nil {
		claims = append(claims, made.ResourceClaimName)
	}
	return claims
}
