package deployment

import (
	"fmt"
	"maps"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/objectwalk"
	"github.com/setpoint/setpoint/internal/controllers/shared/history"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

const (
	// hashLabel keeps the Pods of a Deployment's ReplicaSets apart.
	hashLabel = appsv1.DefaultDeploymentUniqueLabelKey
	// mutatedAnnotation marks a ReplicaSet whose template was changed by admission as it was created.
	mutatedAnnotation = "deployment.setpoint.dev/mutated-on-admission"
)

func (r rollout) collisions() int32 { return ptr.Deref(r.d.Status.CollisionCount, 0) }

// findCurrent returns the ReplicaSet that has the Deployment's template, or nil. It compares templates before names,
// because upstream's controller calculates other hashes.
func (r rollout) findCurrent() *appsv1.ReplicaSet {
	for _, rs := range r.all {
		if r.hasTemplate(rs) {
			return rs
		}
	}
	// A ReplicaSet that was created from this template and never edited differs from it only by what a mutating webhook
	// did, and so would any replacement. Once scaling raises the generation, mutatedAnnotation records that.
	name := r.newName()
	for _, rs := range r.all {
		if rs.Name == name && (rs.Generation == 1 || metav1.HasAnnotation(rs.ObjectMeta, mutatedAnnotation)) {
			return rs
		}
	}
	return nil
}

func (r rollout) hasTemplate(rs *appsv1.ReplicaSet) bool {
	return objectwalk.Equal(&rs.Spec.Template.Spec, &r.d.Spec.Template.Spec) &&
		objectwalk.Equal(withoutHash(rs.Spec.Template.ObjectMeta), withoutHash(r.d.Spec.Template.ObjectMeta))
}

func withoutHash(template metav1.ObjectMeta) *metav1.ObjectMeta {
	template.Labels = maps.Clone(template.Labels)
	delete(template.Labels, hashLabel)
	return &template
}

// hash names the ReplicaSet for the Deployment's template, should one have to be made.
func (r rollout) hash() string { return history.Hash(&r.d.Spec.Template, r.collisions()) }

func (r rollout) newName() string {
	return history.Name(r.d.Name, r.hash(), validation.DNS1123SubdomainMaxLength)
}

// create makes the current ReplicaSet.
func (r rollout) create(replicas int) control.Write {
	hashed := labels.Set{hashLabel: r.hash()}
	template, selector := r.d.Spec.Template.DeepCopy(), r.d.Spec.Selector.DeepCopy()
	template.Labels = labels.Merge(template.Labels, hashed)
	selector.MatchLabels = labels.Merge(selector.MatchLabels, hashed)
	rs := &appsv1.ReplicaSet{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: r.d.Namespace, Name: r.newName(), Labels: template.Labels,
			OwnerReferences: kinds.Deployments.ControlledBy(r.d),
		},
		Spec: appsv1.ReplicaSetSpec{Selector: selector, Template: *template},
	}
	r.resize(rs, replicas)
	r.markCurrent(rs)
	return kinds.ReplicaSets.Create(rs).
		Provided(control.Alive(kinds.Deployments.Ref(r.d))). // the garbage collector may have deleted the last one
		OnSuccess(scalingEvents(rs.Name, 0, replicas)...).
		OnFailure(control.Warning(reasonCreateError, createErrorMessage(rs.Name, control.Cause)))
}

func createErrorMessage(name, cause string) string {
	return fmt.Sprintf("Failed to create new replica set %q: %s", name, cause)
}
