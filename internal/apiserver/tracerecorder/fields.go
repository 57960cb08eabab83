package tracerecorder

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/setpoint/setpoint/internal/api/fieldpaths"
	"github.com/setpoint/setpoint/internal/api/trace"
	"github.com/setpoint/setpoint/internal/base/sanitize"
)

const (
	maxFields      = 50
	maxValueLength = 120
	hiddenValue    = "(hidden)"
)

func (e *entry) fieldsOf(v Version) fieldpaths.Fields {
	obj, err := v.Object, error(nil)
	if obj == nil {
		custom := &unstructured.Unstructured{}
		obj, err = custom, custom.UnmarshalJSON(v.JSON)
	} else if e.Source.External != nil {
		obj, err = e.Source.External(obj)
	}
	if err != nil { // the change is then shown without its fields
		return nil
	}
	return fieldpaths.Of(obj)
}

// differences has whole values, and for a Secret its digests. It is empty unless the entry is an update.
func (e *entry) differences() (fields []trace.Field) {
	if !e.Old.exists() || !e.New.exists() {
		return nil
	}
	old, cur := e.fieldsOf(e.Old), e.fieldsOf(e.New)
	for _, path := range fieldpaths.Differing(old, cur) {
		fields = append(fields, trace.Field{Path: path, From: old[path], To: cur[path]})
	}
	slices.SortStableFunc(fields, func(a, b trace.Field) int { return a.Rank() - b.Rank() })
	return fields
}

// header is the change without its fields, which are costly to compare.
func (e *entry) header() trace.Change {
	c := trace.Change{
		Revision: e.Revision, Time: e.time, Verb: trace.Updated, Object: e.ref(),
		Subresource: e.Subresource, User: e.User, Manager: e.manager, Pass: e.pass,
	}
	if !e.Old.exists() {
		c.Verb = trace.Created
	} else if !e.New.exists() {
		c.Verb = trace.Deleted
	}
	return c
}

func (e *entry) change() trace.Change {
	c, all := e.header(), e.differences()
	c.Fields, c.MoreFields = all[:min(len(all), maxFields)], max(len(all)-maxFields, 0)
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
	return sanitize.Truncate(value, maxValueLength)
}
