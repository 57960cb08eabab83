// Package trace has the wire types of the trace API, which tells who changed an object and because of what, and what a
// controller needs to say why it writes. The API server's side is package tracerecorder.
package trace

import (
	"path"
	"time"
)

// Group and Resource are what RBAC knows a trace by. Reading one takes the verb "list".
const (
	Group    = "trace.setpoint.dev"
	Resource = "traces"
)

// Path is where the traces of a namespace are served, or for "" those of objects that have none.
func Path(namespace string) string {
	if namespace == "" {
		return path.Join("/apis", Group, "v1", Resource)
	}
	return path.Join("/apis", Group, "v1", "namespaces", namespace, Resource)
}

// MostChanges bounds an answer, since each change costs a comparison.
const MostChanges = 5000

// A Trace is the causal history of one object. Its JSON is described in docs/explain.md, and may only gain fields.
type Trace struct {
	// Changes are in the order in which they were stored.
	Changes []Change `json:"changes"`
	// Omitted counts the earlier ones that were over the limit, and Hidden those of objects that the requester may not
	// get.
	Omitted int `json:"omitted,omitempty"`
	Hidden  int `json:"hidden,omitempty"`
	// RecordedSince is how far back the recorded changes go.
	RecordedSince time.Time `json:"recordedSince"`
	// Next asks for what comes after these, for as long as the Epoch stays the same.
	Next  uint64 `json:"next"`
	Epoch string `json:"epoch"`
}

// A Ref names an object.
type Ref struct {
	Group     string `json:"group,omitempty"`
	Kind      string `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

// The verbs of a Change. A deletion that has to wait is an update first.
const (
	Created = "created"
	Updated = "updated"
	Deleted = "deleted"
)

// A Change is one stored write.
type Change struct {
	Revision    uint64    `json:"revision"`
	Time        time.Time `json:"time"`
	Verb        string    `json:"verb"`
	Object      Ref       `json:"object"`
	Subresource string    `json:"subresource,omitempty"`
	// Fields are those that an update has changed, the most telling first. MoreFields counts the rest.
	Fields     []Field `json:"fields,omitempty"`
	MoreFields int     `json:"moreFields,omitempty"`

	User    string `json:"user"`
	Manager string `json:"manager,omitempty"`
	// Pass is nil for a write from outside.
	Pass *Pass `json:"pass,omitempty"`

	// OmittedBefore counts the omitted changes between the previous one and this. It is set only if the query has asked
	// for people's changes beyond the limit.
	OmittedBefore int `json:"omittedBefore,omitempty"`
}

// A Field has its values in JSON, cut short. One is empty if the field was not set.
type Field struct {
	Path string `json:"path"`
	From string `json:"from,omitempty"`
	To   string `json:"to,omitempty"`
}
