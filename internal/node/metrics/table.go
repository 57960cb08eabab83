package metrics

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/metrics/pkg/apis/metrics/v1beta1"
)

// tables lets a client ask for a Table, beside the plain objects.
type tables struct{}

func (tables) AllowsMediaTypeTransform(_, subtype string, target *schema.GroupVersionKind) bool {
	return target == nil || *target == metav1.SchemeGroupVersion.WithKind("Table") && (subtype == "json" || subtype == "yaml")
}

func (tables) AllowsServerVersion(string) bool { return false }

func (tables) AllowsStreamSchema(string) bool { return false }

// tableOf returns a Table with the same columns as metrics-server's.
func tableOf(items []runtime.Object) *metav1.Table {
	table := &metav1.Table{Rows: []metav1.TableRow{}, ColumnDefinitions: []metav1.TableColumnDefinition{
		{Name: "Name", Type: "string", Format: "name", Description: "The name of the measured object."},
		{Name: "cpu", Type: "string", Format: "quantity", Description: "The CPU in use."},
		{Name: "memory", Type: "string", Format: "quantity", Description: "The memory in use."},
		{Name: "Window", Type: "string", Format: "duration", Description: "The time over which it was measured."},
	}}
	for _, item := range items {
		switch item := item.(type) {
		case *v1beta1.NodeMetrics:
			table.Rows = append(table.Rows, row(item.ObjectMeta, item.Usage))
		case *v1beta1.PodMetrics:
			total := zeroUsage()
			addUp(total, item.Containers)
			table.Rows = append(table.Rows, row(item.ObjectMeta, total))
		}
	}
	return table
}

func row(of metav1.ObjectMeta, usage corev1.ResourceList) metav1.TableRow {
	return metav1.TableRow{
		Cells: []any{of.Name, usage.Cpu().String(), usage.Memory().String(), window.Duration.String()},
		Object: runtime.RawExtension{Object: &metav1.PartialObjectMetadata{
			TypeMeta:   metav1.TypeMeta{APIVersion: metav1.SchemeGroupVersion.String(), Kind: "PartialObjectMetadata"},
			ObjectMeta: of,
		}},
	}
}
