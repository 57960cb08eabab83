package podspec

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

func (s scope) validateMounts(list check.Field, c *corev1.Container) {
	paths, deviceNames, devicePaths := map[string]bool{}, map[string]bool{}, map[string]bool{}
	for _, device := range c.VolumeDevices {
		deviceNames[device.Name], devicePaths[device.DevicePath] = true, true
	}
	for at, mount := range check.Each(list, c.VolumeMounts) {
		at.Child("name").Need(mount.Name)
		volume, declared := s.volumes[mount.Name]
		if !declared {
			at.Child("name").NotFound(mount.Name)
		}
		if volume.Image != nil {
			validateImageMount(at, mount)
		}
		validateBindOptions(at.Child("bindMountOptions"), mount.BindMountOptions)
		at.Child("mountPath").Need(mount.MountPath)
		at.Child("mountPath").Must(!paths[mount.MountPath], mount.MountPath, "must be unique")
		paths[mount.MountPath] = true
		at.Child("name").Must(!deviceNames[mount.Name], mount.Name, "must not also be in volumeDevices")
		at.Child("mountPath").Must(!devicePaths[mount.MountPath], mount.MountPath, "must not also be a path in volumeDevices")
		at.Child("subPathExpr").Must(mount.SubPath == "" || mount.SubPathExpr == "",
			mount.SubPathExpr, "may not be set together with subPath")
		validateMountOptions(list, mount, c) // upstream reports these without the index
	}
}

func validateMountOptions(at check.Field, mount corev1.VolumeMount, c *corev1.Container) {
	at.Child("subPath").IsIfSet(mount.SubPath, check.RelativePath)
	at.Child("subPathExpr").IsIfSet(mount.SubPathExpr, check.RelativePath)

	propagation := ptr.Deref(mount.MountPropagation, corev1.MountPropagationNone)
	privileged := c.SecurityContext != nil && ptr.Deref(c.SecurityContext.Privileged, false)
	check.OneOf(at.Child("mountPropagation"), propagation,
		corev1.MountPropagationBidirectional, corev1.MountPropagationHostToContainer, corev1.MountPropagationNone)
	at.Child("mountPropagation").ForbidIf(propagation == corev1.MountPropagationBidirectional && !privileged,
		"only a privileged container may use Bidirectional")

	at, recursive := at.Child("recursiveReadOnly"), ptr.Deref(mount.RecursiveReadOnly, corev1.RecursiveReadOnlyDisabled)
	if recursive != corev1.RecursiveReadOnlyDisabled &&
		check.OneOf(at, recursive, corev1.RecursiveReadOnlyDisabled,
			corev1.RecursiveReadOnlyEnabled, corev1.RecursiveReadOnlyIfPossible) {
		at.ForbidIf(!mount.ReadOnly || propagation != corev1.MountPropagationNone, "needs readOnly, and no mountPropagation")
	}
}

func (s scope) validateDevices(at check.Field, c *corev1.Container) {
	names, paths := map[string]bool{}, map[string]bool{}
	for _, mount := range c.VolumeMounts {
		names[mount.Name], paths[mount.MountPath] = true, true
	}
	const unique = "must be unique among volumeDevices and volumeMounts"
	for at, device := range check.Each(at, c.VolumeDevices) {
		name, path := at.Child("name"), at.Child("devicePath")
		name.Need(device.Name)
		name.Must(!names[device.Name], device.Name, unique)
		if volume, declared := s.volumes[device.Name]; declared {
			name.Must(volume.PersistentVolumeClaim != nil || volume.Ephemeral != nil,
				device.Name, "must be a persistentVolumeClaim or ephemeral volume")
		} else {
			name.NotFound(device.Name)
		}
		path.Need(device.DevicePath, check.NoBacksteps)
		path.Must(!paths[device.DevicePath], device.DevicePath, unique)
		names[device.Name], paths[device.DevicePath] = true, true
	}
}

func validateImageMount(at check.Field, mount corev1.VolumeMount) {
	const why = "may not be set for an image volume"
	at.Child("bindMountOptions").ForbidIf(len(mount.BindMountOptions) > 0, why)
	if !at.Enabled(features.ImageVolumeSubPath) {
		at.Child("subPath").Must(mount.SubPath == "", mount.SubPath, why)
		at.Child("subPathExpr").Must(mount.SubPathExpr == "", mount.SubPathExpr, why)
	}
}

func validateBindOptions(at check.Field, options []string) {
	seen := check.Unique[string]{}
	for at, option := range check.Each(at, options) {
		check.OneOf(at, corev1.BindMountOption(option),
			corev1.BindMountOptionNoDev, corev1.BindMountOptionNoExec, corev1.BindMountOptionNoSUID)
		seen.Add(at, option)
	}
}
