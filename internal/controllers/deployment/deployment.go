// Package deployment implements the Deployment controller. It creates and scales ReplicaSets so that a Deployment's
// Pods move from one template to the next within the limits of its strategy.
package deployment

import (
	"fmt"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/objectwalk"
	"github.com/setpoint/setpoint/internal/controllers/shared/history"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

// Controller rolls out, scales and reports on Deployments.
var Controller = control.Controller[*appsv1.Deployment]{
	Identity: control.Identity{Name: "deployment"},
	For:      kinds.Deployments,
	Uses:     []control.Access{kinds.Deployments.Read(control.Update), kinds.ReplicaSets.Own(), kinds.Pods.Read()},
	Plan:     plan,
}

// A rollout is a Deployment with its ReplicaSets.
type rollout struct {
	limits
	d *appsv1.Deployment
	// current has the Deployment's template. It is nil until it is created.
	current *appsv1.ReplicaSet
	// old are the others, and all is both. They are sorted oldest first.
	old, all []*appsv1.ReplicaSet
}

// A step is the replica counts that one reconcile gives to the ReplicaSets.
type step struct {
	// sizes has the ReplicaSets that were sized for the Deployment as it is now, changed or not.
	sizes map[*appsv1.ReplicaSet]int
	// newSize is set if the current ReplicaSet is to be created.
	newSize *int
	waiting []control.Ref
}

func plan(v control.View, d *appsv1.Deployment) (p control.Plan[*appsv1.Deployment]) {
	r := newRollout(d, kinds.ReplicaSets.Claim(v, d, d.Spec.Selector))
	if write, requested := r.rollBack(); requested {
		p.Add(write)
		p.Why = "it is asked to roll back"
		return p
	}
	status := r.count()
	p.Status, p.Why = &appsv1.Deployment{}, r.explain(status)
	creating := false

	if d.DeletionTimestamp == nil {
		next := r.decide(v)
		p.WaitFor(next.waiting...)
		p.Add(r.updates(next.sizes)...)
		p.Add(r.publishRevision()...)
		if d.Spec.Paused || r.complete(status) {
			p.Add(r.trimHistory()...)
		}
		if next.newSize != nil {
			switch existing, taken := kinds.ReplicaSets.Get(v, d.Namespace, r.newName()); {
			case !taken && kinds.ReplicaSets.CreateBackOff(v).Waiting[r.newName()] > 0:
				p.Why += "; its ReplicaSet keeps being deleted, so the next one waits"
			case !taken:
				p.Add(r.create(*next.newSize))
				creating = true
			case !metav1.IsControlledBy(existing, d) || slices.Contains(r.old, existing):
				if v.Reached(existing.CreationTimestamp.Add(history.CollisionBackOff(r.collisions()))) {
					status.CollisionCount = new(r.collisions() + 1)
				}
			default: // it is ours, and reached the cache after Claim had read it
			}
		}
	}

	for _, rs := range r.all {
		if int(rs.Status.Replicas) != size(rs) || available(rs) != size(rs) {
			p.WaitFor(kinds.ReplicaSets.Ref(rs))
		}
	}
	status.Conditions = r.conditions(v, status, creating)
	p.Status.Status = status
	return p
}

func newRollout(d *appsv1.Deployment, sets []*appsv1.ReplicaSet) rollout {
	slices.SortStableFunc(sets, func(a, b *appsv1.ReplicaSet) int {
		return a.CreationTimestamp.Compare(b.CreationTimestamp.Time)
	})
	r := rollout{d: d, limits: limitsOf(d), all: sets}
	r.current = r.findCurrent()
	r.old = slices.DeleteFunc(slices.Clone(sets), func(rs *appsv1.ReplicaSet) bool { return rs == r.current })
	return r
}

func (r rollout) decide(v control.View) step {
	switch {
	case r.d.Spec.Paused || r.rescaled():
		return step{sizes: r.scale()}
	case r.d.Spec.Strategy.Type == appsv1.RecreateDeploymentStrategyType:
		return r.recreate(v)
	default:
		return r.roll()
	}
}

// updates brings each ReplicaSet to its size, and the current one in line with the Deployment.
func (r rollout) updates(sizes map[*appsv1.ReplicaSet]int) (writes []control.Write) {
	for _, rs := range r.all {
		to, sized := sizes[rs]
		if !sized && rs != r.current {
			continue
		}
		wanted := objectwalk.ShallowCopy(rs)
		wanted.Annotations = maps.Clone(rs.Annotations) // all else that changes is assigned
		if sized {
			r.resize(wanted, to)
		}
		if rs == r.current {
			r.markCurrent(wanted)
		}
		if objectwalk.Equal(wanted, rs) {
			continue
		}
		write := kinds.ReplicaSets.Update(rs, func(rs *appsv1.ReplicaSet) { *rs = *wanted })
		writes = append(writes, write.OnSuccess(scalingEvents(rs.Name, size(rs), size(wanted))...))
	}
	return writes
}

func scalingEvents(name string, from, to int) []control.Event {
	if from == to {
		return nil
	}
	direction := "up"
	if to < from {
		direction = "down"
	}
	return []control.Event{
		control.Normal("ScalingReplicaSet", fmt.Sprintf("Scaled %s replica set %s from %d to %d", direction, name, from, to)),
	}
}

func (r rollout) explain(status appsv1.DeploymentStatus) string {
	switch {
	case r.d.DeletionTimestamp != nil:
		return "it is being deleted"
	case r.d.Spec.Paused:
		return "it is paused"
	}
	return fmt.Sprintf("%d of %d Pods are up to date, %d are old, and %d are available",
		status.UpdatedReplicas, r.desired, status.Replicas-status.UpdatedReplicas, status.AvailableReplicas)
}
