package explain

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/diagnose/reader"
)

// This file judges a custom resource that has no status. Nothing in the API says whether a kind gets one: many declare
// a status that is written only on request, or never. So the definition, the other objects and the operator are asked.

var definitions = control.Resource{
	GroupVersionResource: schema.GroupVersionResource{
		Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions",
	}, Kind: "CustomResourceDefinition",
}

// An expectation is how surely the objects of a kind get a status.
type expectation int

const (
	// never means that the schema has no room for one.
	never expectation = iota
	// undeclared means that the definition allows any field, and does not mention a status.
	undeclared
	// unreadable means that the definition could not be read.
	unreadable
	// optional means that the declared status has no place for a verdict on the object.
	optional
	// usual means that it has such a place.
	usual
	// certain means that the definition also prints the status in a column, or gives it a default.
	certain
)

// verdictFields are the fields of a status in which a controller says how the object stands.
var verdictFields = []string{"conditions", "phase", "state", "ready", "observedGeneration", "parents", "ancestors"}

func (a *analysis) expectationFor(resource control.Resource) expectation {
	obj, _ := a.object(reader.Collection{Resource: definitions}, resource.GroupResource().String())
	if definition, isRead := obj.(*unstructured.Unstructured); isRead {
		for _, version := range entriesOf(definition.Object, "spec", "versions") {
			if version["name"] == resource.Version {
				return expectationOf(version)
			}
		}
	}
	return unreadable
}

// expectationOf reads an entry of a definition's spec.versions.
func expectationOf(version map[string]any) expectation {
	field := func(path string) (value any) {
		value, _, _ = unstructured.NestedFieldNoCopy(version, strings.Split(path, ".")...)
		return value
	}
	const root, open = "schema.openAPIV3Schema.", "x-kubernetes-preserve-unknown-fields"
	const declared = root + "properties.status"
	fields, _ := field(declared + ".properties").(map[string]any)
	hasVerdict := slices.ContainsFunc(verdictFields, func(name string) bool { return fields[name] != nil })
	isPrinted := slices.ContainsFunc(entriesOf(version, "additionalPrinterColumns"), func(column map[string]any) bool {
		return strings.HasPrefix(status(column).text("jsonPath"), ".status")
	})
	switch {
	case field(declared) == nil && field(root+open) != true:
		return never
	case field(declared) == nil && field("subresources.status") == nil && !isPrinted:
		return undeclared
	case field(declared) != nil && len(fields) == 0 && field(declared+"."+open) != true &&
		field(declared+".additionalProperties") == nil:
		return never
	case len(fields) > 0 && !hasVerdict:
		return optional
	case isPrinted || field(declared+".default") != nil:
		return certain
	}
	return usual
}

func (a *analysis) withoutStatus(f *Finding, resource control.Resource, obj control.Object, content map[string]any) {
	if f.State != Settled { // it has children, so a controller has seen it
		return
	}
	switch expected := a.expectationFor(resource); {
	case expected == never, expected == undeclared && content["spec"] == nil:
		f.setSummary("it exists, and its kind has no status")
	case expected == optional:
		f.cannotTell("it has no status, and its kind may never get one")
	case expected == certain, a.othersHaveConditions(resource, obj):
		a.unreconciled(f, resource, obj, true)
	case expected == usual:
		a.unreconciled(f, resource, obj, false)
	case expected == undeclared:
		f.cannotTell("it has no status, and its definition does not say whether it gets one")
	default:
		f.cannotTell("it has no status, and no definition can be read that says whether it gets one")
	}
	f.isEarly = f.State == Unknown && !f.Simulated && a.now.Sub(obj.GetCreationTimestamp().Time) < shortGrace
}

// othersHaveConditions reports whether a controller has given conditions to an object of this kind and namespace.
func (a *analysis) othersHaveConditions(resource control.Resource, obj control.Object) bool {
	others := a.objectsIfAllowed(reader.Collection{Resource: resource, Namespace: obj.GetNamespace()})
	return slices.ContainsFunc(others, func(other control.Object) bool {
		whole, isWhole := other.(*unstructured.Unstructured)
		return isWhole && !statusOf(whole.Object).isBlank() && len(statusOf(whole.Object).conditions()) > 0
	})
}

// unreconciled examines an object that should have a status by the state of its operator.
func (a *analysis) unreconciled(f *Finding, resource control.Resource, obj control.Object, isCertain bool) {
	found := a.operatorsOf(resource)
	candidates := found.writers
	if len(candidates) == 0 && !isCertain {
		candidates = found.watchers
	}
	const unseen = "it has no status, so no controller has seen it"
	advice := "Install or start the operator of this kind."
	switch ready := filter(candidates, podstate.Ready); {
	case areSimulated(ready):
		f.cannotTellSimulated("nothing has acted on it, because the Pods that may, such as %s, are simulated", nameOf(ready[0]))
		return
	case len(ready) > 0 && !isCertain:
		f.cannotTell("it has no status, though the Pod %s is ready and has rights to it: its kind may never get one", nameOf(ready[0]))
		return
	case !found.isComplete && !isCertain:
		f.cannotTell("it has no status: either no controller has seen it, or its kind never gets one")
		return
	case len(ready) > 0:
		f.setSummary("%s, though the Pod %s is ready and may write one", unseen, nameOf(ready[0]))
		advice = "Read that Pod's log, and check which namespaces, labels or classes it is set to watch."
	case len(candidates) > 0:
		f.setSummary("%s, and its operator is not ready", unseen)
		if a.awaitsPods(f, candidates) {
			return
		}
	case found.isComplete:
		f.setSummary("%s, and no Pod runs that may write one", unseen)
	default:
		f.Summary = unseen
	}
	a.setCauseAfter(f, NoStatus, obj.GetCreationTimestamp().Time, shortGrace, advice)
}
