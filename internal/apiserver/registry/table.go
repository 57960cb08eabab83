package registry

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/apiserver/pkg/registry/rest"

	"github.com/setpoint/setpoint/internal/api/features"
)

// A Column is one column of what `kubectl get` prints.
type Column[T Object] struct {
	definition metav1.TableColumnDefinition
	cell       func(T) any      // a table's cells are JSON values of any type
	feature    features.Feature // if set, the column is shown only while this is on, or with until while it is off
	until      bool
}

func column[T Object, Cell any](name, jsonType, description string, cell func(T) Cell) Column[T] {
	return Column[T]{
		definition: metav1.TableColumnDefinition{Name: name, Type: jsonType, Description: description},
		cell:       func(obj T) any { return cell(obj) },
	}
}

// Text is a column of strings.
func Text[T Object](name, description string, cell func(T) string) Column[T] {
	return column(name, "string", description, cell)
}

// Number is a column of integers.
func Number[T Object, N ~int | ~int32 | ~int64](name, description string, cell func(T) N) Column[T] {
	return column(name, "integer", description, func(obj T) int64 { return int64(cell(obj)) })
}

// Flag is a column of booleans.
func Flag[T Object](name, description string, cell func(T) bool) Column[T] {
	return column(name, "boolean", description, cell)
}

// Name is the column of object names. It comes first unless the kind places it elsewhere.
func Name[T Object]() Column[T] {
	c := Text("Name", "The name of the object.", T.GetName)
	c.definition.Format = nameFormat
	return c
}

const nameFormat = "name"

// Age is the column of times since creation.
func Age[T Object]() Column[T] {
	return Text("Age", "The time since the object was created.", func(obj T) string {
		return Since(obj.GetCreationTimestamp().Time)
	})
}

// Wide shows the column only with -o wide.
func (c Column[T]) Wide() Column[T] {
	c.definition.Priority = 1
	return c
}

// While shows the column only while a feature is on.
func (c Column[T]) While(feature features.Feature) Column[T] {
	c.feature = feature
	return c
}

// Until shows the column only while a feature is off.
func (c Column[T]) Until(feature features.Feature) Column[T] {
	c.feature, c.until = feature, true
	return c
}

func shown[T Object](columns []Column[T], set features.Set) []Column[T] {
	return slices.DeleteFunc(slices.Clone(columns), func(c Column[T]) bool {
		return c.feature != "" && set.Enabled(c.feature) == c.until
	})
}

// Typed overrides the column's declared type, where upstream's does not match its cells.
func (c Column[T]) Typed(jsonType string) Column[T] {
	c.definition.Type = jsonType
	return c
}

// Since formats the time since t as tables show it.
func Since(t time.Time) string {
	if t.IsZero() {
		return "<unknown>"
	}
	return duration.HumanDuration(time.Since(t))
}

type table[T Object] struct{ columns []Column[T] }

func newTable[T Object](columns []Column[T]) table[T] {
	if len(columns) == 0 {
		columns = []Column[T]{Age[T]()}
	}
	for _, c := range columns {
		if c.definition.Format == nameFormat {
			return table[T]{columns}
		}
	}
	return table[T]{append([]Column[T]{Name[T]()}, columns...)}
}

// ConvertToTable implements rest.TableConvertor.
func (t table[T]) ConvertToTable(_ context.Context, objects, options runtime.Object) (*metav1.Table, error) {
	out := &metav1.Table{Rows: []metav1.TableRow{}}
	if options, _ := options.(*metav1.TableOptions); options == nil || !options.NoHeaders {
		for _, c := range t.columns {
			out.ColumnDefinitions = append(out.ColumnDefinitions, c.definition)
		}
	}
	if obj, single := objects.(T); single {
		out.ResourceVersion = obj.GetResourceVersion()
		out.Rows = append(out.Rows, t.row(obj))
		return out, nil
	}
	list, err := meta.ListAccessor(objects)
	if err != nil {
		return nil, err
	}
	out.ResourceVersion, out.Continue, out.RemainingItemCount = list.GetResourceVersion(),
		list.GetContinue(), list.GetRemainingItemCount()
	if !meta.IsListType(objects) { // a Status, which answers a delete
		return out, nil
	}
	return out, meta.EachListItem(objects, func(obj runtime.Object) error {
		out.Rows = append(out.Rows, t.row(obj.(T)))
		return nil
	})
}

func (t table[T]) row(obj T) metav1.TableRow {
	row := metav1.TableRow{Object: runtime.RawExtension{Object: obj}}
	for _, c := range t.columns {
		row.Cells = append(row.Cells, c.cell(obj))
	}
	return row
}

// Showing replaces the column's cells, for a Name that says more than the name.
func (c Column[T]) Showing(cell func(T) string) Column[T] {
	c.cell = func(obj T) any { return cell(obj) }
	return c
}

// CreatedAt is the column that upstream shows for a kind without a table of its own.
func CreatedAt[T Object]() Column[T] {
	return column("Created At", "date", "When the object was created.", func(obj T) string {
		return obj.GetCreationTimestamp().UTC().Format(time.RFC3339)
	})
}

// Abridge makes a table cell of the first three of total items, and counts the rest.
func Abridge(items []string, total int) string {
	const shown = 3
	cell := strings.Join(items[:min(len(items), shown)], ",")
	if total > shown {
		cell += fmt.Sprintf(" + %d more...", total-shown)
	}
	return cell
}

// Narrow undoes Wide.
func (c Column[T]) Narrow() Column[T] {
	c.definition.Priority = 0
	return c
}

// Table prints objects that no Kind serves.
func Table[T Object](columns ...Column[T]) rest.TableConvertor { return newTable(columns) }
