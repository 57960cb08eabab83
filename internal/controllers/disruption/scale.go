package disruption

import (
	"cmp"
	"fmt"
	"math"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

// scalePeriod is how often a scale subresource is read again, since it cannot be watched.
const scalePeriod = 30 * time.Second

var (
	deployments            = kinds.Deployments.Only(resized[*appsv1.Deployment])
	replicaSets            = kinds.ReplicaSets.Only(resized[*appsv1.ReplicaSet])
	statefulSets           = kinds.StatefulSets.Only(resized[*appsv1.StatefulSet])
	replicationControllers = kinds.ReplicationControllers.Only(resized[*corev1.ReplicationController])
)

// resized reports whether an update can have changed a workload's replicas or its controller.
func resized[T control.Object](old, cur T) bool {
	return old.GetGeneration() != cur.GetGeneration() || !sameController(old, cur)
}

func sameController(old, cur control.Object) bool {
	was, is := metav1.GetControllerOfNoCopy(old), metav1.GetControllerOfNoCopy(cur)
	return was == is || was != nil && is != nil && was.UID == is.UID
}

// A workload is a controller of Pods and the number that it wants.
type workload struct {
	uid      types.UID
	replicas int32
}

// expectedScale adds up the replicas of the Pods' controllers. A Pod without one adds nothing.
func expectedScale(v control.View, pods []*corev1.Pod) (total int32, err error) {
	asked, counted := map[types.UID]bool{}, map[types.UID]bool{}
	for _, pod := range pods {
		owner := metav1.GetControllerOfNoCopy(pod)
		if owner == nil || asked[owner.UID] {
			continue
		}
		asked[owner.UID] = true
		w, found := cachedWorkload(v, pod.Namespace, owner)
		if !found {
			var askErr error
			w, askErr = scaledWorkload(v, pod, owner)
			err = cmp.Or(err, askErr) // go on, so that the scales of all owners are fetched together
		}
		if !counted[w.uid] {
			counted[w.uid] = true
			total += min(w.replicas, math.MaxInt32-total)
		}
	}
	return total, err
}

// scaledWorkload reads the scale subresource of an owner of any kind from the API server.
func scaledWorkload(v control.View, pod *corev1.Pod, owner *metav1.OwnerReference) (workload, error) {
	v.Reached(v.Now().Add(scalePeriod))
	kind, err := v.Catalog().Served(schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind())
	if err != nil {
		return workload{}, err
	}
	switch scale, err := kind.Scale(v, pod.Namespace, owner.Name); {
	case apierrors.IsNotFound(err), err == nil && scale.UID != owner.UID:
		return workload{}, fmt.Errorf("found no controllers for pod %q", pod.Name)
	case err != nil:
		return workload{}, err
	default:
		return workload{scale.UID, scale.Spec.Replicas}, nil
	}
}

func cachedWorkload(v control.View, namespace string, owner *metav1.OwnerReference) (workload, bool) {
	// During a rollout the sum of a Deployment's ReplicaSets is off by the surge.
	if rs, found := getOwner(v, replicaSets, namespace, owner); found {
		if d, found := getOwner(v, deployments, namespace, metav1.GetControllerOfNoCopy(rs)); found {
			return workload{d.UID, *d.Spec.Replicas}, true
		}
		return workload{rs.UID, *rs.Spec.Replicas}, true
	}
	if set, found := getOwner(v, statefulSets, namespace, owner); found {
		return workload{set.UID, *set.Spec.Replicas}, true
	}
	if rc, found := getOwner(v, replicationControllers, namespace, owner); found {
		return workload{rc.UID, *rc.Spec.Replicas}, true
	}
	return workload{}, false
}

// getOwner returns the object that a reference names, if it is of the kind.
func getOwner[T control.Object](
	v control.View, kind control.Kind[T], namespace string, owner *metav1.OwnerReference,
) (obj T, found bool) {
	if owner == nil ||
		schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind() != kind.GroupVersionKind().GroupKind() {
		return obj, false
	}
	obj, found = kind.Get(v, namespace, owner.Name)
	return obj, found && obj.GetUID() == owner.UID
}
