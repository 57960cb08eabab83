package explain

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/setpoint/setpoint/internal/api/conditions"
)

// A status is the status of an object of any kind, as JSON.
type status map[string]any

func statusOf(content map[string]any) status {
	fields, _ := content["status"].(map[string]any)
	return fields
}

// A condition is one of the object's own, or one of a part such as "listener https".
type condition struct {
	metav1.Condition
	part string
}

func (c condition) String() string {
	if c.part == "" {
		return conditions.Describe(c.Condition)
	}
	return "for its " + c.part + ", " + conditions.Describe(c.Condition)
}

// isDefault reports whether the condition comes from a schema, which can only give it a fixed time: that of the epoch.
func (c condition) isDefault() bool { return c.LastTransitionTime.Unix() == 0 }

// parts are the lists in which the Gateway API, and the policies that follow it, keep further conditions.
var parts = []struct{ list, noun, name string }{
	{"parents", "parent", "parentRef.name"}, {"ancestors", "ancestor", "ancestorRef.name"}, {"listeners", "listener", "name"},
}

func (s status) conditions() (all []condition) {
	add := func(holder map[string]any, part string) {
		for _, c := range conditions.Of(map[string]any{"status": holder}) {
			all = append(all, condition{c, part})
		}
	}
	add(s, "")
	for _, part := range parts {
		for _, entry := range entriesOf(s, part.list) {
			add(entry, part.noun+" "+status(entry).text(part.name))
		}
	}
	return all
}

// entriesOf returns the objects in a list, and nothing if the field is of another type.
func entriesOf(content map[string]any, path ...string) (entries []map[string]any) {
	field, _, _ := unstructured.NestedFieldNoCopy(content, path...)
	items, _ := field.([]any)
	for _, item := range items {
		if entry, isObject := item.(map[string]any); isObject {
			entries = append(entries, entry)
		}
	}
	return entries
}

// text returns the first of some fields that holds a string.
func (s status) text(paths ...string) string {
	for _, path := range paths {
		if text, _, _ := unstructured.NestedString(s, strings.Split(path, ".")...); text != "" {
			return text
		}
	}
	return ""
}

// phase returns the one word in which a controller sums the object up, or "".
func (s status) phase() string {
	phase := s.text("phase", "state", "health.status")
	switch ready, says := s["ready"].(bool); {
	case phase != "" || !says:
		return phase
	case ready:
		return "Ready"
	}
	return "Pending"
}

// describe returns the phase and the conditions as the end of a sentence, or "".
func (s status) describe() string {
	said := []string{s.phase()}
	for _, c := range s.conditions() {
		said = append(said, c.Type+"="+string(c.Status))
	}
	said = filter(said, func(text string) bool { return text != "" })
	if len(said) == 0 {
		return ""
	}
	return ": " + strings.Join(said, ", ")
}

// isBlank reports whether no controller has written the status. It may hold what schemas customarily default it to.
func (s status) isBlank() bool {
	for name, value := range s {
		switch value := value.(type) {
		case nil:
		case int64:
			if name != "observedGeneration" || value >= 0 {
				return false
			}
		case []any:
			if len(value) > 0 && name != "conditions" {
				return false
			}
		case map[string]any:
			if len(value) > 0 {
				return false
			}
		default:
			return false
		}
	}
	all := s.conditions()
	return len(all) == len(entriesOf(s, "conditions")) &&
		!slices.ContainsFunc(all, func(c condition) bool { return !c.isDefault() || c.Status != metav1.ConditionUnknown })
}

// unansweredParent names an entry of a route's spec.parentRefs that its status.parents lacks, or returns "".
func (s status) unansweredParent(content map[string]any) string {
	answers := entriesOf(s, "parents")
	for _, ref := range entriesOf(content, "spec", "parentRefs") {
		name := status(ref).text("name")
		isAnswer := func(answer map[string]any) bool { return status(answer).text("parentRef.name") == name }
		if len(answers) > 0 && !slices.ContainsFunc(answers, isAnswer) {
			return name
		}
	}
	return ""
}
