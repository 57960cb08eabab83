package core

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/api/poddefaults"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
	"github.com/setpoint/setpoint/internal/apiserver/resources/podspec"
)

const unset = "<unset>"

var persistentVolumes = &registry.Kind[*corev1.PersistentVolume]{
	Resource:      "persistentvolumes",
	ShortNames:    []string{"pv"},
	ClusterScoped: true,
	Default: func(pv *corev1.PersistentVolume) {
		pv.Spec.PersistentVolumeReclaimPolicy = cmp.Or(
			pv.Spec.PersistentVolumeReclaimPolicy, corev1.PersistentVolumeReclaimRetain)
		pv.Spec.VolumeMode = cmp.Or(pv.Spec.VolumeMode, new(corev1.PersistentVolumeFilesystem))
		pv.Status.Phase = cmp.Or(pv.Status.Phase, corev1.VolumePending)
		poddefaults.RoundUp(pv.Spec.Capacity)
		defaultPersistentSource(&pv.Spec.PersistentVolumeSource)
	},
	Drop: func(at check.Field, pv *corev1.PersistentVolume) {
		check.Drop(at.Child("spec", "volumeAttributesClassName"),
			features.VolumeAttributesClass, &pv.Spec.VolumeAttributesClassName)
	},
	PrepareCreate: func(_ context.Context, pv *corev1.PersistentVolume) {
		pv.Status = corev1.PersistentVolumeStatus{Phase: corev1.VolumePending, LastPhaseTransitionTime: new(metav1.Now())}
	},
	Validate:            check.Rules(validatePersistentVolume),
	ValidateUpdate:      check.UpdateRules(validatePersistentVolumeUpdate),
	Warn:                persistentVolumeWarnings,
	DeleteReturnsObject: true,
	Columns: []registry.Column[*corev1.PersistentVolume]{
		registry.Text("Capacity", "The size of the volume.", func(pv *corev1.PersistentVolume) string {
			return pv.Spec.Capacity.Storage().String()
		}),
		registry.Text("Access Modes", "How it can be mounted.", func(pv *corev1.PersistentVolume) string {
			return accessModesCell(pv.Spec.AccessModes)
		}),
		registry.Text("Reclaim Policy", "What happens to it when its claim goes.", func(pv *corev1.PersistentVolume) string {
			return string(pv.Spec.PersistentVolumeReclaimPolicy)
		}),
		registry.Text("Status", "Whether it is available, bound or released.", func(pv *corev1.PersistentVolume) string {
			return phaseCell(pv, pv.Status.Phase)
		}),
		registry.Text("Claim", "The claim that it is bound to.", func(pv *corev1.PersistentVolume) string {
			if ref := pv.Spec.ClaimRef; ref != nil {
				return ref.Namespace + "/" + ref.Name
			}
			return ""
		}),
		registry.Text("StorageClass", "Its StorageClass.", func(pv *corev1.PersistentVolume) string {
			return storageClassOf(pv, pv.Spec.StorageClassName)
		}),
		registry.Text("VolumeAttributesClass", "Its VolumeAttributesClass.", func(pv *corev1.PersistentVolume) string {
			return ptr.Deref(pv.Spec.VolumeAttributesClassName, unset)
		}),
		registry.Text("Reason", "Why it failed.", func(pv *corev1.PersistentVolume) string { return pv.Status.Reason }),
		registry.Age[*corev1.PersistentVolume](),
		registry.Text("VolumeMode", "Whether it has a file system.", func(pv *corev1.PersistentVolume) string {
			return string(ptr.Deref(pv.Spec.VolumeMode, unset))
		}).Wide(),
	},
	Status: &registry.Status[*corev1.PersistentVolume]{Prepare: stampPhase},
}

// stampPhase keeps the time of the last change of phase, unless the client brings one of its own.
func stampPhase(pv, old *corev1.PersistentVolume) {
	status, was := &pv.Status, old.Status.LastPhaseTransitionTime
	status.LastPhaseTransitionTime = cmp.Or(status.LastPhaseTransitionTime, was)
	if status.Phase != old.Status.Phase && status.LastPhaseTransitionTime.Equal(was) {
		status.LastPhaseTransitionTime = new(metav1.Now())
	}
}

func validatePersistentVolume(at check.Field, pv *corev1.PersistentVolume) {
	if _, set := pv.Annotations[corev1.MountOptionAnnotation]; set {
		at.Child("metadata", "annotations",
			corev1.MountOptionAnnotation).ForbidIf(!takesMountOptions(&pv.Spec.PersistentVolumeSource),
			"may not specify mount options for this volume type")
	}
	at, spec := at.Child("spec"), &pv.Spec
	podspec.ValidateAccessModes(at.Child("accessModes"), spec.AccessModes)
	validateCapacity(at.Child("capacity"), spec.Capacity)
	validatePersistentSource(at, pv)
	policy := at.Child("persistentVolumeReclaimPolicy")
	check.OneOf(policy, spec.PersistentVolumeReclaimPolicy, corev1.PersistentVolumeReclaimDelete,
		corev1.PersistentVolumeReclaimRecycle, corev1.PersistentVolumeReclaimRetain)
	policy.ForbidIf(spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimRecycle &&
		spec.HostPath != nil && path.Clean(spec.HostPath.Path) == "/",
		"may not be 'recycle' for a hostPath mount of '/'")
	if affinity, at := spec.NodeAffinity,
		at.Child("nodeAffinity", "required"); affinity != nil && at.Require(affinity.Required != nil) {
		podspec.ValidateNodeSelector(at, affinity.Required)
	}
	at.Child("storageClassName").IsIfSet(spec.StorageClassName, check.DNSSubdomain)
	check.OneOfIfSet(at.Child("volumeMode"), spec.VolumeMode, corev1.PersistentVolumeBlock, corev1.PersistentVolumeFilesystem)
	if class := spec.VolumeAttributesClassName; class != nil {
		at.Child("volumeAttributesClassName").Need(*class, check.DNSSubdomain)
		if spec.CSI == nil {
			at.Child("csi").Required("only a CSI volume can have a volumeAttributesClassName")
		}
	}
}

func validateCapacity(at check.Field, capacity corev1.ResourceList) {
	at.Require(len(capacity) > 0)
	if _, sized := capacity[corev1.ResourceStorage]; !sized || len(capacity) > 1 {
		at.Add(field.NotSupported(at.Path, capacity, []corev1.ResourceName{corev1.ResourceStorage}))
	}
	for name, amount := range capacity {
		at.Key(string(name)).Positive(amount)
	}
}

// validatePersistentVolumeUpdate uses upstream's paths, two of which lack "spec".
func validatePersistentVolumeUpdate(at check.Field, pv, old *corev1.PersistentVolume) {
	source := pv.Spec.PersistentVolumeSource.DeepCopy()
	if source.CSI != nil && old.Spec.CSI != nil && old.Spec.CSI.ControllerExpandSecretRef == nil {
		source.CSI.ControllerExpandSecretRef = nil // may be added later
	}
	at.Child("spec", "persistentvolumesource").ForbidIf(!same(source, &old.Spec.PersistentVolumeSource),
		"spec.persistentvolumesource is immutable after creation")
	check.Immutable(at.Child("volumeMode"), pv.Spec.VolumeMode, old.Spec.VolumeMode)
	if was := old.Spec.NodeAffinity; was != nil && !at.Enabled(features.MutablePVNodeAffinity) {
		check.Immutable(at.Child("nodeAffinity"), pv.Spec.NodeAffinity, withRenamedLabels(was, pv.Spec.NodeAffinity))
	}
	at.Child("spec", "volumeAttributesClassName").ForbidIf(old.Spec.VolumeAttributesClassName != nil &&
		pv.Spec.VolumeAttributesClassName == nil,
		"may not be removed once it is set")
}

// stableLabel returns the name that replaced a node label's beta name, or "".
func stableLabel(key string) string {
	return map[string]string{
		corev1.LabelFailureDomainBetaZone:   corev1.LabelTopologyZone,
		corev1.LabelFailureDomainBetaRegion: corev1.LabelTopologyRegion,
		corev1.LabelInstanceType:            corev1.LabelInstanceTypeStable,
		"beta.kubernetes.io/arch":           corev1.LabelArchStable,
		"beta.kubernetes.io/os":             corev1.LabelOSStable,
	}[key]
}

func volumeNodeTerms(affinity *corev1.VolumeNodeAffinity) []corev1.NodeSelectorTerm {
	if affinity == nil || affinity.Required == nil {
		return nil
	}
	return affinity.Required.NodeSelectorTerms
}

// withRenamedLabels applies to old the one change that is allowed: from a beta label to its stable name.
func withRenamedLabels(old, affinity *corev1.VolumeNodeAffinity) *corev1.VolumeNodeAffinity {
	old = old.DeepCopy()
	before, after := volumeNodeTerms(old), volumeNodeTerms(affinity)
	for i := range min(len(before), len(after)) {
		before, after := before[i].MatchExpressions, after[i].MatchExpressions
		for j := range min(len(before), len(after)) {
			if stable := stableLabel(before[j].Key); stable != "" && after[j].Key == stable {
				before[j].Key = stable
			}
		}
	}
	return old
}

func persistentVolumeWarnings(pv *corev1.PersistentVolume, _ features.Set) []string {
	warnings := classAnnotationWarnings(pv)
	if _, set := pv.Annotations[corev1.MountOptionAnnotation]; set {
		warnings = append(warnings,
			"metadata.annotations["+corev1.MountOptionAnnotation+`]: deprecated; use the "mountOptions" field instead`)
	}
	if pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimRecycle {
		warnings = append(warnings, "spec.persistentVolumeReclaimPolicy: Recycle is deprecated; use dynamic provisioning instead")
	}
	for i, term := range volumeNodeTerms(pv.Spec.NodeAffinity) {
		for j, r := range term.MatchExpressions {
			if stable := stableLabel(r.Key); stable != "" {
				warnings = append(warnings,
					fmt.Sprintf("spec.nodeAffinity.required.nodeSelectorTerms[%d].matchExpressions[%d].key: %s is deprecated; use %q instead", i, j, r.Key, stable))
			}
		}
	}
	return append(warnings, retiredSourceWarnings(&pv.Spec.PersistentVolumeSource)...)
}

func classAnnotationWarnings(obj metav1.Object) []string {
	if _, set := obj.GetAnnotations()[corev1.BetaStorageClassAnnotation]; set {
		return []string{
			"metadata.annotations[" + corev1.BetaStorageClassAnnotation +
				`]: deprecated since v1.8; use "storageClassName" attribute instead`,
		}
	}
	return nil
}

// storageClassOf lets the annotation that came before the field win over it.
func storageClassOf(obj metav1.Object, className string) string {
	if annotated, set := obj.GetAnnotations()[corev1.BetaStorageClassAnnotation]; set {
		return annotated
	}
	return className
}

func phaseCell[Phase ~string](obj metav1.Object, phase Phase) string {
	if obj.GetDeletionTimestamp() != nil {
		return "Terminating"
	}
	return string(phase)
}

func accessModesCell(modes []corev1.PersistentVolumeAccessMode) string {
	var cell []string
	add := func(mode corev1.PersistentVolumeAccessMode, short string) {
		if slices.Contains(modes, mode) {
			cell = append(cell, short)
		}
	}
	add(corev1.ReadWriteOnce, "RWO")
	add(corev1.ReadOnlyMany, "ROX")
	add(corev1.ReadWriteMany, "RWX")
	add(corev1.ReadWriteOncePod, "RWOP")
	return strings.Join(cell, ",")
}
