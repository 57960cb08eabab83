package explain

import (
	"cmp"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/conditions"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
	"github.com/setpoint/setpoint/internal/diagnose/reader"
)

// These are the condition types that most operators use with the same meaning.
var (
	healthyConditions = []string{
		"Ready", "Available", "Synced", "Established", "Healthy", "Accepted", "Programmed", "Succeeded",
	}
	problemConditions  = []string{"Degraded", "Stalled", "Failed", "Error", "ReplicaFailure"}
	progressConditions = []string{"Reconciling"}
)

// byConventions examines an object of any kind by its observedGeneration and its conditions. For a custom resource it
// also follows the children.
func (a *analysis) byConventions(f *Finding, resource control.Resource, obj control.Object) {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(obj)
	f.setSummary("it exists")
	if err != nil {
		return
	}
	if resource.GroupResource() == apiServices.GroupResource() {
		a.apiService(f, content)
		return
	}
	if !reader.IsBuiltIn(resource) && resource.Group != "apiextensions.k8s.io" {
		a.followChildren(f, resource, obj)
	}
	if len(f.WaitingFor) > 0 {
		f.setSummary("it owns something that is unsettled")
	} else if _, hasStatus := content["status"]; !hasStatus && content["spec"] != nil && !reader.IsBuiltIn(resource) {
		f.setSummary("it has no status: either its kind has none, or no controller has looked at it")
		if a.now.Sub(obj.GetCreationTimestamp().Time) < shortGrace {
			f.escalate(Progressing)
		}
	}
	all := conditions.Of(content)
	observed, hasObserved, _ := unstructured.NestedInt64(content, "status", "observedGeneration")
	for _, c := range all {
		if c.ObservedGeneration > 0 {
			observed, hasObserved = max(observed, c.ObservedGeneration), true
		}
	}
	if !hasObserved || !a.unseenGeneration(f, obj, observed, nil) {
		a.byConditions(f, obj, all)
	}
}

func (a *analysis) byConditions(f *Finding, obj control.Object, all []metav1.Condition) {
	find := func(types []string, holds bool) (metav1.Condition, time.Time, bool) {
		for _, c := range all {
			if slices.Contains(types, c.Type) && holds == (c.Status == metav1.ConditionTrue) {
				return c, cmp.Or(c.LastTransitionTime.Time, obj.GetCreationTimestamp().Time), true
			}
		}
		return metav1.Condition{}, time.Time{}, false
	}
	const advice = "Act on what the condition says, or read its controller's log."
	if c, since, found := find(problemConditions, true); found {
		f.Summary = conditions.Describe(c)
		f.setCause(Condition, since, advice)
	} else if c, since, found := find(healthyConditions, false); found {
		f.Summary = conditions.Describe(c)
		if len(f.WaitingFor) == 0 {
			a.setCauseAfter(f, Condition, since, shortGrace, advice)
		}
	} else if c, _, found := find(progressConditions, true); found {
		f.Summary = conditions.Describe(c)
		f.escalate(Progressing)
	} else if c, _, found := find(healthyConditions, true); found && f.State == Settled {
		f.Summary = conditions.Describe(c)
		if c.ObservedGeneration > 0 && c.ObservedGeneration < obj.GetGeneration() {
			f.setSummary("its condition %s is of generation %d, and its spec of %d", c.Type, c.ObservedGeneration, obj.GetGeneration())
			f.escalate(Progressing)
		}
	}
}

// ownable lists the built-in kinds of which an operator's child can be unsettled.
var ownable = append([]control.Resource{
	kinds.CronJobs.Resource, kinds.HorizontalPodAutoscalers.Resource, kinds.Jobs.Resource,
	kinds.PersistentVolumeClaims.Resource,
	kinds.PodDisruptionBudgets.Resource, kinds.Pods.Resource, kinds.Services.Resource,
}, workloads...)

// followChildren follows the objects that a custom resource owns. It lists only metadata to find them. Of the custom
// kinds it lists only those in the owner's group, because a cluster may have hundreds.
func (a *analysis) followChildren(f *Finding, of control.Resource, obj control.Object) {
	var collections []reader.Collection
	for resource, served := range a.discover().All {
		if (slices.Contains(ownable, resource) || resource.Group == of.Group) && isListable(served) &&
			(resource.Namespaced || !of.Namespaced) {
			collections = append(collections, reader.Collection{
				Resource: resource, Namespace: obj.GetNamespace(), MetadataOnly: true,
			})
		}
	}
	a.prefetch(collections)
	for _, in := range collections {
		children, _ := a.objects(query{Collection: in, owner: obj.GetUID()})
		for _, child := range children {
			found := a.followName(in.Resource, child.GetNamespace(), child.GetName())
			if found != nil && !isSuperseded(found, children, child) {
				f.waitFor(found)
			}
		}
	}
}

// isSuperseded reports whether a child has failed and a newer sibling has been created since.
func isSuperseded(found *Finding, siblings []control.Object, child control.Object) bool {
	return found.State == Failed && found.Kind != "Deployment" && newest(child, slices.MaxFunc(siblings, newest)) < 0
}
