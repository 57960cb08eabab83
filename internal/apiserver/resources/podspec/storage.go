package podspec

import (
	"net"
	"regexp"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

// These are the volume sources outside the cluster. PersistentVolumes have the exported ones too.

var iscsiName = regexp.MustCompile(`^(iqn\.\d{4}-\d{2}\.[[:alnum:].-]+:[^,;*&$|\s]+|eui.[[:alnum:]]{16}|naa.[[:alnum:]]{32})$`)

// ValidateHostPath checks a path on the node.
func ValidateHostPath(at check.Field, s *corev1.HostPathVolumeSource) {
	if at.Child("path").Need(s.Path) {
		at.Child("path").Is(s.Path, check.NoBacksteps)
		check.OneOfIfSet(at.Child("type"), s.Type, corev1.HostPathUnset, corev1.HostPathBlockDev, corev1.HostPathCharDev,
			corev1.HostPathDirectory, corev1.HostPathDirectoryOrCreate,
			corev1.HostPathFile, corev1.HostPathFileOrCreate, corev1.HostPathSocket)
	}
}

// ValidateNFS checks an NFS export.
func ValidateNFS(at check.Field, s *corev1.NFSVolumeSource) {
	at.Child("server").Need(s.Server)
	at.Child("path").Need(s.Path, check.AbsolutePath)
}

// ValidateCSIDriverName checks the name of a CSI driver.
func ValidateCSIDriverName(at check.Field, name string) {
	at.MaxBytes(len(name), 63)
	at.Need(strings.ToLower(name), check.DNSSubdomain)
}

func validateCSI(at check.Field, s *corev1.CSIVolumeSource) {
	ValidateCSIDriverName(at.Child("driver"), s.Driver)
	if ref := s.NodePublishSecretRef; ref != nil && at.Child("nodePublishSecretRef", "name").Need(ref.Name) {
		at.Child("name").Is(ref.Name, check.DNSSubdomain) // upstream reports this field path
	}
}

func validateGitRepo(at check.Field, s *corev1.GitRepoVolumeSource) {
	at.Child("repository").Need(s.Repository)
	at.Child("directory").Is(s.Directory, check.RelativePath)
}

// ValidateGCEDisk checks a Google Compute Engine disk.
func ValidateGCEDisk(at check.Field, s *corev1.GCEPersistentDiskVolumeSource) {
	at.Child("pdName").Need(s.PDName)
	check.Range(at.Child("partition"), s.Partition, 0, 255)
}

// ValidateAWSDisk checks an Elastic Block Store volume.
func ValidateAWSDisk(at check.Field, s *corev1.AWSElasticBlockStoreVolumeSource) {
	at.Child("volumeID").Need(s.VolumeID)
	check.Range(at.Child("partition"), s.Partition, 0, 255)
}

// ISCSIName is the format of the names of iSCSI targets and initiators.
func ISCSIName(name string) []string {
	if iscsiName.MatchString(name) {
		return nil
	}
	return []string{"must be an iSCSI name in the iqn, eui or naa format"}
}

func validateISCSI(at check.Field, s *corev1.ISCSIVolumeSource) {
	at.Child("targetPortal").Need(s.TargetPortal)
	at.Child("iqn").Need(s.IQN, ISCSIName)
	check.Range(at.Child("lun"), s.Lun, 0, 255)
	at.Child("secretRef").Require(s.SecretRef != nil || !s.DiscoveryCHAPAuth && !s.SessionCHAPAuth)
	if s.InitiatorName != nil {
		at.Child("initiatorname").Is(*s.InitiatorName, ISCSIName)
	}
}

func validateGlusterfs(at check.Field, s *corev1.GlusterfsVolumeSource) {
	at.Child("endpoints").Need(s.EndpointsName)
	at.Child("path").Need(s.Path)
}

// ValidateFlocker checks a Flocker data set.
func ValidateFlocker(at check.Field, s *corev1.FlockerVolumeSource) {
	at.Require(s.DatasetName != "" || s.DatasetUUID != "")
	at.Must(s.DatasetName == "" || s.DatasetUUID == "", s.DatasetUUID, "may not have both datasetName and datasetUUID")
	at.Child("datasetName").Must(!strings.Contains(s.DatasetName, "/"), s.DatasetName, "must not contain '/'")
}

func validateRBD(at check.Field, s *corev1.RBDVolumeSource) {
	at.Child("monitors").Require(len(s.CephMonitors) > 0)
	at.Child("image").Need(s.RBDImage)
}

func validateSecretRef(source check.Field, ref *corev1.LocalObjectReference) {
	if ref != nil {
		source.Child("secretRef", "name").Need(ref.Name)
	}
}

func validateCinder(at check.Field, s *corev1.CinderVolumeSource) {
	at.Child("volumeID").Need(s.VolumeID)
	validateSecretRef(at, s.SecretRef)
}

func validateCephFS(at check.Field, s *corev1.CephFSVolumeSource) {
	at.Child("monitors").Require(len(s.Monitors) > 0)
}

// ValidateQuobyte checks a Quobyte volume.
func ValidateQuobyte(at check.Field, s *corev1.QuobyteVolumeSource) {
	if at.Child("registry").Need(s.Registry) {
		for address := range strings.SplitSeq(s.Registry, ",") {
			_, _, err := net.SplitHostPort(address)
			at.Child("registry").Must(err == nil, s.Registry, "must be HOST:PORT pairs, separated by commas")
		}
	}
	at.Child("tenant").MaxBytes(len(s.Tenant), 64)
	at.Child("volume").Need(s.Volume)
}

// ValidateFC checks a Fibre Channel volume.
func ValidateFC(at check.Field, s *corev1.FCVolumeSource) {
	at.Child("targetWWNs").Require(len(s.TargetWWNs)+len(s.WWIDs) > 0)
	if len(s.TargetWWNs) > 0 {
		at.Child("targetWWNs").Must(len(s.WWIDs) == 0, s.TargetWWNs, "may not be set together with wwids")
		at.Child("lun").Require(s.Lun != nil)
		check.RangeIfSet(at.Child("lun"), s.Lun, 0, 255)
	}
}

func validateFlex(at check.Field, s *corev1.FlexVolumeSource) {
	at.Child("driver").Need(s.Driver)
	for key := range s.Options {
		at.Child("options").Key(key).Must(!inReservedDomain(key), key, "the domains kubernetes.io and k8s.io are reserved")
	}
}

func validateAzureFile(at check.Field, s *corev1.AzureFileVolumeSource) {
	at.Child("secretName").Need(s.SecretName)
	at.Child("shareName").Need(s.ShareName)
}

// ValidateAzureDisk checks an Azure data disk.
func ValidateAzureDisk(at check.Field, s *corev1.AzureDiskVolumeSource) {
	at.Child("diskName").Need(s.DiskName)
	at.Child("diskURI").Need(s.DataDiskURI)
	check.OneOfIfSet(at.Child("cachingMode"), s.CachingMode, corev1.AzureDataDiskCachingNone,
		corev1.AzureDataDiskCachingReadOnly, corev1.AzureDataDiskCachingReadWrite)
	check.OneOfIfSet(at.Child("kind"), s.Kind, corev1.AzureDedicatedBlobDisk, corev1.AzureManagedDisk, corev1.AzureSharedBlobDisk)
	prefix := "https://"
	if ptr.Deref(s.Kind, "") == corev1.AzureManagedDisk {
		prefix = "/subscriptions/"
	}
	at.Child("diskURI").Must(strings.HasPrefix(s.DataDiskURI, prefix),
		s.DataDiskURI, "must start with "+prefix+" for this kind of disk")
}

// ValidateVsphere checks a vSphere volume.
func ValidateVsphere(at check.Field, s *corev1.VsphereVirtualDiskVolumeSource) {
	at.Child("volumePath").Need(s.VolumePath)
}

// ValidatePhoton checks a Photon Controller disk.
func ValidatePhoton(at check.Field, s *corev1.PhotonPersistentDiskVolumeSource) {
	at.Child("pdID").Need(s.PdID)
}

// ValidatePortworx checks a Portworx volume.
func ValidatePortworx(at check.Field, s *corev1.PortworxVolumeSource) {
	at.Child("volumeID").Need(s.VolumeID)
}

func validateStorageOS(at check.Field, s *corev1.StorageOSVolumeSource) {
	at.Child("volumeName").Need(s.VolumeName, check.DNSLabel)
	at.Child("volumeNamespace").IsIfSet(s.VolumeNamespace, check.DNSLabel)
	validateSecretRef(at, s.SecretRef)
}

func validateScaleIO(at check.Field, s *corev1.ScaleIOVolumeSource) {
	at.Child("gateway").Need(s.Gateway)
	at.Child("system").Need(s.System)
	at.Child("volumeName").Need(s.VolumeName)
}
