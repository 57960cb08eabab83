package engine

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"path"
	"slices"
	"strings"

	"github.com/setpoint/setpoint/internal/api/fieldpaths"
	"github.com/setpoint/setpoint/internal/engine/object"
)

// Logs and dry runs describe writes by the names of objects and fields, and never by values, which may be a Secret's.

// A DryRunStep is what one reconcile would have written.
type DryRunStep struct {
	Controller string
	// Subject is the object that was planned, as in "Deployment default/web".
	Subject string
	// Why is that of the plan.
	Why string
	// Writes are such as "update ReplicaSet default/web-5d4f: spec.replicas".
	Writes []string
}

// maxListed is how many of a reconcile's writes, and of a write's fields, are named one by one.
const maxListed = 8

// logWrites logs the writes that a reconcile has made. A dry run reports them instead, unless they are those that it
// last reported, and returns them for the next call.
func (h *Handle) logWrites(
	ctx context.Context, subject object.Ref, why string, succeeded []*Write, lastReported []string,
) []string {
	if len(succeeded) == 0 {
		return nil
	}
	if h.opts.DryRun != nil {
		writes := describeWrites(succeeded, DescribeWithFields)
		if !slices.Equal(writes, lastReported) {
			h.opts.DryRun(DryRunStep{Controller: h.name, Subject: DescribeRef(subject), Why: why, Writes: writes})
		}
		return writes
	}
	level := slog.LevelDebug
	isNotable := func(w *Write) bool { return w.Subresource != "status" && w.Target.Resource.Resource != "leases" }
	if slices.ContainsFunc(succeeded, isNotable) {
		level = slog.LevelInfo
	}
	if h.Log.Enabled(ctx, level) {
		h.log(ctx, level, "Took a step", subject,
			slog.String("why", why), slog.String("writes", strings.Join(describeWrites(succeeded, describe), ", ")))
	}
	return nil
}

func describeWrites(writes []*Write, how func(Write) string) []string {
	var described []string
	for _, w := range writes[:min(len(writes), maxListed)] {
		described = append(described, how(*w))
	}
	return withRest(described, len(writes))
}

func withRest(named []string, total int) []string {
	if total > len(named) {
		return append(named, fmt.Sprintf("and %d more", total-len(named)))
	}
	return named
}

// DescribeRef returns the kind, the namespace and the name, as in "Pod default/web".
func DescribeRef(ref object.Ref) string {
	kind := ref.Resource.Kind
	if ref.Resource.Group == outsideGroup {
		kind = ref.Resource.Resource
	}
	return strings.TrimSpace(kind + " " + path.Join(ref.Namespace, ref.Name))
}

func describe(w Write) string {
	if w.Subresource != "" {
		return fmt.Sprintf("%s the %s of %s", w.Verb, w.Subresource, DescribeRef(w.Target))
	}
	return fmt.Sprintf("%s %s", w.Verb, DescribeRef(w.Target))
}

// DescribeWithFields adds the fields that change, and leaves out the random part of a name.
func DescribeWithFields(w Write) string {
	if w.creates() && w.Body.GetGenerateName() != "" {
		w.Target.Name = w.Body.GetGenerateName() + "*"
	}
	fields := w.PatchedFields
	if w.Verb != object.Create && w.Read != nil && w.Body != nil {
		fields = fieldpaths.Differing(fieldpaths.Of(w.Read), fieldpaths.Of(w.Body))
	}
	if len(fields) == 0 {
		return describe(w)
	}
	return describe(w) + ": " + strings.Join(withRest(fields[:min(len(fields), maxListed)], len(fields)), ", ")
}

// DescribeStatus returns the status of an object in JSON, without nulls.
func DescribeStatus(obj object.Object) string {
	var whole map[string]any
	if err := convertJSON(obj, &whole); err != nil {
		return err.Error()
	}
	prune(whole, func(string) {})
	status, _ := json.Marshal(whole["status"]) // it has just been JSON
	return string(status)
}
