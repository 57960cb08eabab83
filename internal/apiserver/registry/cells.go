package registry

import (
	"fmt"
	"strings"

	"k8s.io/apiserver/pkg/registry/rest"
)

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
