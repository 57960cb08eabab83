// Package conditions reads the status conditions of any kind.
package conditions

import (
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
)

// Of leaves out those that do not have the usual form.
func Of(content map[string]any) (conditions []metav1.Condition) {
	list, _, _ := unstructured.NestedSlice(content, "status", "conditions")
	for _, item := range list {
		var c metav1.Condition
		if fields, isObject := item.(map[string]any); isObject && runtime.DefaultUnstructuredConverter.FromUnstructured(fields, &c) == nil {
			conditions = append(conditions, c)
		}
	}
	return conditions
}

// Describe puts a condition on one line.
func Describe(c metav1.Condition) string {
	text := strings.TrimSpace(fmt.Sprintf("%s=%s %s", c.Type, c.Status, c.Reason))
	if c.Message != "" {
		text += fmt.Sprintf(" %q", c.Message)
	}
	return text
}
