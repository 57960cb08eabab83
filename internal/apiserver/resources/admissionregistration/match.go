package admissionregistration

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

const wildcard = "*"

func defaultRule(rule *admissionregistrationv1.Rule) {
	rule.Scope = cmp.Or(rule.Scope, new(admissionregistrationv1.AllScopes))
}

func defaultMatch(match *admissionregistrationv1.MatchResources) {
	if match == nil {
		return
	}
	match.MatchPolicy = cmp.Or(match.MatchPolicy, new(admissionregistrationv1.Equivalent))
	match.NamespaceSelector = cmp.Or(match.NamespaceSelector, &metav1.LabelSelector{})
	match.ObjectSelector = cmp.Or(match.ObjectSelector, &metav1.LabelSelector{})
	for _, rules := range [][]admissionregistrationv1.NamedRuleWithOperations{match.ResourceRules, match.ExcludeResourceRules} {
		for i := range rules {
			defaultRule(&rules[i].Rule)
		}
	}
}

func validateMatch(at check.Field, match *admissionregistrationv1.MatchResources) {
	check.OneOfIfSet(at.Child("matchPolicy"), match.MatchPolicy,
		admissionregistrationv1.Equivalent, admissionregistrationv1.Exact)
	at.Child("namespaceSelector").Selector(match.NamespaceSelector)
	at.Child("objectSelector").Selector(match.ObjectSelector)
	validateNamedRules(at.Child("resourceRules"), match.ResourceRules)
	validateNamedRules(at.Child("excludeResourceRules"), match.ExcludeResourceRules)
}

func validateNamedRules(at check.Field, rules []admissionregistrationv1.NamedRuleWithOperations) {
	for at, rule := range check.Each(at, rules) {
		names := check.Unique[string]{}
		for at, name := range check.Each(at.Child("resourceNames"), rule.ResourceNames) {
			at.Is(name, content.IsPathSegmentName)
			names.Add(at, name)
		}
		validateRule(at, rule.RuleWithOperations)
	}
}

func validateRule(at check.Field, rule admissionregistrationv1.RuleWithOperations) {
	validateChoice(at.Child("operations"), rule.Operations)
	for at, operation := range check.Each(at.Child("operations"), rule.Operations) {
		check.OneOf(at, operation, admissionregistrationv1.OperationAll, admissionregistrationv1.Connect,
			admissionregistrationv1.Create, admissionregistrationv1.Delete, admissionregistrationv1.Update)
	}
	validateChoice(at.Child("apiGroups"), rule.APIGroups)
	validateChoice(at.Child("apiVersions"), rule.APIVersions)
	for at, version := range check.Each(at.Child("apiVersions"), rule.APIVersions) {
		at.Need(version)
	}
	validateResources(at.Child("resources"), rule.Resources)
	check.OneOfIfSet(at.Child("scope"), rule.Scope, admissionregistrationv1.AllScopes,
		admissionregistrationv1.ClusterScope, admissionregistrationv1.NamespacedScope)
}

// validateChoice requires some values, or the wildcard alone.
func validateChoice[T ~string](at check.Field, values []T) {
	at.Require(len(values) > 0)
	at.Must(len(values) < 2 || !slices.Contains(values, wildcard), values, "if '*' is present, must not specify other values")
}

// validateResources refuses entries that a wildcard covers already. Like upstream it looks only at
// earlier wildcards, and compares "*" only with the last plain resource.
func validateResources(at check.Field, resources []string) {
	at.Require(len(resources) > 0)
	seen, lastPlain := map[string]bool{}, wildcard
	for at, entry := range check.Each(at, resources) {
		if !at.Need(entry) {
			continue
		}
		if resource, subresource, nested := strings.Cut(entry, "/"); nested {
			for _, wider := range []string{resource + "/*", "*/" + subresource} {
				at.Must(!seen[wider], entry, fmt.Sprintf("if '%s' is present, must not specify %s", wider, entry))
			}
		} else {
			lastPlain = entry
		}
		seen[entry] = true
	}
	at.Must(!seen["*/*"] || len(resources) == 1, resources, "if '*/*' is present, must not specify other resources")
	at.Must(!seen[wildcard] || lastPlain == wildcard, resources,
		"if '*' is present, must not specify other resources without subresources")
}
