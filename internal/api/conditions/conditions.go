// Package conditions reads the status conditions of any kind.
package conditions

import (
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
)

// Of returns the entries of status.conditions in an unstructured object. It skips those that do not convert to a
// metav1.Condition.
func Of(content map[string]any) (conditions []metav1.Condition) {
	list, _, _ := unstructured.NestedSlice(content, "status", "conditions")
	for _, item := range list {
		fields, isObject := item.(map[string]any)
		var c metav1.Condition
		if isObject && runtime.DefaultUnstructuredConverter.FromUnstructured(fields, &c) == nil {
			conditions = append(conditions, c)
		}
	}
	return conditions
}

// Describe formats a condition as one line: Type=Status Reason "message".
func Describe(c metav1.Condition) string {
	text := strings.TrimSpace(fmt.Sprintf("%s=%s %s", c.Type, c.Status, c.Reason))
	if c.Message != "" {
		text += fmt.Sprintf(" %q", c.Message)
	}
	return text
}
