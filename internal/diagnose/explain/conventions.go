package explain

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/conditions"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
	"github.com/setpoint/setpoint/internal/diagnose/reader"
)

// The types of condition that most operators agree on.
var (
	shouldHold = []string{"Ready", "Available", "Synced", "Established", "Healthy", "Accepted", "Programmed", "Succeeded"}
	ofTrouble  = []string{"Degraded", "Stalled", "Failed", "Error", "ReplicaFailure"}
	ofWork     = []string{"Reconciling"}
)

// byConventions reads any kind by its observedGeneration and its conditions, and a custom one by its children too.
func (q *inquiry) byConventions(f *Finding, resource control.Resource, obj control.Object) {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(obj)
	if f.say("it exists"); err != nil {
		return
	}
	if resource.GroupResource() == apiServices.GroupResource() {
		q.apiService(f, content)
		return
	}
	if !reader.IsBuiltIn(resource) && resource.Group != "apiextensions.k8s.io" {
		q.offspring(f, resource, obj)
	}
	if len(f.WaitingFor) > 0 {
		f.say("it owns something that is unsettled")
	} else if _, hasStatus := content["status"]; !hasStatus && content["spec"] != nil && !reader.IsBuiltIn(resource) {
		f.say("it has no status: either its kind has none, or no controller has looked at it")
		if q.now.Sub(obj.GetCreationTimestamp().Time) < prompt {
			f.worsen(Progressing)
		}
	}
	all := conditions.Of(content)
	observed, tells, _ := unstructured.NestedInt64(content, "status", "observedGeneration")
	for _, c := range all {
		if c.ObservedGeneration > 0 {
			observed, tells = max(observed, c.ObservedGeneration), true
		}
	}
	if !tells || !q.unseenGeneration(f, obj, observed, nil) {
		q.byConditions(f, obj, all)
	}
}

func (q *inquiry) byConditions(f *Finding, obj control.Object, all []metav1.Condition) {
	find := func(types []string, holds bool) (metav1.Condition, time.Time, bool) {
		for _, c := range all {
			if slices.Contains(types, c.Type) && holds == (c.Status == metav1.ConditionTrue) {
				return c, cmp.Or(c.LastTransitionTime.Time, obj.GetCreationTimestamp().Time), true
			}
		}
		return metav1.Condition{}, time.Time{}, false
	}
	const advice = "Act on what the condition says, or read its controller's log."
	if c, since, found := find(ofTrouble, true); found {
		f.Summary = conditions.Describe(c)
		f.blame(Condition, since, advice)
	} else if c, since, found := find(shouldHold, false); found {
		if f.Summary = conditions.Describe(c); len(f.WaitingFor) == 0 {
			q.suspect(f, Condition, since, prompt, advice)
		}
	} else if c, _, found := find(ofWork, true); found {
		f.Summary = conditions.Describe(c)
		f.worsen(Progressing)
	} else if c, _, found := find(shouldHold, true); found && f.State == Settled {
		if f.Summary = conditions.Describe(c); c.ObservedGeneration > 0 && c.ObservedGeneration < obj.GetGeneration() {
			f.say("its condition %s is of generation %d, and its spec of %d", c.Type, c.ObservedGeneration, obj.GetGeneration())
			f.worsen(Progressing)
		}
	}
}

// ownable are the built-in kinds that an operator's children can be unsettled in.
var ownable = append([]control.Resource{
	kinds.CronJobs.Resource, kinds.HorizontalPodAutoscalers.Resource, kinds.Jobs.Resource, kinds.PersistentVolumeClaims.Resource,
	kinds.PodDisruptionBudgets.Resource, kinds.Pods.Resource, kinds.Services.Resource,
}, workloads...)

// offspring follows a custom resource's children. Only metadata is listed to find them, and of the custom kinds only
// those of its own group, since a cluster may have hundreds.
func (q *inquiry) offspring(f *Finding, of control.Resource, obj control.Object) {
	var places []reader.Collection
	for resource, served := range q.discover().All {
		if (slices.Contains(ownable, resource) || resource.Group == of.Group) && isListable(served) && (resource.Namespaced || !of.Namespaced) {
			places = append(places, reader.Collection{Resource: resource, Namespace: obj.GetNamespace(), MetadataOnly: true})
		}
	}
	q.prefetch(places)
	for _, in := range places {
		children, _ := q.objects(query{Collection: in, owner: obj.GetUID()})
		for _, child := range children {
			if found := q.followName(in.Resource, child.GetNamespace(), child.GetName()); found != nil && !isPast(found, children, child) {
				f.waitFor(found)
			}
		}
	}
}

// isPast reports whether a failure has been followed by another try.
func isPast(found *Finding, siblings []control.Object, child control.Object) bool {
	return found.State == Failed && found.Kind != "Deployment" && newest(child, slices.MaxFunc(siblings, newest)) < 0
}

var apiServices = control.Resource{
	GroupVersionResource: schema.GroupVersionResource{Group: "apiregistration.k8s.io", Version: "v1", Resource: "apiservices"}, Kind: "APIService",
}

const reviveAPI = "Bring its server back, or delete the APIService if it is left over. Until then no namespace can finish deleting."

func (q *inquiry) apiService(f *Finding, content map[string]any) {
	for _, c := range conditions.Of(content) {
		if f.say("it is available"); c.Type == "Available" && c.Status != metav1.ConditionTrue {
			f.say("it is not available: %s", cmp.Or(c.Message, c.Reason))
			f.blame(UnavailableAPI, c.LastTransitionTime.Time, reviveAPI)
			if service, named, _ := unstructured.NestedMap(content, "spec", "service"); named {
				f.waitFor(q.followName(kinds.Services.Resource, fmt.Sprint(service["namespace"]), fmt.Sprint(service["name"])))
			}
			return
		}
	}
}

// deadAPI explains a group that discovery has no answer from.
func (q *inquiry) deadAPI(version schema.GroupVersion, cause error) *Finding {
	name := version.Version + "." + version.Group
	if f := q.followName(apiServices, "", name); f != nil && f.State != Settled {
		return f
	}
	f := findingFor(apiServices, "", name)
	f.say("it does not answer: %v", cause)
	f.blame(UnavailableAPI, time.Time{}, reviveAPI)
	return f
}
