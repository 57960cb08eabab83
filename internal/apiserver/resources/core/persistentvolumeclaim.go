package core

import (
	"cmp"
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/api/poddefaults"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
	"github.com/setpoint/setpoint/internal/apiserver/resources/podspec"
)

var persistentVolumeClaims = &registry.Kind[*corev1.PersistentVolumeClaim]{
	Resource:   "persistentvolumeclaims",
	ShortNames: []string{"pvc"},
	Default: func(claim *corev1.PersistentVolumeClaim) {
		poddefaults.ClaimSpec(&claim.Spec)
		claim.Status.Phase = cmp.Or(claim.Status.Phase, corev1.ClaimPending)
		poddefaults.RoundUp(claim.Status.Capacity, claim.Status.AllocatedResources)
	},
	Drop: dropFromClaim,
	PrepareCreate: func(_ context.Context, claim *corev1.PersistentVolumeClaim) {
		claim.Status.Phase = corev1.ClaimPending
		prepareDataSource(&claim.Spec, false)
	},
	PrepareUpdate: func(_ context.Context, claim, old *corev1.PersistentVolumeClaim) {
		prepareDataSource(&claim.Spec, old.Spec.DataSource != nil)
	},
	Validate: check.Rules(func(at check.Field, claim *corev1.PersistentVolumeClaim) {
		podspec.ValidateClaimSpec(at.Child("spec"), &claim.Spec)
	}),
	ValidateUpdate:      check.UpdateRules(validateClaimUpdate),
	Warn:                claimWarnings,
	DeleteReturnsObject: true,
	Columns: []registry.Column[*corev1.PersistentVolumeClaim]{
		registry.Text("Status", "Whether it has a volume.", func(claim *corev1.PersistentVolumeClaim) string {
			return phaseCell(claim, claim.Status.Phase)
		}),
		registry.Text("Volume", "The volume that it is bound to.", func(claim *corev1.PersistentVolumeClaim) string {
			return claim.Spec.VolumeName
		}),
		registry.Text("Capacity", "The size of that volume.", func(claim *corev1.PersistentVolumeClaim) string {
			return ifHasVolume(claim, claim.Status.Capacity.Storage().String())
		}),
		registry.Text("Access Modes", "How that volume can be mounted.", func(claim *corev1.PersistentVolumeClaim) string {
			return ifHasVolume(claim, accessModesCell(claim.Status.AccessModes))
		}),
		registry.Text("StorageClass", "The StorageClass that it asks for.", func(claim *corev1.PersistentVolumeClaim) string {
			return storageClassOf(claim, ptr.Deref(claim.Spec.StorageClassName, ""))
		}),
		registry.Text("VolumeAttributesClass", "The VolumeAttributesClass that it asks for.",
			func(claim *corev1.PersistentVolumeClaim) string {
				return ptr.Deref(claim.Spec.VolumeAttributesClassName, unset)
			}),
		registry.Age[*corev1.PersistentVolumeClaim](),
		registry.Text("VolumeMode", "Whether it asks for a file system.", func(claim *corev1.PersistentVolumeClaim) string {
			return string(ptr.Deref(claim.Spec.VolumeMode, unset))
		}).Wide(),
	},
	Status: &registry.Status[*corev1.PersistentVolumeClaim]{Validate: check.UpdateRules(validateClaimStatus)},
}

func dropFromClaim(at check.Field, claim *corev1.PersistentVolumeClaim) {
	spec, status := &claim.Spec, &claim.Status
	if ref := spec.DataSourceRef; ref != nil {
		if ptr.Deref(ref.Namespace, "") != "" {
			check.Drop(at.Child("spec", "dataSourceRef"), features.CrossNamespaceVolumeDataSource, &spec.DataSourceRef)
		}
		check.Drop(at.Child("spec", "dataSourceRef"), features.AnyVolumeDataSource, &spec.DataSourceRef)
	}
	check.Drop(at.Child("spec", "volumeAttributesClassName"), features.VolumeAttributesClass, &spec.VolumeAttributesClassName)
	at = at.Child("status")
	check.Drop(at.Child("currentVolumeAttributesClassName"),
		features.VolumeAttributesClass, &status.CurrentVolumeAttributesClassName)
	check.Drop(at.Child("modifyVolumeStatus"), features.VolumeAttributesClass, &status.ModifyVolumeStatus)
	check.Drop(at.Child("allocatedResources"), features.RecoverVolumeExpansionFailure, &status.AllocatedResources)
	check.Drop(at.Child("allocatedResourceStatuses"), features.RecoverVolumeExpansionFailure, &status.AllocatedResourceStatuses)
	check.Drop(at.Child("healthStatus"), features.CSIVolumeHealth, &status.HealthStatus)
}

func ifHasVolume(claim *corev1.PersistentVolumeClaim, cell string) string {
	if claim.Spec.VolumeName == "" {
		return ""
	}
	return cell
}

// prepareDataSource makes dataSource and its successor dataSourceRef say the same. The first, alone,
// has always been ignored unless it names a claim or a snapshot.
func prepareDataSource(spec *corev1.PersistentVolumeClaimSpec, hadSource bool) {
	switch source, ref := spec.DataSource, spec.DataSourceRef; {
	case ref != nil && ptr.Deref(ref.Namespace, "") != "": // dataSource cannot say that
	case source == nil && ref != nil:
		spec.DataSource = &corev1.TypedLocalObjectReference{APIGroup: ref.APIGroup, Kind: ref.Kind, Name: ref.Name}
	case source == nil || ref != nil:
	case hadSource || isClaimOrSnapshot(source):
		spec.DataSourceRef = &corev1.TypedObjectReference{APIGroup: source.APIGroup, Kind: source.Kind, Name: source.Name}
	default:
		spec.DataSource = nil
	}
}

func isClaimOrSnapshot(source *corev1.TypedLocalObjectReference) bool {
	group := ptr.Deref(source.APIGroup, "")
	return group == "" && source.Kind == "PersistentVolumeClaim" ||
		group == "snapshot.storage.k8s.io" && source.Kind == "VolumeSnapshot"
}

func validateClaimUpdate(at check.Field, claim, old *corev1.PersistentVolumeClaim) {
	const classKey = corev1.BetaStorageClassAnnotation
	rest, was := claim.Spec.DeepCopy(), &old.Spec // rest is the new spec with each allowed change undone
	if was.VolumeName == "" {
		rest.VolumeName = ""
	}
	// A class can be given once. If the annotation gave it, it can move to the field.
	oldClass, annotated := old.Annotations[classKey]
	newClass, stillAnnotated := claim.Annotations[classKey]
	moved := annotated && was.StorageClassName == nil && ptr.Equal(rest.StorageClassName, &oldClass)
	if moved || !annotated && was.StorageClassName == nil {
		rest.StorageClassName = nil
	}
	if !moved || stillAnnotated {
		check.Immutable(at.Child("metadata", "annotations", classKey), newClass, oldClass)
	}
	if claim.Status.Phase == corev1.ClaimBound {
		rest.VolumeAttributesClassName = was.VolumeAttributesClassName
		if rest.Resources.Requests != nil {
			rest.Resources.Requests[corev1.ResourceStorage] = *was.Resources.Requests.Storage()
		}
	}
	at.Child("spec").ForbidIf(!same(rest, was),
		"spec is immutable after creation except resources.requests and volumeAttributesClassName for bound claims")
	// A request may shrink only to take back an expansion that has not happened.
	size := claim.Spec.Resources.Requests.Storage()
	at.Child("spec", "resources", "requests", "storage").ForbidIf(size.Cmp(*was.Resources.Requests.Storage()) < 0 &&
		(size.Cmp(*old.Status.Capacity.Storage()) <= 0 || !at.Enabled(features.RecoverVolumeExpansionFailure)),
		"field can not be less than status.capacity")
	check.Immutable(at.Child("volumeMode"), claim.Spec.VolumeMode, was.VolumeMode) // upstream reports this field path
	if class := claim.Spec.VolumeAttributesClassName; !ptr.Equal(class, was.VolumeAttributesClassName) {
		at.Child("spec", "volumeAttributesClassName").ForbidIf(ptr.Deref(class, "") == "" &&
			old.Status.CurrentVolumeAttributesClassName != nil,
			"may not be removed once the volume has a class")
	}
}

func validateClaimStatus(at check.Field, claim, _ *corev1.PersistentVolumeClaim) {
	at, status := at.Child("status"), &claim.Status
	if health := status.HealthStatus; health != nil {
		validateVolumeHealth(at.Child("healthStatus", "healthConditions"), health.HealthConditions)
	}
	for name, amount := range status.Capacity {
		at.Child("capacity").Key(string(name)).NotNegative(amount)
	}
	for name, amount := range status.AllocatedResources {
		if at := at.Child("allocatedResources"); validateClaimResourceName(at, name) {
			podspec.ValidateQuantity(at.Key(string(name)), corev1.ResourceStorage, amount)
		}
	}
	statuses := "allocatedResourceStatus" // upstream reported this field path
	if at.Enabled(features.ClaimResizeStatusesPath) {
		statuses = "allocatedResourceStatuses"
	}
	for name, state := range status.AllocatedResourceStatuses {
		at := at.Child(statuses)
		validateClaimResourceName(at, name)
		check.OneOf(at, state, corev1.PersistentVolumeClaimControllerResizeInProgress,
			corev1.PersistentVolumeClaimControllerResizeInfeasible,
			corev1.PersistentVolumeClaimNodeResizeInProgress, corev1.PersistentVolumeClaimNodeResizeInfeasible,
			corev1.PersistentVolumeClaimNodeResizePending)
	}
}

func validateClaimResourceName(at check.Field, name corev1.ResourceName) bool {
	return at.Is(string(name), check.QualifiedName) && (podspec.IsExtended(name) || check.OneOf(at, name, corev1.ResourceStorage))
}

func claimWarnings(claim *corev1.PersistentVolumeClaim, _ features.Set) []string {
	return append(classAnnotationWarnings(claim), podspec.ClaimSpecWarnings(field.NewPath("spec"), &claim.Spec)...)
}
