package namespace

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/control"
)

// A deletionCondition is one of the conditions of a terminating namespace, with its texts for False and for True.
type deletionCondition struct {
	condition                 corev1.NamespaceConditionType
	clearReason, clearMessage string
	reason, heading           string
}

var (
	discoveryFailure = deletionCondition{
		corev1.NamespaceDeletionDiscoveryFailure,
		"ResourcesDiscovered", "All resources successfully discovered",
		"DiscoveryFailed", "Discovery failed for some groups",
	}
	// parsingFailure never arises, since the catalog holds only parsed versions. Tools expect the condition.
	parsingFailure = deletionCondition{
		condition:   corev1.NamespaceDeletionGVParsingFailure,
		clearReason: "ParsedGroupVersions", clearMessage: "All legacy kube types successfully parsed",
	}
	deletionFailure = deletionCondition{
		corev1.NamespaceDeletionContentFailure,
		"ContentDeleted", "All content successfully deleted, may be waiting on finalization",
		"ContentDeletionFailed", "Failed to delete all resource types",
	}
	contentRemaining = deletionCondition{
		corev1.NamespaceContentRemaining,
		"ContentRemoved", "All content successfully removed",
		"SomeResourcesRemain", "Some resources are remaining",
	}
	finalizersRemaining = deletionCondition{
		corev1.NamespaceFinalizersRemaining,
		"ContentHasNoFinalizers", "All content-preserving finalizers finished",
		"SomeFinalizersRemain", "Some content in the namespace has finalizers remaining",
	}
)

func (o deletionCondition) with(instances []string) corev1.NamespaceCondition {
	if len(instances) == 0 {
		return corev1.NamespaceCondition{
			Type: o.condition, Status: corev1.ConditionFalse, Reason: o.clearReason, Message: o.clearMessage,
		}
	}
	return corev1.NamespaceCondition{
		Type: o.condition, Status: corev1.ConditionTrue, Reason: o.reason,
		Message: o.heading + ": " + strings.Join(instances, ", "),
	}
}

func status(ns *corev1.Namespace, catalog control.Catalog, contents []item, failures []control.Failure) *corev1.Namespace {
	undiscovered := map[string]string{}
	for version, cause := range catalog.Undiscovered {
		undiscovered[version.String()] = cause
	}
	resources, finalizers := map[string]int{}, map[string]int{}
	for _, i := range contents {
		resources[i.kind.Resource.Resource+"."+i.kind.Group]++
		for _, finalizer := range i.GetFinalizers() {
			finalizers[finalizer]++
		}
	}
	conditions := []corev1.NamespaceCondition{
		discoveryFailure.with(describe("%s: %s", undiscovered)),
		parsingFailure.with(nil),
		deletionFailure.with(describe("%s: %s", failedResources(catalog, failures))),
		contentRemaining.with(describe("%s has %d resource instances", resources)),
		finalizersRemaining.with(describe("%s in %d resource instances", finalizers)),
	}
	for _, other := range ns.Status.Conditions {
		if !slices.ContainsFunc(conditions, func(c corev1.NamespaceCondition) bool { return c.Type == other.Type }) {
			conditions = append(conditions, other)
		}
	}
	return &corev1.Namespace{Status: corev1.NamespaceStatus{Phase: corev1.NamespaceTerminating, Conditions: conditions}}
}

// failedResources gives one cause for each resource that cannot be emptied.
func failedResources(catalog control.Catalog, failures []control.Failure) map[string]string {
	causes := map[string]string{}
	for _, kind := range catalog.Unreadable {
		if kind.Namespaced {
			causes[kind.String()] = "not listed yet"
		}
	}
	for _, failure := range failures {
		causes[failure.Target.Resource.String()] = failure.Err.Error()
	}
	return causes
}

// describe formats each name with its detail, sorted by name.
func describe[Detail string | int](format string, details map[string]Detail) (described []string) {
	for _, name := range slices.Sorted(maps.Keys(details)) {
		described = append(described, fmt.Sprintf(format, name, details[name]))
	}
	return described
}
