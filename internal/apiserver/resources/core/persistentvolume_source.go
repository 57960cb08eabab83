package core

import (
	"cmp"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/internal/api/poddefaults"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
	"github.com/setpoint/setpoint/internal/apiserver/resources/podspec"
)

func defaultPersistentSource(v *corev1.PersistentVolumeSource) {
	if s := v.HostPath; s != nil {
		s.Type = cmp.Or(s.Type, new(corev1.HostPathUnset))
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
		poddefaults.AzureDisk(s)
	}
	if s := v.ScaleIO; s != nil {
		s.StorageMode = cmp.Or(s.StorageMode, "ThinProvisioned")
		s.FSType = cmp.Or(s.FSType, "xfs")
	}
}

func validatePersistentSource(spec check.Field, pv *corev1.PersistentVolume) {
	v := &pv.Spec.PersistentVolumeSource
	spec.Union("volume type",
		check.Member("hostPath", v.HostPath, podspec.ValidateHostPath),
		check.Member("gcePersistentDisk", v.GCEPersistentDisk, func(_ check.Field, s *corev1.GCEPersistentDiskVolumeSource) {
			podspec.ValidateGCEDisk(spec.Child("persistentDisk"), s) // upstream reports this field path
		}),
		check.Member("awsElasticBlockStore", v.AWSElasticBlockStore, podspec.ValidateAWSDisk),
		check.Member("glusterfs", v.Glusterfs, validateGlusterfsVolume),
		check.Member("flocker", v.Flocker, podspec.ValidateFlocker),
		check.Member("nfs", v.NFS, podspec.ValidateNFS),
		check.Member("rbd", v.RBD, func(at check.Field, s *corev1.RBDPersistentVolumeSource) {
			at.Child("monitors").Require(len(s.CephMonitors) > 0)
			at.Child("image").Need(s.RBDImage)
		}),
		check.Member("quobyte", v.Quobyte, podspec.ValidateQuobyte),
		check.Member("cephFS", v.CephFS, func(_ check.Field, s *corev1.CephFSPersistentVolumeSource) {
			// upstream spells it both ways
			spec.Child("cephfs", "monitors").Require(len(s.Monitors) > 0)
		}),
		check.Member("iscsi", v.ISCSI, func(at check.Field, s *corev1.ISCSIPersistentVolumeSource) {
			validateISCSIVolume(at, s, pv.Name)
		}),
		check.Member("cinder", v.Cinder, func(at check.Field, s *corev1.CinderPersistentVolumeSource) {
			at.Child("volumeID").Need(s.VolumeID)
			if ref := s.SecretRef; ref != nil {
				needSecret(at.Child("secretRef"), ref.Namespace, ref.Name)
			}
		}),
		check.Member("fc", v.FC, podspec.ValidateFC),
		check.Member("flexVolume", v.FlexVolume, validateFlexVolume),
		check.Member("azureFile", v.AzureFile, func(at check.Field, s *corev1.AzureFilePersistentVolumeSource) {
			at.Child("secretName").Need(s.SecretName)
			at.Child("shareName").Need(s.ShareName)
			at.Child("secretNamespace").Require(s.SecretNamespace == nil || *s.SecretNamespace != "")
		}),
		check.Member("vsphereVolume", v.VsphereVolume, podspec.ValidateVsphere),
		check.Member("photonPersistentDisk", v.PhotonPersistentDisk, podspec.ValidatePhoton),
		check.Member("portworxVolume", v.PortworxVolume, podspec.ValidatePortworx),
		check.Member("azureDisk", v.AzureDisk, podspec.ValidateAzureDisk),
		check.Member("scaleIO", v.ScaleIO, func(at check.Field, s *corev1.ScaleIOPersistentVolumeSource) {
			at.Child("gateway").Need(s.Gateway)
			at.Child("system").Need(s.System)
			at.Child("volumeName").Need(s.VolumeName)
		}),
		check.Member("local", v.Local, func(at check.Field, s *corev1.LocalVolumeSource) {
			at.Child("path").Need(s.Path, check.NoBacksteps)
			if pv.Spec.NodeAffinity == nil {
				spec.Child("nodeAffinity").Required("Local volume requires node affinity")
			}
		}),
		check.Member("storageos", v.StorageOS, func(at check.Field, s *corev1.StorageOSPersistentVolumeSource) {
			at.Child("volumeName").Need(s.VolumeName, check.DNSLabel)
			at.Child("volumeNamespace").IsIfSet(s.VolumeNamespace, check.DNSLabel)
			if ref := s.SecretRef; ref != nil {
				needSecret(at.Child("secretRef"), ref.Namespace, ref.Name)
			}
		}),
		check.Member("csi", v.CSI, validateCSIVolume))
}

func needSecret(at check.Field, namespace, name string) {
	at.Child("name").Need(name)
	at.Child("namespace").Need(namespace)
}

func validateGlusterfsVolume(at check.Field, s *corev1.GlusterfsPersistentVolumeSource) {
	at.Child("endpoints").Need(s.EndpointsName)
	at.Child("path").Need(s.Path)
	if namespace := s.EndpointsNamespace; namespace != nil {
		at.Child("endpointsNamespace").Is(*namespace, check.DNSLabel)
	}
}

func validateISCSIVolume(at check.Field, s *corev1.ISCSIPersistentVolumeSource, volumeName string) {
	at.Child("targetPortal").Need(s.TargetPortal)
	at.Child("iqn").Need(s.IQN, podspec.ISCSIName)
	check.Range(at.Child("lun"), s.Lun, 0, 255)
	if s.SecretRef != nil {
		at.Child("secretRef", "name").Need(s.SecretRef.Name)
	} else {
		at.Child("secretRef").Require(!s.DiscoveryCHAPAuth && !s.SessionCHAPAuth)
	}
	if s.InitiatorName != nil { // with upstream's paths
		at.Child("initiatorname").Is(*s.InitiatorName, podspec.ISCSIName)
		at.Child("targetportal").Must(len(volumeName+":"+s.TargetPortal) <= 64, s.TargetPortal,
			"with initiatorName, NAME:TARGETPORTAL must not exceed 64 characters")
	}
}

func validateFlexVolume(at check.Field, s *corev1.FlexPersistentVolumeSource) {
	at.Child("driver").Need(s.Driver)
	for key := range s.Options {
		domain, _, _ := strings.Cut("."+strings.ToLower(key), "/")
		at.Child("options").Key(key).Must(!strings.HasSuffix(domain, ".kubernetes.io") && !strings.HasSuffix(domain, ".k8s.io"),
			key, "the domains kubernetes.io and k8s.io are reserved")
	}
}

func validateCSIVolume(at check.Field, s *corev1.CSIPersistentVolumeSource) {
	podspec.ValidateCSIDriverName(at.Child("driver"), s.Driver)
	at.Child("volumeHandle").Need(s.VolumeHandle)
	secret := func(at check.Field, ref *corev1.SecretReference) {
		at.Child("name").Need(ref.Name, check.DNSSubdomain)
		at.Child("namespace").Need(ref.Namespace, check.DNSLabel)
	}
	// Upstream does not check nodeStageSecretRef.
	check.IfSet(at.Child("controllerPublishSecretRef"), s.ControllerPublishSecretRef, secret)
	check.IfSet(at.Child("controllerExpandSecretRef"), s.ControllerExpandSecretRef, secret)
	check.IfSet(at.Child("nodePublishSecretRef"), s.NodePublishSecretRef, secret)
	check.IfSet(at.Child("nodeExpandSecretRef"), s.NodeExpandSecretRef, secret)
}

// takesMountOptions is about the annotation. The field spec.mountOptions is not checked.
func takesMountOptions(v *corev1.PersistentVolumeSource) bool {
	return check.Count(v.GCEPersistentDisk != nil, v.AWSElasticBlockStore != nil,
		v.Glusterfs != nil, v.NFS != nil, v.RBD != nil, v.Quobyte != nil,
		v.ISCSI != nil, v.Cinder != nil, v.CephFS != nil, v.AzureFile != nil,
		v.VsphereVolume != nil, v.AzureDisk != nil, v.PhotonPersistentDisk != nil) > 0
}

func retiredSourceWarnings(v *corev1.PersistentVolumeSource) (warnings []string) {
	retired := func(set bool, name, deprecated, removed string) {
		if set {
			warnings = append(warnings,
				fmt.Sprintf("spec.%s: deprecated in %s, non-functional in %s+", name, deprecated, removed))
		}
	}
	retired(v.CephFS != nil, "cephfs", "v1.28", "v1.31")
	retired(v.PhotonPersistentDisk != nil, "photonPersistentDisk", "v1.11", "v1.16")
	retired(v.ScaleIO != nil, "scaleIO", "v1.16", "v1.22")
	retired(v.StorageOS != nil, "storageOS", "v1.22", "v1.25")
	retired(v.Glusterfs != nil, "glusterfs", "v1.25", "v1.26")
	retired(v.RBD != nil, "rbd", "v1.28", "v1.31")
	return warnings
}
