package flowcontrol

import (
	"context"
	"slices"

	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

// tabledByPrecedence shows FlowSchemas in the order in which they are tried.
type tabledByPrecedence struct {
	*registry.Storage[flowSchema]
}

func (s tabledByPrecedence) ConvertToTable(ctx context.Context, obj, options runtime.Object) (*metav1.Table, error) {
	if list, ok := obj.(*flowcontrolv1.FlowSchemaList); ok {
		sorted := *list
		sorted.Items = slices.SortedStableFunc(slices.Values(list.Items), func(a, b flowcontrolv1.FlowSchema) int {
			return int(a.Spec.MatchingPrecedence - b.Spec.MatchingPrecedence)
		})
		obj = &sorted
	}
	return s.Storage.ConvertToTable(ctx, obj, options)
}
