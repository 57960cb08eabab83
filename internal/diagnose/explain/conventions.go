package explain

import (
	"cmp"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
	"github.com/setpoint/setpoint/internal/diagnose/reader"
)

// These are the condition types that most operators use with the same meaning.
var (
	healthyConditions = []string{
		"Ready", "Available", "Synced", "Established", "Healthy", "Accepted", "Programmed", "Succeeded", "ResolvedRefs",
		"Reconciled",
	}
	problemConditions  = []string{"Degraded", "Stalled", "Failed", "Error", "ReplicaFailure", "Conflicted"}
	progressConditions = []string{"Reconciling"}
)

// phases has the words, in lower case, that most operators use with the same meaning in a phase.
var phases = map[State][]string{
	Settled: {
		"active", "available", "bound", "complete", "completed", "deployed", "established", "healthy", "provisioned",
		"ready", "running", "succeeded", "successful",
	},
	Progressing: {
		"creating", "deploying", "initializing", "inprogress", "installing", "pending", "progressing", "provisioning",
		"reconciling", "starting", "updating", "upgrading", "waiting",
	},
	Stuck:  {"degraded", "error", "errored", "failing", "invalid", "lost", "missing", "notready", "unavailable", "unhealthy"},
	Failed: {"failed", "failure", "partiallyfailed"},
}

const conditionAdvice = "Act on what the status says, or read its controller's log."

// isCustom reports whether a resource is a custom or an aggregated one.
func isCustom(resource control.Resource) bool {
	return !reader.IsBuiltIn(resource) && resource.Group != definitions.Group && resource.Group != apiServices.Group
}

// byConventions examines an object of any kind by its observedGeneration, its conditions and its phase. For a custom
// resource it also follows the children.
func (a *analysis) byConventions(f *Finding, resource control.Resource, obj control.Object) {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(obj)
	if err != nil {
		f.cannotTell("it cannot be read: %v", err)
		return
	}
	f.setSummary("it exists")
	if resource.GroupResource() == apiServices.GroupResource() {
		a.apiService(f, content)
		return
	}
	status := statusOf(content)
	if isCustom(resource) {
		a.followChildren(f, resource, obj)
		if len(f.WaitingFor) > 0 {
			f.setSummary("it owns something that is unsettled")
		}
		if status.isBlank() {
			a.withoutStatus(f, resource, obj, content)
			return
		}
	}
	all := status.conditions()
	observed, hasObserved, _ := unstructured.NestedInt64(status, "observedGeneration")
	for _, c := range all {
		if c.ObservedGeneration > 0 {
			observed, hasObserved = max(observed, c.ObservedGeneration), true
		}
	}
	if hasObserved && a.unseenGeneration(f, obj, observed, nil) {
		return
	}
	hasCondition := a.byConditions(f, obj, all)
	hasPhase := byPhase(f, obj, status, hasCondition)
	switch unanswered := status.unansweredParent(content); {
	case resource.GroupResource() == definitions.GroupResource():
		a.conversion(f, obj, content)
	case !isCustom(resource):
	case unanswered != "":
		f.cannotTell("no controller has answered for its parent %s", unanswered)
	case hasCondition || hasPhase:
	case hasObserved && len(all) == 0 && status.phase() == "":
		if f.State == Settled {
			f.setSummary("its controller has seen generation %d, and reports no problem", observed)
		}
	default:
		f.cannotTell("its status has no condition or phase of a known meaning%s", status.describe())
	}
}

// byConditions reports whether any condition has a known meaning.
func (a *analysis) byConditions(f *Finding, obj control.Object, all []condition) bool {
	find := func(types []string, holds bool) (condition, time.Time, bool) {
		for _, c := range all {
			if !slices.Contains(types, c.Type) || holds != (c.Status == metav1.ConditionTrue) {
				continue
			}
			if c.isDefault() {
				return c, obj.GetCreationTimestamp().Time, true
			}
			return c, cmp.Or(c.LastTransitionTime.Time, obj.GetCreationTimestamp().Time), true
		}
		return condition{}, time.Time{}, false
	}
	if c, since, found := find(problemConditions, true); found {
		f.Summary = c.String()
		f.setCause(Condition, since, conditionAdvice)
	} else if c, since, found := find(healthyConditions, false); found {
		f.Summary = c.String()
		if len(f.WaitingFor) == 0 {
			a.setCauseAfter(f, Condition, since, shortGrace, conditionAdvice)
		}
	} else if c, _, found := find(progressConditions, true); found {
		f.Summary = c.String()
		f.escalate(Progressing)
	} else if c, _, found := find(healthyConditions, true); !found {
		return false
	} else if f.State == Settled {
		f.Summary = c.String()
		if c.ObservedGeneration > 0 && c.ObservedGeneration < obj.GetGeneration() {
			f.setSummary("its condition %s is of generation %d, and its spec of %d", c.Type, c.ObservedGeneration, obj.GetGeneration())
			f.escalate(Progressing)
		}
	}
	return true
}

// byPhase reports whether the object has a phase of a known meaning. The worse of the phase and the conditions counts.
func byPhase(f *Finding, obj control.Object, status status, hasCondition bool) bool {
	phase := status.phase()
	for state, words := range phases {
		if !slices.Contains(words, strings.ToLower(phase)) {
			continue
		}
		if !state.isWorseThan(f.State) && (hasCondition || f.State != Settled) {
			return true
		}
		f.Summary = "it is " + phase
		if message := status.text("message", "reason", "health.message"); message != "" {
			f.Summary += ": " + message
		}
		if state.isWorseThan(Progressing) && f.Cause == "" {
			f.setCause(Phase, lastWritten(obj, true), conditionAdvice)
		}
		f.escalate(state)
		return true
	}
	return false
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
