package provisioner

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	volumehelper "k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/volumestate"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

// claims provisions a volume for each claim that the binder has annotated for this provisioner, and later expands or
// modifies it as the claim asks.
func (b backend) claims() control.Runner {
	return control.Controller[*corev1.PersistentVolumeClaim]{
		Identity: b.identity,
		For:      kinds.PersistentVolumeClaims,
		Uses: []control.Access{
			kinds.PersistentVolumes.Read(control.Create, control.Update), kinds.StorageClasses.Read(), kinds.Nodes.Read(),
		},
		When: func(claim *corev1.PersistentVolumeClaim) bool { return claim.DeletionTimestamp == nil },
		Plan: func(v control.View, claim *corev1.PersistentVolumeClaim) (p claimPlan) {
			switch {
			case claim.Status.Phase == corev1.ClaimBound:
				return b.modify(v, claim)
			case claim.Spec.VolumeName == "" && claim.Annotations[volumehelper.AnnStorageProvisioner] == b.provisioner:
				return b.provision(v, claim)
			}
			return p
		},
	}
}

// volumes deletes the released ones whose reclaim policy says so.
func (b backend) volumes() control.Runner {
	return control.Controller[*corev1.PersistentVolume]{
		Identity: b.identity,
		For:      kinds.PersistentVolumes,
		Uses:     []control.Access{kinds.PersistentVolumes.Read(control.Delete)},
		When: func(volume *corev1.PersistentVolume) bool {
			return b.provisioned(volume) && volume.DeletionTimestamp == nil && volume.Status.Phase == corev1.VolumeReleased &&
				volume.Spec.ClaimRef != nil &&
				volume.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete
		},
		Plan: func(_ control.View, volume *corev1.PersistentVolume) (p control.Plan[*corev1.PersistentVolume]) {
			p.Why = "it is released, and its reclaim policy is Delete"
			// The delete is conditional, since the reclaim policy may just have changed.
			p.Add(kinds.PersistentVolumes.DeleteWith(volume, *metav1.NewRVDeletionPrecondition(volume.ResourceVersion)))
			return p
		},
	}
}

type claimPlan = control.Plan[*corev1.PersistentVolumeClaim]

func (b backend) provisioned(volume *corev1.PersistentVolume) bool {
	return volume.Annotations[volumehelper.AnnDynamicallyProvisioned] == b.provisioner
}

func (b backend) provision(v control.View, claim *corev1.PersistentVolumeClaim) (p claimPlan) {
	name := "pvc-" + string(claim.UID)
	if _, provisioned := kinds.PersistentVolumes.Get(v, "", name); provisioned {
		return p
	}
	class, found := kinds.StorageClasses.Get(v, "", volumehelper.GetPersistentVolumeClaimClass(claim))
	if !found || class.Provisioner != b.provisioner ||
		volumestate.WaitsForConsumer(class) && !volumehelper.IsDelayBindingProvisioning(claim) {
		return p // the binder reports what the claim waits for
	}
	failure := fmt.Sprintf("failed to provision volume with StorageClass %q: ", class.Name)
	volume := b.volumeFor(name, claim, class)
	problem := b.place(v, volume, claim, class)
	if claim.Spec.Selector != nil {
		problem = "claim Selector is not supported"
	}
	if problem != "" {
		p.Why = failure + problem
		p.Warn("ProvisioningFailed", p.Why)
		return p
	}
	p.Why = "its volume is being made"
	p.Add(kinds.PersistentVolumes.Create(volume).
		Provided(control.Alive(kinds.PersistentVolumeClaims.Ref(claim))).
		OnSuccess(control.Normal("ProvisioningSucceeded", "Successfully provisioned volume "+name)).
		OnFailure(control.Warning("ProvisioningFailed", failure+control.Cause)))
	return p
}

func (b backend) volumeFor(
	name string, claim *corev1.PersistentVolumeClaim, class *storagev1.StorageClass,
) *corev1.PersistentVolume {
	return &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{
			Name: name, Annotations: map[string]string{volumehelper.AnnDynamicallyProvisioned: b.provisioner},
		},
		Spec: corev1.PersistentVolumeSpec{
			PersistentVolumeSource: corev1.PersistentVolumeSource{
				CSI: &corev1.CSIPersistentVolumeSource{Driver: b.driver, VolumeHandle: name},
			},
			ClaimRef: volumestate.Reference(claim),
			Capacity: corev1.ResourceList{
				corev1.ResourceStorage: *claim.Spec.Resources.Requests.Storage(),
			},
			AccessModes:                   claim.Spec.AccessModes,
			VolumeMode:                    claim.Spec.VolumeMode,
			VolumeAttributesClassName:     attributesClass(claim),
			StorageClassName:              class.Name,
			MountOptions:                  class.MountOptions,
			PersistentVolumeReclaimPolicy: ptr.Deref(class.ReclaimPolicy, corev1.PersistentVolumeReclaimDelete),
		},
	}
}

// attributesClass turns the empty name, which only a claim may have, into none.
func attributesClass(claim *corev1.PersistentVolumeClaim) *string {
	if ptr.Deref(claim.Spec.VolumeAttributesClassName, "") == "" {
		return nil
	}
	return claim.Spec.VolumeAttributesClassName
}

func labelIn(key string, values ...string) corev1.NodeSelectorRequirement {
	return corev1.NodeSelectorRequirement{Key: key, Operator: corev1.NodeSelectorOpIn, Values: values}
}

func requireNodes(terms ...corev1.NodeSelectorTerm) *corev1.VolumeNodeAffinity {
	return &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: terms}}
}

// modify gives a bound volume the size and attributes class that its claim asks for, and then updates the
// claim's status.
func (b backend) modify(v control.View, claim *corev1.PersistentVolumeClaim) (p claimPlan) {
	volume, found := kinds.PersistentVolumes.Get(v, "", claim.Spec.VolumeName)
	if !found || !b.provisioned(volume) || !volumehelper.IsVolumeBoundToClaim(volume, claim) {
		return p
	}
	size, attributes := claim.Spec.Resources.Requests.Storage(), attributesClass(claim)
	editStatus := func(edit func(*corev1.PersistentVolumeClaimStatus)) control.Write {
		return kinds.PersistentVolumeClaims.UpdateSubresource(claim, "status",
			func(claim *corev1.PersistentVolumeClaim) { edit(&claim.Status) })
	}
	switch {
	case volume.Spec.Capacity.Storage().Cmp(*size) < 0:
		p.Why = "its volume is growing to " + size.String()
		p.Add(kinds.PersistentVolumes.Update(volume, func(volume *corev1.PersistentVolume) {
			volume.Spec.Capacity[corev1.ResourceStorage] = *size
		}).
			OnSuccess(control.Normal("Resizing", "External resizer is resizing volume "+volume.Name)).
			OnFailure(control.Warning("VolumeResizeFailed", control.Cause)))
	case claim.Status.Capacity.Storage().Cmp(*volume.Spec.Capacity.Storage()) < 0:
		p.Add(editStatus(func(status *corev1.PersistentVolumeClaimStatus) { status.Capacity = volume.Spec.Capacity }).
			OnSuccess(control.Normal("VolumeResizeSuccessful", "Resize volume succeeded")))
	case attributes != nil && !ptr.Equal(attributes, volume.Spec.VolumeAttributesClassName):
		p.Why = "its volume is changing to the attributes class " + *attributes
		p.Add(kinds.PersistentVolumes.Update(volume, func(volume *corev1.PersistentVolume) {
			volume.Spec.VolumeAttributesClassName = attributes
		}).
			OnFailure(control.Warning("VolumeModifyFailed", control.Cause)))
	case attributes != nil && !ptr.Equal(attributes, claim.Status.CurrentVolumeAttributesClassName):
		p.Add(editStatus(func(status *corev1.PersistentVolumeClaimStatus) {
			status.CurrentVolumeAttributesClassName = attributes
		}))
	}
	return p
}
