package registry

import "context"

// AtStart adds a function to those that Start runs.
func (e *Env) AtStart(start func(context.Context) error) { e.starts = append(e.starts, start) }
