package explain

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/controllers/garbagecollector"
	"github.com/setpoint/setpoint/internal/controllers/namespace"
	"github.com/setpoint/setpoint/internal/controllers/protection"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

const (
	claimProtection  = "kubernetes.io/pvc-protection"
	volumeProtection = "kubernetes.io/pv-protection"
)

// deletedAt returns when the deletion was requested. The deletionTimestamp itself is the end of the grace period.
func deletedAt(obj control.Object) time.Time {
	return obj.GetDeletionTimestamp().Add(-time.Duration(ptr.Deref(obj.GetDeletionGracePeriodSeconds(), 0)) * time.Second)
}

// deletion examines an object that has a deletionTimestamp.
func (q *inquiry) deletion(f *Finding, resource control.Resource, obj control.Object) {
	f.worsen(Progressing)
	f.Summary, f.isLeaving = "it is being deleted", true
	pod, isPod := obj.(*corev1.Pod)
	ns, isNamespace := obj.(*corev1.Namespace)
	switch finalizers := obj.GetFinalizers(); {
	case isPod && ptr.Deref(pod.DeletionGracePeriodSeconds, 0) > 0 && pod.Spec.NodeName != "" &&
		(!podstate.Finished(pod) || len(finalizers) == 0):
		if !q.nodeProblem(f, pod) {
			f.say("it is stopping, and was given %ds for that", *pod.DeletionGracePeriodSeconds)
			q.suspect(f, IdleController, pod.DeletionTimestamp.Time, leisurely,
				"Its kubelet should have ended it by now: read the kubelet's log on "+pod.Spec.NodeName+".")
		}
	case isNamespace && slices.Contains(ns.Spec.Finalizers, corev1.FinalizerKubernetes):
		q.namespaceContents(f, ns)
	case isNamespace && len(ns.Spec.Finalizers) > 0:
		q.heldBy(f, obj, string(ns.Spec.Finalizers[0]))
	case slices.Contains(finalizers, claimProtection) &&
		q.awaitsOthers(f, consultation{controller: protection.Claims, resource: resource, subject: obj}):
		q.claimUsers(f, obj)
	case slices.Contains(finalizers, volumeProtection) && isBound(obj):
		claim := obj.(*corev1.PersistentVolume).Spec.ClaimRef
		f.say("it is deleted, but still bound to the claim %s/%s", claim.Namespace, claim.Name)
		f.blame(StillInUse, deletedAt(obj), "Delete the claim, if its data is no longer needed.")
	case slices.ContainsFunc(finalizers, isGCFinalizer) &&
		q.awaitsOthers(f, consultation{controller: garbagecollector.Controller, resource: resource, subject: obj}):
	case len(finalizers) > 0:
		q.heldBy(f, obj, finalizers...)
	}
}

func isGCFinalizer(finalizer string) bool {
	return finalizer == metav1.FinalizerDeleteDependents || finalizer == metav1.FinalizerOrphanDependents
}

func isBound(obj control.Object) bool {
	volume, isVolume := obj.(*corev1.PersistentVolume)
	return isVolume && volume.Status.Phase == corev1.VolumeBound && volume.Spec.ClaimRef != nil
}

// awaitsOthers reports whether the controller of a finalizer keeps it because it waits for other objects, and follows
// those.
func (q *inquiry) awaitsOthers(f *Finding, c consultation) bool {
	opinion, _ := q.consult(c)
	if len(opinion.Waiting) > 0 {
		f.say("it is being deleted; %s", opinion.Why)
		q.followAll(f, opinion.Waiting)
	}
	return len(opinion.Waiting) > 0
}

// claimUsers sets the cause if a deleted PersistentVolumeClaim is used by a Pod that is not being deleted.
func (q *inquiry) claimUsers(f *Finding, claim control.Object) {
	opinion, _ := q.consult(consultation{
		controller: protection.Claims,
		resource:   kinds.PersistentVolumeClaims.Resource,
		subject:    claim,
	})
	for _, user := range opinion.Waiting {
		if pod, known := get(q, kinds.Pods, user.Namespace, user.Name); known == present && pod.DeletionTimestamp == nil {
			f.say("it is deleted, but the finalizer %s holds it while the Pod %s uses it", claimProtection, pod.Name)
			f.blame(StillInUse, deletedAt(claim), "Delete the Pods that use it.")
			return
		}
	}
}

func (q *inquiry) heldBy(f *Finding, obj control.Object, finalizers ...string) {
	var text []string
	for _, finalizer := range finalizers {
		if manager := managerOf(obj, finalizer); manager != "" {
			finalizer += fmt.Sprintf(" (set by %s)", manager)
		}
		text = append(text, finalizer)
	}
	f.say("it was deleted %s ago, and is held by the finalizer %s", q.ago(deletedAt(obj)), strings.Join(text, ", "))
	q.suspect(f, Finalizer, deletedAt(obj), prompt,
		"Check the controller that the finalizer belongs to. If that is gone for good, "+
			"take the finalizer out with kubectl edit: what it was to clean up is then left behind.")
}

// managerOf returns the field manager that has set a finalizer, or "".
func managerOf(obj control.Object, finalizer string) string {
	for _, entry := range obj.GetManagedFields() {
		var owned struct {
			Metadata struct {
				Finalizers map[string]json.RawMessage `json:"f:finalizers"`
			} `json:"f:metadata"`
		}
		if entry.FieldsV1 != nil && json.Unmarshal(entry.FieldsV1.GetRawBytes(), &owned) == nil &&
			owned.Metadata.Finalizers[`v:"`+finalizer+`"`] != nil {
			return entry.Manager
		}
	}
	return ""
}

// namespaceContents examines a terminating namespace, and follows the objects that are left in it.
func (q *inquiry) namespaceContents(f *Finding, ns *corev1.Namespace) {
	opinion, informed := q.consult(consultation{
		controller: namespace.Controller, resource: kinds.Namespaces.Resource, subject: ns,
	})
	f.say("it is being deleted; %s", opinion.Why)
	if !informed {
		f.say("it is being deleted")
		for _, c := range ns.Status.Conditions {
			if c.Status == corev1.ConditionTrue {
				f.Summary += "; " + c.Message
				q.suspect(f, Condition, deletedAt(ns), leisurely, "Ask somebody who may see all that is in the namespace.")
			}
		}
	}
	q.followAll(f, opinion.Waiting)
	failed := q.discover().Failed
	for _, version := range slices.SortedFunc(maps.Keys(failed), func(a, b schema.GroupVersion) int {
		return strings.Compare(a.String(), b.String())
	}) {
		f.waitFor(q.unavailableAPI(version, failed[version]))
	}
	if len(opinion.Steps) > 0 && len(f.WaitingFor) == 0 {
		f.Summary += "; its controller has yet to act"
		if !q.lacksRights(f, componentOf(namespace.Controller), deletedAt(ns)) {
			q.suspect(f, IdleController, deletedAt(ns), leisurely, checkController)
		}
	}
}
