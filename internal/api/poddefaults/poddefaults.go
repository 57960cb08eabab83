// Package poddefaults sets the defaults of a Pod spec and its parts. The API server applies them to each write.
// Controllers need them to recognise a template that was recorded before some default existed.
package poddefaults

import (
	"cmp"

	"github.com/distribution/reference"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// Spec sets the defaults in the spec of a Pod or of a Pod template.
func Spec(spec *corev1.PodSpec) {
	spec.DNSPolicy = cmp.Or(spec.DNSPolicy, corev1.DNSClusterFirst)
	spec.RestartPolicy = cmp.Or(spec.RestartPolicy, corev1.RestartPolicyAlways)
	spec.SchedulerName = cmp.Or(spec.SchedulerName, corev1.DefaultSchedulerName)
	spec.SecurityContext = cmp.Or(spec.SecurityContext, &corev1.PodSecurityContext{})
	spec.TerminationGracePeriodSeconds = cmp.Or(spec.TerminationGracePeriodSeconds,
		new(int64(corev1.DefaultTerminationGracePeriodSeconds)))
	spec.ServiceAccountName = cmp.Or(spec.ServiceAccountName, spec.DeprecatedServiceAccount)
	spec.DeprecatedServiceAccount = spec.ServiceAccountName
	RoundUp(spec.Overhead)
	if spec.Resources != nil {
		RoundUp(spec.Resources.Limits, spec.Resources.Requests)
	}
	for _, list := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
		for i := range list {
			defaultContainer(&list[i])
		}
	}
	for i := range spec.EphemeralContainers {
		defaultContainer((*corev1.Container)(&spec.EphemeralContainers[i].EphemeralContainerCommon))
	}
	for i := range spec.Volumes {
		defaultVolume(&spec.Volumes[i].VolumeSource)
	}
}

// ImageVolumes sets the defaults that Spec leaves out, because only a server that has image volumes sets them.
func ImageVolumes(spec *corev1.PodSpec) {
	for _, v := range spec.Volumes {
		if v.Image != nil && v.Image.PullPolicy == "" {
			v.Image.PullPolicy = pullPolicyFor(v.Image.Reference)
		}
	}
}

// RoundUp rounds quantities up to thousandths, the finest that the API keeps.
func RoundUp(lists ...corev1.ResourceList) {
	for _, list := range lists {
		for name, quantity := range list {
			quantity.RoundUp(resource.Milli)
			list[name] = quantity
		}
	}
}

func defaultContainer(c *corev1.Container) {
	if c.ImagePullPolicy == "" {
		c.ImagePullPolicy = pullPolicyFor(c.Image)
	}
	c.TerminationMessagePath = cmp.Or(c.TerminationMessagePath, corev1.TerminationMessagePathDefault)
	c.TerminationMessagePolicy = cmp.Or(c.TerminationMessagePolicy, corev1.TerminationMessageReadFile)
	RoundUp(c.Resources.Limits, c.Resources.Requests)
	for i := range c.Ports {
		c.Ports[i].Protocol = cmp.Or(c.Ports[i].Protocol, corev1.ProtocolTCP)
	}
	for _, env := range c.Env {
		if from := env.ValueFrom; from != nil {
			defaultFieldRef(from.FieldRef)
			if from.FileKeyRef != nil {
				from.FileKeyRef.Optional = cmp.Or(from.FileKeyRef.Optional, new(false))
			}
		}
	}
	for _, probe := range []*corev1.Probe{c.LivenessProbe, c.ReadinessProbe, c.StartupProbe} {
		if probe != nil {
			defaultProbe(probe)
		}
	}
	if c.Lifecycle != nil {
		for _, hook := range []*corev1.LifecycleHandler{c.Lifecycle.PostStart, c.Lifecycle.PreStop} {
			if hook != nil {
				defaultHTTPGet(hook.HTTPGet)
			}
		}
	}
}

// pullPolicyFor returns Always for an image whose tag is "latest" or that has neither a tag nor a digest, and
// IfNotPresent for any other.
func pullPolicyFor(image string) corev1.PullPolicy {
	named, err := reference.ParseNormalizedNamed(image)
	if err != nil {
		return corev1.PullIfNotPresent
	}
	if tagged, ok := reference.TagNameOnly(named).(reference.Tagged); ok && tagged.Tag() == "latest" {
		return corev1.PullAlways
	}
	return corev1.PullIfNotPresent
}

func defaultProbe(probe *corev1.Probe) {
	probe.TimeoutSeconds = cmp.Or(probe.TimeoutSeconds, 1)
	probe.PeriodSeconds = cmp.Or(probe.PeriodSeconds, 10)
	probe.SuccessThreshold = cmp.Or(probe.SuccessThreshold, 1)
	probe.FailureThreshold = cmp.Or(probe.FailureThreshold, 3)
	defaultHTTPGet(probe.HTTPGet)
	if probe.GRPC != nil {
		probe.GRPC.Service = cmp.Or(probe.GRPC.Service, new(""))
	}
}

func defaultHTTPGet(get *corev1.HTTPGetAction) {
	if get != nil {
		get.Path = cmp.Or(get.Path, "/")
		get.Scheme = cmp.Or(get.Scheme, corev1.URISchemeHTTP)
	}
}

func defaultFieldRef(ref *corev1.ObjectFieldSelector) {
	if ref != nil {
		ref.APIVersion = cmp.Or(ref.APIVersion, "v1")
	}
}

func defaultVolume(v *corev1.VolumeSource) {
	if *v == (corev1.VolumeSource{}) {
		v.EmptyDir = &corev1.EmptyDirVolumeSource{}
	}
	if s := v.HostPath; s != nil {
		s.Type = cmp.Or(s.Type, new(corev1.HostPathUnset))
	}
	if s := v.Secret; s != nil {
		s.DefaultMode = cmp.Or(s.DefaultMode, new(corev1.SecretVolumeSourceDefaultMode))
	}
	if s := v.ConfigMap; s != nil {
		s.DefaultMode = cmp.Or(s.DefaultMode, new(corev1.ConfigMapVolumeSourceDefaultMode))
	}
	if s := v.DownwardAPI; s != nil {
		s.DefaultMode = cmp.Or(s.DefaultMode, new(corev1.DownwardAPIVolumeSourceDefaultMode))
		defaultDownwardFiles(s.Items)
	}
	if s := v.Projected; s != nil {
		defaultProjected(s)
	}
	if s := v.Ephemeral; s != nil && s.VolumeClaimTemplate != nil {
		ClaimSpec(&s.VolumeClaimTemplate.Spec)
	}
	if s := v.ISCSI; s != nil {
		s.ISCSIInterface = cmp.Or(s.ISCSIInterface, "default")
	}
	if s := v.RBD; s != nil {
		s.RBDPool = cmp.Or(s.RBDPool, "rbd")
		s.RadosUser = cmp.Or(s.RadosUser, "admin")
		s.Keyring = cmp.Or(s.Keyring, "/etc/ceph/keyring")
	}
	if s := v.AzureDisk; s != nil {
		AzureDisk(s)
	}
	if s := v.ScaleIO; s != nil {
		s.StorageMode = cmp.Or(s.StorageMode, "ThinProvisioned")
		s.FSType = cmp.Or(s.FSType, "xfs")
	}
}

func defaultProjected(s *corev1.ProjectedVolumeSource) {
	s.DefaultMode = cmp.Or(s.DefaultMode, new(corev1.ProjectedVolumeSourceDefaultMode))
	for _, source := range s.Sources {
		if source.DownwardAPI != nil {
			defaultDownwardFiles(source.DownwardAPI.Items)
		}
		if token := source.ServiceAccountToken; token != nil {
			token.ExpirationSeconds = cmp.Or(token.ExpirationSeconds, new(int64(3600)))
		}
	}
}

func defaultDownwardFiles(files []corev1.DownwardAPIVolumeFile) {
	for _, file := range files {
		defaultFieldRef(file.FieldRef)
	}
}

// AzureDisk sets the defaults of an Azure disk, which both Pods and PersistentVolumes can have as a source.
func AzureDisk(s *corev1.AzureDiskVolumeSource) {
	s.CachingMode = cmp.Or(s.CachingMode, new(corev1.AzureDataDiskCachingReadWrite))
	s.Kind = cmp.Or(s.Kind, new(corev1.AzureSharedBlobDisk))
	s.FSType = cmp.Or(s.FSType, new("ext4"))
	s.ReadOnly = cmp.Or(s.ReadOnly, new(false))
}

// ClaimSpec sets the defaults in the spec of a PersistentVolumeClaim, or of a template for one.
func ClaimSpec(spec *corev1.PersistentVolumeClaimSpec) {
	spec.VolumeMode = cmp.Or(spec.VolumeMode, new(corev1.PersistentVolumeFilesystem))
	RoundUp(spec.Resources.Limits, spec.Resources.Requests)
}
