package trace

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/setpoint/setpoint/internal/api/fieldpaths"
	"github.com/setpoint/setpoint/internal/base/sanitize"
)

const (
	mostFields   = 50
	longestValue = 120
	hiddenValue  = "(hidden)"
)

func (e *entry) fieldsOf(v Version) fieldpaths.Fields {
	obj, err := v.Object, error(nil)
	if obj == nil {
		custom := &unstructured.Unstructured{}
		obj, err = custom, custom.UnmarshalJSON(v.JSON)
	} else if e.Source.External != nil {
		obj, err = e.Source.External(obj)
	}
	if err != nil { // the change is then told without its fields
		return nil
	}
	return fieldpaths.Of(obj)
}

// differences has whole values, and for a Secret its digests. It is empty unless the entry is an update.
func (e *entry) differences() (fields []Field) {
	if !e.Old.exists() || !e.New.exists() {
		return nil
	}
	old, cur := e.fieldsOf(e.Old), e.fieldsOf(e.New)
	for _, path := range fieldpaths.Differing(old, cur) {
		fields = append(fields, Field{path, old[path], cur[path]})
	}
	slices.SortStableFunc(fields, func(a, b Field) int { return dullness(a.Path) - dullness(b.Path) })
	return fields
}

const bookkeeping = 3

// IsBookkeeping reports whether the field only changes along with others.
func (f Field) IsBookkeeping() bool { return dullness(f.Path) == bookkeeping }

// dullness is low for the fields that a person looks for first.
func dullness(path string) int {
	endsIn := func(ends ...string) bool {
		return slices.ContainsFunc(ends, func(end string) bool { return strings.HasSuffix(path, end) })
	}
	switch {
	case endsIn("Time", "At", "-time", "observedGeneration", "].type", "].name", "last-applied-configuration", "ID", "].message", "-replicas"):
		return bookkeeping
	case strings.HasPrefix(path, "spec.") || endsIn("deletionTimestamp", "status.phase", "waiting.reason", "conditions[Ready].status", "readyReplicas"):
		return 0
	case strings.Count(path, ".") == 1 && !strings.Contains(path, "[") || strings.HasPrefix(path, "metadata."):
		return 1
	}
	return 2
}

func (e *entry) change() Change {
	c := Change{Revision: e.Revision, Time: e.time, Verb: Updated, Object: e.ref(), Subresource: e.Subresource, User: e.User, Manager: e.manager, Pass: e.pass}
	if !e.Old.exists() {
		c.Verb = Created
	} else if !e.New.exists() {
		c.Verb = Deleted
	}
	all := e.differences()
	c.Fields, c.MoreFields = all[:min(len(all), mostFields)], max(len(all)-mostFields, 0)
	_, isSecret := e.New.Object.(*corev1.Secret)
	for i, field := range c.Fields {
		hidden := isSecret && (strings.HasPrefix(field.Path, "data.") || strings.HasPrefix(field.Path, "metadata.annotations."))
		c.Fields[i].From, c.Fields[i].To = shown(field.From, hidden), shown(field.To, hidden)
	}
	return c
}

func shown(value string, hidden bool) string {
	if hidden && value != "" {
		return hiddenValue
	}
	return sanitize.Cut(value, longestValue)
}
