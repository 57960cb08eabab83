package explain

import (
	"maps"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
	"github.com/setpoint/setpoint/internal/diagnose/reader"
)

// overlaps lists the other workloads whose Pods a workload's selector matches.
type overlaps struct {
	// The mutual ones also select this workload's Pods. The oneWay ones do not, as is usual for a canary.
	mutual, oneWay []string
	since          time.Time
}

func (a *analysis) overlapsOf(c evaluation) (r overlaps) {
	if owner := metav1.GetControllerOfNoCopy(c.subject); owner != nil && owner.Kind == "Deployment" {
		return r // The Deployment reports the overlap.
	}
	pods, _ := list(a, kinds.Pods, c.subject.GetNamespace(), c.children)
	_, ownLabels := selectionOf(c.subject)
	others := map[string]control.Object{}
	for _, pod := range filter(pods, podstate.Active) {
		if kind, other := a.workloadOf(pod); other != nil && other.GetUID() != c.subject.GetUID() {
			others[reader.Spell(kind, "", other.GetName(), "")] = other
		}
	}
	for _, name := range slices.Sorted(maps.Keys(others)) {
		if selector, _ := selectionOf(others[name]); selector.Matches(ownLabels) {
			r.mutual = append(r.mutual, name)
			r.since = slices.MaxFunc([]control.Object{c.subject, others[name]}, newest).GetCreationTimestamp().Time
		} else {
			r.oneWay = append(r.oneWay, name)
		}
	}
	return r
}

var workloads = []control.Resource{
	kinds.DaemonSets.Resource, kinds.Deployments.Resource, kinds.ReplicaSets.Resource,
	kinds.ReplicationControllers.Resource, kinds.StatefulSets.Resource,
}

// workloadOf returns the topmost workload that controls an object, or nil.
func (a *analysis) workloadOf(obj control.Object) (kind string, top control.Object) {
	for range 2 { // a ReplicaSet and its Deployment
		owner := metav1.GetControllerOfNoCopy(obj)
		i := slices.IndexFunc(workloads, func(r control.Resource) bool {
			return owner != nil && r.Kind == owner.Kind && r.GroupVersion().String() == owner.APIVersion
		})
		if i < 0 {
			break
		}
		var known presence
		obj, known = a.lookUp(reader.Collection{Resource: workloads[i], Namespace: obj.GetNamespace()}, owner.Name)
		if known != present {
			return "", nil
		}
		kind, top = owner.Kind, obj
	}
	return kind, top
}

// selectionOf returns a workload's selector, and the labels of its Pods.
func selectionOf(obj control.Object) (labels.Selector, labels.Set) {
	switch w := obj.(type) {
	case *appsv1.DaemonSet:
		return selectorOf(w.Spec.Selector), w.Spec.Template.Labels
	case *appsv1.Deployment:
		return selectorOf(w.Spec.Selector), w.Spec.Template.Labels
	case *appsv1.ReplicaSet:
		return selectorOf(w.Spec.Selector), w.Spec.Template.Labels
	case *appsv1.StatefulSet:
		return selectorOf(w.Spec.Selector), w.Spec.Template.Labels
	case *corev1.ReplicationController:
		return labels.SelectorFromValidatedSet(w.Spec.Selector), w.Spec.Template.Labels
	}
	return labels.Nothing(), nil
}

func (r overlaps) addTo(f *Finding) {
	if len(r.oneWay) > 0 {
		f.addNote("its selector overlaps: it also matches the Pods of %s", strings.Join(r.oneWay, ", "))
	}
	if len(r.mutual) == 0 {
		return
	}
	text := "its selector overlaps with that of " + strings.Join(r.mutual, ", ") + ": each matches the other's Pods"
	if f.State != Settled {
		f.addNote("%s", text)
		return
	}
	f.Summary = text
	f.setCause(OverlappingSelectors, r.since,
		"Give each a label of its own to select by, or autoscalers, budgets and kubectl will mix their Pods up. "+
			"A selector cannot be changed, so create one of them anew.")
}
