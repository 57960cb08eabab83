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
func (a *analysis) deletion(f *Finding, resource control.Resource, obj control.Object) {
	f.escalate(Progressing)
	f.Summary, f.isDeleting = "it is being deleted", true
	pod, isPod := obj.(*corev1.Pod)
	ns, isNamespace := obj.(*corev1.Namespace)
	switch finalizers := obj.GetFinalizers(); {
	case isPod && ptr.Deref(pod.DeletionGracePeriodSeconds, 0) > 0 && pod.Spec.NodeName != "" &&
		(!podstate.Finished(pod) || len(finalizers) == 0):
		if !a.nodeProblem(f, pod) {
			f.setSummary("it is stopping, and was given %ds for that", *pod.DeletionGracePeriodSeconds)
			a.setCauseAfter(f, IdleController, pod.DeletionTimestamp.Time, longGrace,
				"Its kubelet should have ended it by now: read the kubelet's log on "+pod.Spec.NodeName+".")
		}
	case isNamespace && slices.Contains(ns.Spec.Finalizers, corev1.FinalizerKubernetes):
		a.namespaceContents(f, ns)
	case isNamespace && len(ns.Spec.Finalizers) > 0:
		a.heldBy(f, obj, string(ns.Spec.Finalizers[0]))
	case slices.Contains(finalizers, claimProtection) &&
		a.awaitsOthers(f, evaluation{controller: protection.Claims, resource: resource, subject: obj}):
		a.claimUsers(f, obj)
	case slices.Contains(finalizers, volumeProtection) && isBound(obj):
		claim := obj.(*corev1.PersistentVolume).Spec.ClaimRef
		f.setSummary("it is deleted, but still bound to the claim %s/%s", claim.Namespace, claim.Name)
		f.setCause(StillInUse, deletedAt(obj), "Delete the claim, if its data is no longer needed.")
	case slices.ContainsFunc(finalizers, isGCFinalizer) &&
		a.awaitsOthers(f, evaluation{controller: garbagecollector.Controller, resource: resource, subject: obj}):
	case len(finalizers) > 0:
		a.heldBy(f, obj, finalizers...)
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
func (a *analysis) awaitsOthers(f *Finding, c evaluation) bool {
	planned, _ := a.evaluate(c)
	if len(planned.Waiting) > 0 {
		f.setSummary("it is being deleted; %s", planned.Why)
		a.followAll(f, planned.Waiting)
	}
	return len(planned.Waiting) > 0
}

// claimUsers sets the cause if a deleted PersistentVolumeClaim is used by a Pod that is not being deleted.
func (a *analysis) claimUsers(f *Finding, claim control.Object) {
	planned, _ := a.evaluate(evaluation{
		controller: protection.Claims,
		resource:   kinds.PersistentVolumeClaims.Resource,
		subject:    claim,
	})
	for _, user := range planned.Waiting {
		if pod, known := get(a, kinds.Pods, user.Namespace, user.Name); known == present && pod.DeletionTimestamp == nil {
			f.setSummary("it is deleted, but the finalizer %s holds it while the Pod %s uses it", claimProtection, pod.Name)
			f.setCause(StillInUse, deletedAt(claim), "Delete the Pods that use it.")
			return
		}
	}
}

func (a *analysis) heldBy(f *Finding, obj control.Object, finalizers ...string) {
	var text []string
	for _, finalizer := range finalizers {
		if manager := managerOf(obj, finalizer); manager != "" {
			finalizer += fmt.Sprintf(" (set by %s)", manager)
		}
		text = append(text, finalizer)
	}
	f.setSummary("it was deleted %s ago, and is held by the finalizer %s", a.ago(deletedAt(obj)), strings.Join(text, ", "))
	a.setCauseAfter(f, Finalizer, deletedAt(obj), shortGrace,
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
func (a *analysis) namespaceContents(f *Finding, ns *corev1.Namespace) {
	planned, informed := a.evaluate(evaluation{
		controller: namespace.Controller, resource: kinds.Namespaces.Resource, subject: ns,
	})
	f.setSummary("it is being deleted; %s", planned.Why)
	if !informed {
		f.setSummary("it is being deleted")
		for _, c := range ns.Status.Conditions {
			if c.Status == corev1.ConditionTrue {
				f.Summary += "; " + c.Message
				a.setCauseAfter(f, Condition, deletedAt(ns), longGrace, "Ask somebody who may see all that is in the namespace.")
			}
		}
	}
	a.followAll(f, planned.Waiting)
	failed := a.discover().Failed
	for _, version := range slices.SortedFunc(maps.Keys(failed), func(a, b schema.GroupVersion) int {
		return strings.Compare(a.String(), b.String())
	}) {
		f.waitFor(a.unavailableAPI(version, failed[version]))
	}
	if len(planned.Steps) > 0 && len(f.WaitingFor) == 0 {
		f.Summary += "; its controller has yet to act"
		if !a.lacksRights(f, componentOf(namespace.Controller), deletedAt(ns)) {
			a.setCauseAfter(f, IdleController, deletedAt(ns), longGrace, checkController)
		}
	}
}
