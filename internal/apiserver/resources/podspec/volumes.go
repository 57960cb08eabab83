package podspec

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

// validateVolumes returns the valid ones, which containers can mount.
func validateVolumes(at check.Field, volumes []corev1.Volume, podName string) map[string]corev1.VolumeSource {
	sound := map[string]corev1.VolumeSource{}
	ownClaims := map[string]bool{}
	for _, v := range volumes {
		if v.Ephemeral != nil && podName != "" {
			ownClaims[podName+"-"+v.Name] = true
		}
	}
	for at, v := range check.Each(at, volumes) {
		if at.Passes(func() {
			validateVolumeSource(at, &v.VolumeSource)
			if v.Image != nil && podName != "" { // a template may leave it to whoever makes the Pod
				at.Child("image", "reference").Need(v.Image.Reference)
			}
			name := at.Child("name")
			name.Need(v.Name, check.DNSLabel)
			if _, taken := sound[v.Name]; taken {
				name.Duplicate(v.Name)
			}
			if v.Ephemeral != nil && podName != "" && v.Name != "" {
				name.Is(podName+"-"+v.Name, check.DNSSubdomain)
			}
			if v.ISCSI != nil && v.ISCSI.InitiatorName != nil {
				name.Must(len(v.Name+":"+v.ISCSI.TargetPortal) <= 64, v.Name,
					"with initiatorName, NAME:TARGETPORTAL must not exceed 64 characters")
			}
		}) {
			sound[v.Name] = v.VolumeSource
		}
		if s := v.PersistentVolumeClaim; s != nil {
			at.Child("persistentVolumeClaim", "claimName").Must(!ownClaims[s.ClaimName],
				s.ClaimName, "is the claim of one of the Pod's ephemeral volumes")
		}
	}
	return sound
}

func validateVolumeSource(at check.Field, v *corev1.VolumeSource) {
	at.Union("volume type",
		check.Member("emptyDir", v.EmptyDir, validateEmptyDir),
		check.Member("hostPath", v.HostPath, ValidateHostPath),
		check.Member("gitRepo", v.GitRepo, validateGitRepo),
		check.Member("gcePersistentDisk", v.GCEPersistentDisk, func(_ check.Field, s *corev1.GCEPersistentDiskVolumeSource) {
			ValidateGCEDisk(at.Child("persistentDisk"), s) // upstream reports this field path
		}),
		check.Member("awsElasticBlockStore", v.AWSElasticBlockStore, ValidateAWSDisk),
		check.Member("secret", v.Secret, func(at check.Field, s *corev1.SecretVolumeSource) {
			at.Child("secretName").Need(s.SecretName)
			validateFileDefaults(at, s.DefaultMode, s.DefaultUser)
			validateKeyFiles(at, s.Items)
		}),
		check.Member("nfs", v.NFS, ValidateNFS),
		check.Member("iscsi", v.ISCSI, validateISCSI),
		check.Member("glusterfs", v.Glusterfs, validateGlusterfs),
		check.Member("flocker", v.Flocker, ValidateFlocker),
		check.Member("persistentVolumeClaim", v.PersistentVolumeClaim,
			func(at check.Field, s *corev1.PersistentVolumeClaimVolumeSource) {
				at.Child("claimName").Need(s.ClaimName)
			}),
		check.Member("rbd", v.RBD, validateRBD),
		check.Member("cinder", v.Cinder, validateCinder),
		check.Member("cephfs", v.CephFS, validateCephFS),
		check.Member("quobyte", v.Quobyte, ValidateQuobyte),
		check.Member("downwardAPI", v.DownwardAPI, func(at check.Field, s *corev1.DownwardAPIVolumeSource) {
			validateFileDefaults(at, s.DefaultMode, s.DefaultUser)
			validateDownwardFiles(at, s.Items)
		}),
		check.Member("fc", v.FC, ValidateFC),
		check.Member("flexVolume", v.FlexVolume, validateFlex),
		check.Member("configMap", v.ConfigMap, func(at check.Field, s *corev1.ConfigMapVolumeSource) {
			at.Child("name").Need(s.Name)
			validateFileDefaults(at, s.DefaultMode, s.DefaultUser)
			validateKeyFiles(at, s.Items)
		}),
		check.Member("azureFile", v.AzureFile, validateAzureFile),
		check.Member("vsphereVolume", v.VsphereVolume, ValidateVsphere),
		check.Member("photonPersistentDisk", v.PhotonPersistentDisk, ValidatePhoton),
		check.Member("portworxVolume", v.PortworxVolume, ValidatePortworx),
		check.Member("azureDisk", v.AzureDisk, ValidateAzureDisk),
		check.Member("storageos", v.StorageOS, validateStorageOS),
		check.Member("projected", v.Projected, validateProjected),
		check.Member("scaleIO", v.ScaleIO, validateScaleIO),
		check.Member("csi", v.CSI, validateCSI),
		check.Member("ephemeral", v.Ephemeral, validateEphemeralVolume),
		check.Member("image", v.Image, func(at check.Field, s *corev1.ImageVolumeSource) {
			validatePullPolicy(at.Child("pullPolicy"), s.PullPolicy)
		}),
	)
}

func validateEmptyDir(at check.Field, s *corev1.EmptyDirVolumeSource) {
	at.Child("sizeLimit").ForbidIf(s.SizeLimit != nil && s.SizeLimit.Sign() < 0, "must not be negative")
	check.RangeIfSet(at.Child("mode"), s.Mode, 0, 0o1777)
}

func validateFileDefaults(at check.Field, mode *int32, user *int64) {
	check.RangeIfSet(at.Child("defaultMode"), mode, 0, 0o777)
	validateID(at.Child("defaultUser"), user)
}

func validateFile(at check.Field, path string, mode *int32, user *int64) {
	validateFilePath(at.Child("path"), path)
	check.RangeIfSet(at.Child("mode"), mode, 0, 0o777)
	validateID(at.Child("user"), user)
}

// validateFilePath checks where the node writes a file into a volume, in which names with ".." are the node's own.
func validateFilePath(at check.Field, path string) {
	if at.Need(path, check.RelativePath) {
		at.Must(!strings.HasPrefix(path, ".."), path, "must not start with '..'")
	}
}

func validateKeyFiles(source check.Field, files []corev1.KeyToPath) {
	for at, file := range check.Each(source.Child("items"), files) {
		at.Child("key").Need(file.Key)
		validateFile(at, file.Path, file.Mode, file.User)
	}
}

// validateDownwardFiles reports at the source and not at the item, as upstream does.
func validateDownwardFiles(at check.Field, files []corev1.DownwardAPIVolumeFile) {
	for _, file := range files {
		validateFile(at, file.Path, file.Mode, file.User)
		switch {
		case file.FieldRef != nil:
			validateFieldRef(at.Child("fieldRef"), file.FieldRef, "metadata.annotations",
				"metadata.labels", "metadata.name", "metadata.namespace", "metadata.uid")
			at.Must(file.ResourceFieldRef == nil, file.Path, "may not have both fieldRef and resourceFieldRef")
		case file.ResourceFieldRef == nil:
			at.Required("each item needs fieldRef or resourceFieldRef")
		case at.Child("resourceFieldRef", "containerName").Need(file.ResourceFieldRef.ContainerName):
			validateResourceRef(at.Child("resourceFieldRef"), file.ResourceFieldRef)
		}
	}
}

func validateEphemeralVolume(at check.Field, s *corev1.EphemeralVolumeSource) {
	at, template := at.Child("volumeClaimTemplate"), s.VolumeClaimTemplate
	if !at.Require(template != nil) {
		return
	}
	meta := at.Child("metadata")
	meta.Child("labels").Labels(template.Labels)
	meta.Child("annotations").Annotations(template.Annotations)
	meta.Child("name").ForbidIf(template.Name != "", "is made from the names of the Pod and the volume")
	meta.ForbidIf(!equality.Semantic.DeepEqual(template.ObjectMeta, metav1.ObjectMeta{
		Name: template.Name, Labels: template.Labels, Annotations: template.Annotations,
	}),
		"may have only labels and annotations")
	ValidateClaimSpec(at.Child("spec"), &template.Spec)
}

// ValidateAccessModes checks those of a PersistentVolumeClaim or a PersistentVolume.
func ValidateAccessModes(at check.Field, modes []corev1.PersistentVolumeAccessMode) {
	at.Require(len(modes) > 0)
	shared := false
	for _, mode := range modes {
		known := check.OneOf(at, mode, corev1.ReadOnlyMany, corev1.ReadWriteMany, corev1.ReadWriteOnce, corev1.ReadWriteOncePod)
		shared = shared || known && mode != corev1.ReadWriteOncePod
	}
	at.ForbidIf(shared && slices.Contains(modes, corev1.ReadWriteOncePod), "ReadWriteOncePod excludes the other modes")
}

// ValidateClaimSpec checks the spec of a PersistentVolumeClaim, or of a template for one.
func ValidateClaimSpec(at check.Field, spec *corev1.PersistentVolumeClaimSpec) {
	ValidateAccessModes(at.Child("accessModes"), spec.AccessModes)
	at.Child("selector").Selector(spec.Selector)
	size, sized := spec.Resources.Requests[corev1.ResourceStorage]
	if at := at.Child("resources").Key(string(corev1.ResourceStorage)); at.Require(sized) {
		at.Positive(size)
	}
	at.Child("storageClassName").IsIfSet(ptr.Deref(spec.StorageClassName, ""), check.DNSSubdomain)
	if at.Enabled(features.VolumeAttributesClass) { // a template keeps the field either way
		at.Child("volumeAttributesClassName").IsIfSet(ptr.Deref(spec.VolumeAttributesClassName, ""), check.DNSSubdomain)
	}
	check.OneOfIfSet(at.Child("volumeMode"), spec.VolumeMode, corev1.PersistentVolumeBlock, corev1.PersistentVolumeFilesystem)
	source, ref := spec.DataSource, spec.DataSourceRef
	if source != nil {
		validateDataSource(at.Child("dataSource"), source.APIGroup, source.Kind, source.Name)
	}
	if ref == nil {
		return
	}
	validateDataSource(at.Child("dataSourceRef"), ref.APIGroup, ref.Kind, ref.Name)
	namespace := ptr.Deref(ref.Namespace, "")
	at.Child("dataSourceRef", "namespace").IsIfSet(namespace, check.DNSLabel)
	if source != nil {
		at.Must(namespace == "" && ptr.Equal(source.APIGroup, ref.APIGroup) && source.Kind == ref.Kind && source.Name == ref.Name,
			source, "dataSource must match dataSourceRef")
	}
}

func validateDataSource(at check.Field, apiGroup *string, kind, name string) {
	group := ptr.Deref(apiGroup, "")
	at.Child("name").Need(name)
	at.Child("kind").Need(kind)
	at.Child("apiGroup").IsIfSet(group, check.DNSSubdomain)
	at.Must(group != "" || kind == "PersistentVolumeClaim", kind, "must be a PersistentVolumeClaim, or have an apiGroup")
}
