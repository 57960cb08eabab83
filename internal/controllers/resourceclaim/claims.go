package resourceclaim

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/devicestate"
	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

// Claims takes a claim apart in the opposite order to the scheduler: the reservations of Pods that are done, the
// allocation with the last of them, and then the finalizer. It deletes the generated claims of a Pod that is done.
var Claims = control.Controller[*resourcev1.ResourceClaim]{
	Identity: control.Identity{Name: "resource-claim-release", Component: component},
	For:      kinds.ResourceClaims,
	Uses: []control.Access{
		kinds.Pods.Read(), kinds.ResourceClaims.Read(control.Update, control.Delete),
		kinds.ResourceClaims.Subresource(resourcev1.SubresourceBinding, control.Update),
	},
	Plan: planClaim,
}

var (
	consumers = kinds.Pods.Only(func(old, cur *corev1.Pod) bool { return old.UID != cur.UID || isDone(old) != isDone(cur) })

	// activeUsers finds the Pods that name a claim in their spec, and that are not done.
	activeUsers = consumers.Index(func(pod *corev1.Pod) (claims []string) {
		for _, entry := range pod.Spec.ResourceClaims {
			if entry.ResourceClaimName != nil && !isDone(pod) {
				claims = append(claims, pod.Namespace+"/"+*entry.ResourceClaimName)
			}
		}
		return claims
	})
)

// isDone reports whether a Pod is sure never to run a container again. A terminating Pod on a node may still run some.
func isDone(pod *corev1.Pod) bool {
	return podstate.Finished(pod) || pod.DeletionTimestamp != nil && pod.Spec.NodeName == ""
}

func planClaim(v control.View, claim *resourcev1.ResourceClaim) (p control.Plan[*resourcev1.ResourceClaim]) {
	kept, absences := remainingConsumers(v, claim)
	protected, deleted := devicestate.IsProtected(claim), claim.DeletionTimestamp != nil
	switch {
	case len(kept) < len(claim.Status.ReservedFor) || len(kept) == 0 && protected && deleted && claim.Status.Allocation != nil:
		p.Add(kinds.ResourceClaims.UpdateSubresource(claim, "status", func(claim *resourcev1.ResourceClaim) {
			claim.Status.ReservedFor = kept
			if len(kept) == 0 && protected { // without the finalizer, somebody other than a scheduler has allocated it
				claim.Status.Allocation, claim.Status.Devices = nil, nil
			}
		}).Provided(absences...))
		p.Why = "it is held for Pods that no longer need it"
	case len(kept) > 0:
		if deleted {
			p.Why = fmt.Sprintf("it is still reserved for %s/%s", kept[0].Resource, kept[0].Name)
			for _, consumer := range kept {
				if devicestate.IsPod(consumer) {
					p.WaitFor(podRef(claim, consumer))
				}
			}
		}
	case !deleted && hasOwnerThatIsDone(v, claim):
		p.Add(kinds.ResourceClaims.Delete(claim))
		p.Why = "the Pod that it was made for has ended"
	case protected && claim.Status.Allocation == nil && (deleted || isUnwanted(v, claim)):
		p.Add(kinds.ResourceClaims.Update(claim, func(claim *resourcev1.ResourceClaim) {
			claim.Finalizers = slices.DeleteFunc(claim.Finalizers, func(name string) bool { return name == resourcev1.Finalizer })
		}))
		p.Why = "it has no devices to protect"
	}
	return p
}

// remainingConsumers leaves out the Pods that are done or gone. A Pod that the cache lacks may also be too new for it,
// and to free its devices would give them to two Pods. So the server must confirm each absence.
func remainingConsumers(
	v control.View, claim *resourcev1.ResourceClaim,
) (kept []resourcev1.ResourceClaimConsumerReference, absences []control.Check) {
	for _, consumer := range claim.Status.ReservedFor {
		if !devicestate.IsPod(consumer) {
			kept = append(kept, consumer)
		} else if pod, found := consumers.Get(v, claim.Namespace, consumer.Name); !found || pod.UID != consumer.UID {
			absences = append(absences, control.Gone(podRef(claim, consumer)))
		} else if !isDone(pod) {
			kept = append(kept, consumer)
		}
	}
	return kept, absences
}

func podRef(claim *resourcev1.ResourceClaim, consumer resourcev1.ResourceClaimConsumerReference) control.Ref {
	return control.Ref{Resource: kinds.Pods.Resource, Namespace: claim.Namespace, Name: consumer.Name, UID: consumer.UID}
}

// hasOwnerThatIsDone is false for a Pod that is gone, whose claims the garbage collector deletes.
func hasOwnerThatIsDone(v control.View, claim *resourcev1.ResourceClaim) bool {
	owner := devicestate.OwningPod(claim)
	if owner == nil {
		return false
	}
	pod, found := consumers.Get(v, claim.Namespace, owner.Name)
	return found && pod.UID == owner.UID && isDone(pod)
}

// isUnwanted reports whether no Pod waits for a claim. Otherwise a scheduler may have added the finalizer just now, and
// be about to allocate. A generated claim is wanted until it is deleted.
func isUnwanted(v control.View, claim *resourcev1.ResourceClaim) bool {
	key := claim.Namespace + "/" + claim.Name
	if devicestate.OwningPod(claim) != nil || len(activeUsers.Get(v, key)) > 0 {
		return false
	}
	users, err := activeUsers.GetLive(v, claim.Namespace, key)
	return err == nil && len(users) == 0
}
