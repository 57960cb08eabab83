package registry

import (
	"time"
)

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
