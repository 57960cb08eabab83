// Package volumeexpander hands a PersistentVolumeClaim that asks for more storage to the resizer of its CSI driver, which
// does all the work. It tells the user so, since nothing else happens if no resizer runs.
package volumeexpander

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	volumehelper "k8s.io/component-helpers/storage/volume"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/volumestate"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

// resizerAnnotation names the CSI driver that is to expand the claim of an in-tree volume.
const resizerAnnotation = "volume.kubernetes.io/storage-resizer"

const externalExpanding = "ExternalExpanding"

// Controller is the volume expander.
var Controller = control.Controller[*corev1.PersistentVolumeClaim]{
	Identity: control.Identity{Name: "persistentvolume-expander", Component: "expand-controller"},
	For:      kinds.PersistentVolumeClaims,
	Uses:     []control.Access{kinds.PersistentVolumes.Read()},
	When: func(claim *corev1.PersistentVolumeClaim) bool {
		return claim.Status.Phase == corev1.ClaimBound &&
			claim.Spec.Resources.Requests.Storage().Cmp(*claim.Status.Capacity.Storage()) > 0
	},
	Plan: plan,
}

func plan(v control.View, claim *corev1.PersistentVolumeClaim) (p control.Plan[*corev1.PersistentVolumeClaim]) {
	volume, found := kinds.PersistentVolumes.Get(v, "", claim.Spec.VolumeName)
	if !found || !volumehelper.IsVolumeBoundToClaim(volume, claim) {
		return p
	}
	p.Why = "waiting for an external controller to expand this PVC"
	if plugin := volumestate.MigratedPlugin(volume); plugin != "" {
		p.Why = fmt.Sprintf("CSI migration enabled for %s; waiting for external resizer to expand the pvc", plugin)
		p.Add(nameResizer(claim, volumestate.MigratedTo(plugin))...)
	}
	p.Note(externalExpanding, p.Why)
	return p
}

// nameResizer writes through the status subresource, which is all that upstream's role allows.
func nameResizer(claim *corev1.PersistentVolumeClaim, driver string) []control.Write {
	if claim.Annotations[resizerAnnotation] == driver {
		return nil
	}
	write := kinds.PersistentVolumeClaims.UpdateSubresource(claim, "status", func(claim *corev1.PersistentVolumeClaim) {
		metav1.SetMetaDataAnnotation(&claim.ObjectMeta, resizerAnnotation, driver)
	})
	failure := fmt.Sprintf("error setting resizer annotation to pvc %s/%s, with error ", claim.Namespace, claim.Name)
	return []control.Write{write.OnFailure(control.Warning(externalExpanding, failure+control.Cause))}
}
