package deployment

import (
	"fmt"
	"maps"
	"slices"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

// rollBack carries out the request in the annotation deprecated.deployment.rollback.to, and removes that. A paused
// Deployment keeps the request until it is resumed.
func (r rollout) rollBack() (write control.Write, requested bool) {
	wanted, err := strconv.Atoi(r.d.Annotations[appsv1.DeprecatedRollbackTo])
	if err != nil || r.d.Spec.Paused || r.d.DeletionTimestamp != nil {
		return write, false
	}
	target := r.rollbackTarget(wanted)
	var event control.Event
	switch target {
	case nil:
		event = control.Warning("DeploymentRollbackRevisionNotFound", "There is no such revision to roll back to")
	case r.current:
		event = control.Warning("DeploymentRollbackTemplateUnchanged",
			fmt.Sprintf("Revision %d has the template that the Deployment has already", revision(target)))
	default:
		event = control.Normal("DeploymentRollback",
			fmt.Sprintf("Rolled back deployment %q to revision %d", r.d.Name, revision(target)))
	}
	return kinds.Deployments.Update(r.d, func(d *appsv1.Deployment) {
		delete(d.Annotations, appsv1.DeprecatedRollbackTo)
		if target != nil && target != r.current {
			restore(d, target)
		}
	}).OnSuccess(event), true
}

// rollbackTarget returns the ReplicaSet of a revision, or nil. Revision 0 means the one before the current.
func (r rollout) rollbackTarget(wanted int) *appsv1.ReplicaSet {
	if wanted == 0 && len(r.old) > 0 {
		return slices.MaxFunc(r.old, byRevision)
	}
	if i := slices.IndexFunc(r.all, func(rs *appsv1.ReplicaSet) bool { return revision(rs) == wanted }); i >= 0 {
		return r.all[i]
	}
	return nil
}

// restore gives the Deployment the template and the annotations that it had at a ReplicaSet's revision.
func restore(d *appsv1.Deployment, rs *appsv1.ReplicaSet) {
	d.Spec.Template = *rs.Spec.Template.DeepCopy()
	delete(d.Spec.Template.Labels, hashLabel)
	maps.DeleteFunc(d.Annotations, func(name, _ string) bool { return isCopiedToReplicaSet(name) })
	for name, value := range rs.Annotations {
		if isCopiedToReplicaSet(name) {
			d.Annotations[name] = value
		}
	}
}
